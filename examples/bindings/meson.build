# Each shared library holds the compiled one, and exports none of its symbols.
foreach name : ['c', 'mpi']
  if wanted[name].allowed()
    subdir(name)
  endif
endforeach
