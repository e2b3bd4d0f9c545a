unit_sources += files('lending_test.cpp', 'routes_test.cpp', 'transports_test.cpp')
tested_programs += executable('carriers', 'carriers.cpp', dependencies: coppice_compiled_dep)
