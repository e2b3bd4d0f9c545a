unit_sources += files('formats.cpp', 'writer.cpp')
