executable('coppice-scale-bench', 'main.cpp', dependencies: coppice_core_dep)
