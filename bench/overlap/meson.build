tested_programs += executable('overlap', 'overlap.cpp', dependencies: coppice_compiled_dep)
