foreach name : ['collectives', 'scenario', 'threads']
  tested_programs += executable(name, name + '.cpp', dependencies: coppice_compiled_dep)
endforeach
