papers = executable('coppice-papers', 'main.cpp', dependencies: coppice_core_dep)

test('papers', papers, timeout: 600)
