unit_sources += files('bound.cpp', 'packed.cpp')
