executable(
  'coppice-packing-bench',
  'main.cpp',
  include_directories: include_directories('../../tests'),
  dependencies: coppice_core_dep,
  build_by_default: can_time,
)
executable(
  'coppice-plans-bench',
  'plans.cpp',
  include_directories: include_directories('../../tests'),
  dependencies: coppice_core_dep,
  build_by_default: can_time,
)
