tested_programs += [
  executable(
    'describe',
    'describe.cpp',
    dependencies: [coppice_dep, json_dep],
    override_options: ['optimization=0'],  # compiling takes longer than running
  ),
  executable('timeline', 'timeline.cpp', dependencies: coppice_compiled_dep),
  executable('wire', 'wire.cpp', dependencies: coppice_core_dep),
]
