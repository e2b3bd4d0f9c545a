unit_sources += files('file.cpp', 'gateways.cpp', 'model.cpp')
