foreach name : ['collectives', 'scenario']
  tested_programs += executable(name, name + '.cpp', dependencies: coppice_compiled_dep)
endforeach
