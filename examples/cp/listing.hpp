#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "accounts.hpp"
#include "digest.hpp"
#include "identity.hpp"
#include "own_files.hpp"
#include "settings.hpp"
#include "wire.hpp"

namespace cp {

/// Names one version of the source, and has what a rank needs to begin fetching it.
struct edition {
  std::uint64_t serial = 0;  // 0 for none
  std::int64_t time = 0;     // in microseconds, and after the one before whatever the clocks say
  std::uint64_t id = 0;
  std::uint64_t listing_size = 0;
  digest listing_hash{};
  std::uint64_t chunks = 0;
  std::uint64_t entries = 0;
  std::int64_t publisher = -1;  // its job rank

  hasher hash() const { return {id}; }

  /// Serials begin anew with a job, and a rank may come back from an earlier one.
  bool is_after(const edition& other) const {
    return std::tie(time, id) > std::tie(other.time, other.id);
  }

  edition next(int by) const {
    const auto clock = std::chrono::system_clock::now().time_since_epoch();
    return {.serial = serial + 1,
            .time = std::max<std::int64_t>(time + 1, clock / std::chrono::microseconds(1)),
            .id = new_token(),
            .publisher = by};
  }
};

/// All that a receiver is told of the source, but for its files' contents and their hashes.
struct listing {
  shared_options options{};
  bool is_whole = false;            // all that is not excluded was listed, and may be read
  std::uint64_t overlap_token = 0;  // these two make the names of claims new
  std::uint64_t writer_token = 0;
  std::string source{};  // the argument
  std::string error{};   // why there is no tree
  std::string rules{};
  std::string tree{};
  std::vector<account> accounts{};
  std::vector<identity> identities{};

  std::string encode() const {
    return packed(options, is_whole, overlap_token, writer_token, source, error, rules, tree,
                  accounts, identities);
  }

  static listing decode(std::string_view bytes) {
    listing it;
    unpack(bytes, it.options, it.is_whole, it.overlap_token, it.writer_token, it.source, it.error,
           it.rules, it.tree, it.accounts, it.identities);
    return it;
  }
};

}  // namespace cp
