unit_sources += files(
  'conformance_test.cpp',
  'detour_test.cpp',
  'link_test.cpp',
  'pipes_test.cpp',
  'readings_test.cpp',
  'trials_test.cpp',
)

tested_programs += executable(
  'fabric',
  'fabric.cpp',
  dependencies: coppice_dep,
  override_options: ['optimization=0'],  # compiling takes longer than running
)
