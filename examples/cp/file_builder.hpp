#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "digest.hpp"
#include "files.hpp"
#include "holdings.hpp"
#include "manifest.hpp"

namespace cp {

/// Puts one file together from its blocks, in order. Nothing is written while they are those of the
/// old file. From the first difference on they go to a partial file, which replaces it when whole.
class file_builder {
 public:
  /// The old file lies in `old_directory`, which is another only if that is lent.
  file_builder(int directory, std::string name, const entry& wanted, const holding& held,
               int old_directory, hasher hash);
  file_builder(const file_builder&) = delete;
  file_builder& operator=(const file_builder&) = delete;

  /// Leaves an unfinished file for the next run, if it has a block to offer.
  ~file_builder();

  void add(std::span<const std::byte> block, const digest& hash);
  void add(std::span<const std::byte> block) { add(block, hash_(block)); }
  void add(const held_block& block);

  /// All blocks at once.
  void add_all_of(const descriptor& file);

  /// Returns whether the file had to be written. If so, `before_change` is called just before
  /// readers can see it.
  bool finish(const std::function<void()>& before_change);

  /// The source has no such file any more, so the partial one is of no use.
  void discard() { worth_keeping_ = false; }

 private:
  bool old_file_will_do() const;
  std::span<const std::byte> read_block(const descriptor& file, std::uint64_t block);
  void write_block(std::uint64_t block, std::span<const std::byte> data);
  void make_hole(std::uint64_t block);
  void copy_old_block(std::uint64_t block);
  void diverge();
  void open_partial();
  void lock(const descriptor& file) const;
  bool keep_old_file();
  bool link_lent_file(const std::function<void()>& before_change);
  void check_partial();

  int directory_;
  int old_directory_;
  std::string name_;
  std::string partial_name_;
  const entry& wanted_;
  const holding& held_;
  hasher hash_;
  descriptor old_;
  descriptor partial_;
  bool resumed_ = false;
  bool worth_keeping_ = false;
  std::vector<digest> hashes_;  // of the blocks so far; zeros for one that is trusted unread
  std::vector<std::byte> buffer_;
};

}  // namespace cp
