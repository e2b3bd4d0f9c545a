executable(
  'coppice-scale-bench',
  'main.cpp',
  dependencies: coppice_core_dep,
  build_by_default: can_time,
)
