foreach name : ['hello']
  if fs.is_file(name + '.cpp')
    tested_programs += executable(name, name + '.cpp', dependencies: coppice_compiled_dep)
  endif
endforeach
