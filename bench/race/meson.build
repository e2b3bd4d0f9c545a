# race.py builds the other libraries' benchmarks itself, with each one's own compiler wrapper.
tested_programs += executable(
  'coppice_bench',
  'coppice_bench.cpp',
  dependencies: coppice_compiled_dep,
)
shared_module('idle', 'idle.cpp', dependencies: coppice_core_dep, name_prefix: '')
