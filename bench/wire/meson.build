executable(
  'coppice-wire-bench',
  'main.cpp',
  dependencies: coppice_compiled_dep,
  build_by_default: can_time,
)
