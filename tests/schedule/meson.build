unit_sources += files('automatic_test.cpp', 'planners_test.cpp', 'simulate_test.cpp', 'uneven_test.cpp', 'verify_test.cpp')
