tested_programs += executable(
  'coppice-gateway',
  'main.cpp',
  cpp_args: '-DCOPPICE_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [coppice_dep, cli11_dep],
  install: true,
  override_options: 'optimization=1',  # its time goes to the kernel and to OpenSSL
)

configure_file(
  input: 'coppice-gateway@.service.in',
  output: 'coppice-gateway@.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',  # not libdir, which may name an architecture
)
