unit_sources += files('bound.cpp', 'packed.cpp', 'plans.cpp')
