foreach name : ['hello', 'custom_builder', 'multicast']
  tested_programs += executable(name, name + '.cpp', dependencies: coppice_compiled_dep)
endforeach
subdir('cp')
