coppice_command = executable(
  'coppice',
  files('algorithms.cpp', 'json.cpp', 'main.cpp', 'output.cpp', 'text.cpp'),
  files('bench.cpp', 'bench_text.cpp', 'pattern.cpp', 'sampler.cpp', 'stopwatch.cpp', 'workload.cpp'),
  files('plan.cpp', 'plan_text.cpp', 'probe.cpp', 'hosts.cpp'),
  files('job_variables.cpp', 'remote_job.cpp', 'remote_script.cpp', 'remote_shell.cpp', 'run.cpp'),
  files('counts.cpp', 'process.cpp'),
  cpp_args: '-DCOPPICE_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [
    coppice_compiled_dep,
    cli11_dep,
    dependency('nlohmann_json', required: wanted['commands'], disabler: true),
  ],
  install: true,
  override_options: ['unity=on', 'unity_size=30'],  # the files share most of their templates
)
tested_programs += coppice_command
