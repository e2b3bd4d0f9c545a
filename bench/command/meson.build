coppice_command = executable(
  'coppice',
  files('main.cpp', 'run.cpp'),
  cpp_args: '-DCOPPICE_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [coppice_compiled_dep, cli11_dep],
  install: true,
)
tested_programs += coppice_command
