unit_sources += files('engine_test.cpp', 'interface_test.cpp', 'pacing_test.cpp', 'simulation_test.cpp')
