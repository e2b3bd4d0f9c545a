unit_sources += files('options_test.cpp')
