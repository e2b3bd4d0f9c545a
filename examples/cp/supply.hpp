#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "cargo.hpp"
#include "problems.hpp"
#include "source.hpp"

namespace cp {

/// The source's cargo. It offers each page, and its parcels, as soon as that is hashed.
///
/// Writes through a mapping need move none of a file's times. So all of a file is read again once
/// all of it has been hashed, which shows that it was so at one moment, and only then does its last
/// page go out. A block that reads otherwise when it is to be sent is withdrawn.
class supply final : public cargo {
 public:
  /// `from` is null if the listing has only an error. `bytes_sent` counts each block once.
  supply(const listing& told, std::shared_ptr<source> from, const edition& name,
         std::atomic<std::uint64_t>& bytes_sent);

  /// Asks for pages to be hashed.
  void demand(std::span<const std::uint32_t> pages);
  void demand_all();

  /// Hashes what is demanded, on several cores, until `stop` is called.
  void hash();
  void stop();

  /// Of the files that were withdrawn, but for those that the listing found closed.
  void add_problems(problem_list& problems) const;

 private:
  std::optional<std::uint64_t> read_parcel(std::size_t parcel, std::uint64_t parts,
                                           std::span<std::byte> into) override;
  bool vouches() const override { return true; }

  template <class Step>
  bool unless_withdrawn(std::size_t index, Step step);
  std::optional<std::size_t> next_page();
  void hash_page(std::size_t page, source::reader& files, std::span<std::byte> room);
  void read_again(std::size_t index, source::reader& files, std::span<std::byte> room);
  void read_same(const block_address& at, source::reader& files, std::span<std::byte> into) const;
  void offer(std::size_t page);

  std::shared_ptr<source> from_;
  std::atomic<std::uint64_t>& bytes_sent_;
  std::vector<bool> demanded_;  // by page
  std::set<std::size_t> due_;
  std::map<std::size_t, std::uint64_t> hashed_;   // blocks so far, of files with several pages
  std::map<std::size_t, std::string> withdrawn_;  // files, and why
  std::atomic<bool> stopped_ = false;

  std::mutex serving_;  // for these two
  std::optional<source::reader> files_;
  std::vector<bool> sent_;
};

}  // namespace cp
