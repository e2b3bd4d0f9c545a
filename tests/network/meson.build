unit_sources += files('file.cpp', 'model.cpp')
