# A project of its own. It needs a subprojects/coppice.wrap, and sets no C++ standard.
project('consumer', 'cpp')

executable('consumer', 'main.cpp', 'sum.cpp', dependencies: dependency('coppice'))
executable(
  'linked',
  'main.cpp',
  'sum.cpp',
  dependencies: dependency('coppice-compiled'),
  build_by_default: false,
)
