unit_sources += files('planners_test.cpp')
