unit_sources += files('connection_test.cpp')

tested_programs += executable(
  'steady',
  'steady.cpp',
  dependencies: coppice_compiled_dep,
  override_options: ['optimization=0'],  # compiling takes longer than running
)
