tested_programs += executable(
  'asio',
  'asio.cpp',
  dependencies: coppice_compiled_dep,
  override_options: 'optimization=0',  # compiling takes longer than running
)
