foreach name : ['collectives', 'scenario', 'threads', 'requests', 'messages', 'failures', 'life_cycle', 'chaos']
  tested_programs += executable(
    name,
    name + '.cpp',
    dependencies: coppice_compiled_dep,
    override_options: ['optimization=1'],  # compiling takes longer than running
  )
endforeach
