tested_programs += executable(
  'fabric',
  'fabric.cpp',
  dependencies: coppice_dep,
  override_options: ['optimization=0'],  # compiling takes longer than running
)
