project('planner', 'cpp')

executable('planner', 'planner.cpp', dependencies: dependency('coppice-core'))
