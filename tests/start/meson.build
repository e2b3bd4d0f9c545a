unit_sources += files('options_test.cpp', 'grow_test.cpp')
tested_programs += executable('attend', 'attend.cpp', dependencies: coppice_compiled_dep)
