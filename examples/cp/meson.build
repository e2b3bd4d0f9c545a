cp_xxhash_dep = dependency('libxxhash', version: '>=0.8', required: wanted['commands'], disabler: true)
# A static library may lack what that header declares.
has_xxh_dispatch = meson.get_compiler('cpp').has_function(
  'XXH3_128bits_withSeed_dispatch',
  prefix: '#include <xxh_x86dispatch.h>',
  dependencies: cp_xxhash_dep,
)

tested_programs += executable(
  'coppice-cp',
  files('contents.cpp', 'main.cpp', 'text.cpp', 'files.cpp'),
  files('destination.cpp', 'file_builder.cpp', 'holdings.cpp', 'own_files.cpp', 'tree_writer.cpp'),
  files('identity.cpp', 'manifest.cpp', 'source.cpp', 'report.cpp', 'reporter.cpp'),
  files('accounts.cpp', 'attributes.cpp', 'gaps.cpp', 'overlap.cpp', 'signs.cpp'),
  files('filter.cpp', 'holes.cpp', 'link_maker.cpp', 'links.cpp', 'preview.cpp', 'surplus.cpp'),
  files('deleter.cpp', 'hook.cpp', 'progress_view.cpp', 'receiver.cpp', 'staging.cpp'),
  files('writer_choice.cpp', 'cargo.cpp', 'chunk_plan.cpp', 'intake.cpp', 'shelf.cpp'),
  files('supply.cpp', 'agent.cpp', 'chair.cpp', 'exchange.cpp', 'membership.cpp', 'post.cpp'),
  files('publisher.cpp', 'scout.cpp', 'stash.cpp', 'subscriber.cpp', 'write_lock.cpp'),
  cpp_args: [
    '-DCOPPICE_VERSION="@0@"'.format(meson.project_version()),
    has_xxh_dispatch ? '-DCOPPICE_HAS_XXH_DISPATCH' : [],
  ],
  dependencies: [
    coppice_compiled_dep,
    dependency('nlohmann_json', required: wanted['commands'], disabler: true),
    cp_xxhash_dep,
  ],
  install: true,
  override_options: ['unity=on', 'unity_size=60'],  # the files share most of their headers
)
