executable('coppice-wire-bench', 'main.cpp', dependencies: coppice_dep, build_by_default: can_time)
