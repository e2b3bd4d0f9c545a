unit_sources += files('policy_test.cpp', 'steered_calls_test.cpp')
