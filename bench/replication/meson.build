if can_time
  executable('replicate', 'replicate.cpp', dependencies: coppice_compiled_dep)
endif
