unit_sources += files('schedulers.cpp', 'segmenters.cpp', 'trees.cpp')
