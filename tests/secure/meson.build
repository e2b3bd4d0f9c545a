unit_sources += files('connection_test.cpp')
