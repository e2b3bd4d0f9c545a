# Older versions of Meson know Open MPI, but not MPICH.
mpi_names = get_option('mpi_package') == '' ? ['mpi', 'mpich'] : [get_option('mpi_package')]
foreach name : mpi_names
  mpi_dep = dependency(
    name,
    include_type: 'system',
    required: wanted['mpi'].enabled() and name == mpi_names[-1],
    kwargs: name == 'mpi' ? {'language': 'cpp'} : {},
  )
  if mpi_dep.found()
    break
  endif
endforeach
if not mpi_dep.found()
  subdir_done()
endif

mpi_layer = {
  'sources': files(
    'buffer.cpp',
    'caretaker.cpp',
    'collectives.cpp',
    'datatype.cpp',
    'entries.cpp',
    'fortran.cpp',
    'layer.cpp',
    'meeting.cpp',
    'reduction.cpp',
  ),
  'link_args': '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  'link_depends': files('exports.map'),
}
tested_programs += shared_library(
  'coppice-mpi',
  kwargs: mpi_layer,
  dependencies: [coppice_compiled_dep, mpi_dep],
  override_options: ['unity=on', 'unity_size=9'],
  install: true,
)

# The tests try the layer on MPICH too.
mpich_dep = dependency('mpich', include_type: 'system', required: false)
if wanted['tests'].enabled() and mpich_dep.found()
  tested_programs += shared_library(
    'coppice-mpich',
    kwargs: mpi_layer,
    dependencies: [coppice_compiled_dep, mpich_dep],
    override_options: ['unity=on', 'unity_size=9', 'optimization=0'],
  )
endif
