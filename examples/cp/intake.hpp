#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "cargo.hpp"
#include "holdings.hpp"
#include "shelf.hpp"

namespace cp {

/// What a wait throws once nothing more will come.
struct cut_off : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A receiver's cargo. Parcels come in any order, and wait in memory until the writer, which goes
/// in order, has passed them. Only so many are asked for, and so a slow disk slows only its rank.
class intake final : public cargo {
 public:
  static constexpr std::size_t past_all = std::numeric_limits<std::size_t>::max();

  /// A relay is the only way to some ranks. It fetches for them too, and serves only from memory.
  /// `round_trip` is the longest to another rank.
  intake(const edition& head, bool relays, coppice::duration round_trip);

  // For the writer, in this order. It may begin again from `show`, or from here if it was cut off.

  void begin();

  /// Waits for it. The tree's owners are this host's.
  const listing& await_listing();
  const chunk_plan& plan() const { return *plan_; }

  /// Offers what the destination seems to have.
  void show(std::shared_ptr<shelf> disk, const holdings& held);

  /// Instead of that, in a dry run.
  void introduce();

  /// Waits for its page.
  const digest& await_hash(std::uint64_t number);

  /// Once all is compared. Returns how many bytes it lacks.
  std::uint64_t fetch(const holdings& held);

  /// Waits for a block that is lacking. It lasts until it is passed. Empty if it is withdrawn.
  std::optional<std::span<const std::byte>> await_block(const block_address& at);

  /// The writer needs no block before this one.
  void pass(std::uint64_t number);

  /// It writes nothing for now, or no more.
  void rest();
  void move_to(std::shared_ptr<shelf> disk);

  /// For good: no later replication fetches anything.
  void finish();

  // For the other threads.

  /// The first parcel that this rank, or one beyond it, may still need.
  std::size_t front() const;
  void set_front_beyond(std::size_t parcel);

  /// With no source, it ends once no rank has what it needs.
  void set_orphaned(bool orphaned);

  /// Waits throw this until `begin`.
  void set_cut_off(std::string cause);

 private:
  struct arrival {
    std::uint64_t parts = 0;
    std::uint64_t withdrawn = 0;
    std::span<const std::byte> bytes{};
    std::shared_ptr<const void> owner{};
  };

  struct order {
    std::uint64_t parts = 0;
    bool completes = false;  // with those parts, this rank has all of the parcel
  };

  std::optional<std::uint64_t> read_parcel(std::size_t parcel, std::uint64_t parts,
                                           std::span<std::byte> into) override;
  std::uint64_t parts_wanted(chunk_id chunk) override;
  void write(chunk_id chunk, std::span<const std::byte> from) override;
  bool keep_parcel(std::size_t parcel, std::uint64_t parts, std::span<const std::byte> from,
                   const std::shared_ptr<const void>& owner) override;
  bool vouches() const override { return relays_; }

  template <class Ready>
  void await(lock& held, Ready ready);
  std::span<const std::byte> bytes_in(const arrival& came, std::size_t parcel,
                                      std::uint64_t number) const;

  // These need the lock.
  bool is_withdrawn(std::size_t parcel, std::uint64_t number) const;
  void slide_window();
  void take_stock();
  void note_arrival();

  bool relays_;
  std::size_t window_size_;
  listing told_;
  manifest tree_;
  std::vector<bool> here_;  // of the listing's chunks and the pages
  std::size_t listing_lacks_;
  std::shared_ptr<shelf> disk_;
  std::vector<bool> in_old_file_;              // by block
  std::vector<order> orders_;                  // by parcel
  std::map<std::size_t, std::size_t> window_;  // the parcels that are asked for, with their sizes
  std::size_t window_bytes_ = 0;
  int unannounced_ = 0;  // parcels that were passed
  std::size_t next_order_ = past_all;
  std::map<std::size_t, std::shared_ptr<const arrival>> arrivals_;
  std::size_t own_front_ = 0;
  std::size_t front_beyond_;
  std::list<std::function<bool()>> waits_;  // each is true once its thread may go on
  bool is_surveying_ = true;
  bool is_finished_ = false;
  bool orphaned_ = false;
  std::string cut_off_;
};

}  // namespace cp
