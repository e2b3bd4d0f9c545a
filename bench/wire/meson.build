# Its time is virtual. At -O2, g++ inlines the file's only transport all over the short path, which
# takes it over ten minutes.
executable(
  'coppice-wire-bench',
  'main.cpp',
  dependencies: coppice_compiled_dep,
  override_options: ['optimization=1'],
  build_by_default: can_time,
)
