unit_sources += files('gateway_test.cpp', 'splice_test.cpp')
tested_programs += executable('traffic', 'traffic.cpp', dependencies: coppice_compiled_dep)
