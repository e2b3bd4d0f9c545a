#pragma once

#include <coppice/runtime/replication.hpp>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "chunk_plan.hpp"
#include "digest.hpp"
#include "listing.hpp"

namespace cp {

/// What a rank has of one edition. It outlasts each replication, so that another can go on with
/// new ranks. Any thread may use it, and none holds its lock while it waits for a disk.
///
/// A parcel's bytes follow a word with the bits of the blocks that the source has withdrawn. A hash
/// of zeros withdraws its block too, and that of a file's last block vouches for the whole file.
class cargo : public std::enable_shared_from_this<cargo> {
 public:
  cargo(const cargo&) = delete;
  cargo& operator=(const cargo&) = delete;
  virtual ~cargo() = default;

  const edition& head() const { return head_; }

  /// For one more replication.
  std::shared_ptr<coppice::chunk_keeper> keeper();

  /// While it is among those, news wakes it.
  void add_listener(const coppice::replication& running);
  void remove_listener(const coppice::replication& running);

 protected:
  using change = coppice::chunk_keeper::change;
  using lock = std::unique_lock<std::mutex>;
  static constexpr std::size_t word_size = sizeof(std::uint64_t);

  explicit cargo(const edition& head) : head_(head) {}

  /// Returns the parts that are withdrawn, or nothing if it cannot give the others.
  virtual std::optional<std::uint64_t> read_parcel(std::size_t parcel, std::uint64_t parts,
                                                   std::span<std::byte> into) = 0;
  virtual std::uint64_t parts_wanted(chunk_id /*chunk*/) { return 0; }

  /// A chunk of the listing, or a page.
  virtual void write(chunk_id /*chunk*/, std::span<const std::byte> /*from*/) {}

  /// Returns false if it is wrong. Its bytes last as long as their `owner`.
  virtual bool keep_parcel(std::size_t /*parcel*/, std::uint64_t /*parts*/,
                           std::span<const std::byte> /*from*/,
                           const std::shared_ptr<const void>& /*owner*/) {
    return true;
  }

  /// Whether it goes on offering a parcel that another rank found wrong.
  virtual bool vouches() const = 0;

  bool is_listing(chunk_id chunk) const {
    return chunk < chunk_plan::listing_chunks(head_.listing_size);
  }
  bool is_parcel(chunk_id chunk) const {
    return !is_listing(chunk) && chunk >= plan_->chunk_of_parcel(0);
  }

  /// Of a chunk of the listing, or a page.
  std::span<std::byte> bytes_of(chunk_id chunk);

  // These two need the lock.
  void note(change::verb what, chunk_id chunk) { log_.push_back({what, chunk}); }
  void announce();

  edition head_;
  std::string listing_;
  std::unique_ptr<const chunk_plan> plan_;  // from before any chunk but the listing's is named
  std::vector<digest> hashes_;              // by block; a page's never change once it is held
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  coppice::chunk_keeper::standing standing_{
      .introduced = false, .settled = false, .starved = false};

 private:
  class view;

  std::vector<change> log_;
  std::set<const coppice::replication*> listeners_;
};

}  // namespace cp
