unit_sources += files('discovery.cpp', 'measurement.cpp')
tested_programs += executable(
  'surveyor',
  'surveyor.cpp',
  dependencies: coppice_compiled_dep,
  override_options: 'optimization=1',
)
