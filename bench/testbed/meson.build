tested_programs += [
  executable('describe', 'describe.cpp', dependencies: [coppice_dep, json_dep]),
  executable('timeline', 'timeline.cpp', dependencies: coppice_compiled_dep),
  executable('wire', 'wire.cpp', dependencies: coppice_core_dep),
]
