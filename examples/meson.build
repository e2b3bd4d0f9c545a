foreach name : ['hello', 'multicast', 'epoll_loop', 'conjugate_gradients', 'replace_worker']
  tested_programs += executable(name, name + '.cpp', dependencies: coppice_compiled_dep)
endforeach

# These take longer to optimise than to run.
foreach name : ['active_messages', 'custom_builder', 'coroutines', 'own_transport', 'publish']
  tested_programs += executable(
    name,
    name + '.cpp',
    dependencies: coppice_compiled_dep,
    override_options: 'optimization=0',
  )
endforeach
