// Users and groups go by name, as with rsync, since sites number them differently.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "manifest.hpp"

namespace cp {

struct account {
  std::uint32_t is_group = 0;
  std::uint32_t id = 0;
  std::array<char, 256> name{};
};

/// The tree's users and groups that have names on this host.
std::vector<account> accounts_of(const manifest& tree);

/// Gives the tree this host's numbers. An unknown name keeps its number, unless that is someone
/// else's here: it then becomes `no_id`.
void renumber(manifest& tree, std::span<const account> at_source);

}  // namespace cp
