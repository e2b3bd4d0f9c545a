unit_sources += files('formats.cpp', 'slurm.cpp', 'tables.cpp', 'writer.cpp')
