#include "intake.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

namespace cp {
namespace {

/// Chunks on long routes come seconds out of order, and the first must not hold up the rest.
std::size_t window_for(coppice::duration round_trip) {
  return (48 + std::min<std::size_t>(round_trip / std::chrono::milliseconds(1), 48)) << 20U;
}

}  // namespace

intake::intake(const edition& head, bool relays, coppice::duration round_trip)
    : cargo(head),
      relays_(relays),
      window_size_(window_for(round_trip)),
      here_(head.chunks),
      listing_lacks_(chunk_plan::listing_chunks(head.listing_size)),
      front_beyond_(relays ? 0 : past_all) {
  listing_.resize(head.listing_size);
  for (chunk_id chunk = 0; chunk < listing_lacks_; ++chunk) note(change::verb::wanted, chunk);
}

template <class Ready>
void intake::await(lock& held, Ready ready) {
  if (!ready()) {
    const auto mine = waits_.emplace(waits_.end(), ready);
    if (orphaned_) take_stock();
    if (std::exchange(unannounced_, 0) > 0) announce();
    changed_.wait(held, [&] { return ready() || !cut_off_.empty(); });
    waits_.erase(mine);
    if (orphaned_) take_stock();
  }
  if (!cut_off_.empty()) throw cut_off(cut_off_);
}

void intake::take_stock() {
  // A thread that has what it waited for may be slow to wake, and then want more.
  const bool waits = std::ranges::any_of(waits_, [](const auto& ready) { return !ready(); });
  standing_.starved = orphaned_ && (waits || own_front_ == past_all);
  standing_.settled = orphaned_ && (waits || !is_surveying_);
  standing_.resting = own_front_ == past_all && front_beyond_ == past_all;
  standing_.complete = is_finished_ && standing_.resting;
  announce();
}

void intake::note_arrival() { orphaned_ ? take_stock() : changed_.notify_all(); }

void intake::begin() {
  const lock held(mutex_);
  cut_off_.clear();
  own_front_ = 0;
  is_surveying_ = true;
  take_stock();
}

const listing& intake::await_listing() {
  lock held(mutex_);
  await(held, [&] { return listing_lacks_ == 0; });
  if (plan_ || !told_.error.empty()) return told_;
  held.unlock();
  if (head_.hash()(std::as_bytes(std::span(listing_))) != head_.listing_hash) {
    throw bad_manifest("it was damaged on its way here");
  }
  told_ = listing::decode(listing_);
  if (!told_.error.empty()) return told_;
  tree_ = manifest::decode(std::exchange(told_.tree, {}));
  check_fits_in_memory(tree_);
  renumber(tree_, told_.accounts);
  auto plan = std::make_unique<chunk_plan>(tree_, head_.listing_size);
  if (plan->chunks() != head_.chunks) throw bad_manifest("it is of another version of coppice-cp");

  held.lock();
  plan_ = std::move(plan);
  hashes_.resize(tree_.blocks());
  in_old_file_.resize(tree_.blocks());
  orders_.assign(plan_->parcels().size(), relays_ ? order{all_parts, true} : order{});
  for (std::size_t page = 0; page < plan_->pages().size(); ++page) {
    note(change::verb::wanted, plan_->chunk_of_page(page));
  }
  if (relays_) next_order_ = 0;
  announce();
  return told_;
}

void intake::show(std::shared_ptr<shelf> disk, const holdings& held) {
  const lock locked(mutex_);
  disk_ = std::move(disk);
  own_front_ = 0;
  is_surveying_ = standing_.introduced = true;
  if (relays_) next_order_ = 0;
  for (std::size_t parcel = 0; !relays_ && parcel < orders_.size(); ++parcel) {
    bool seems_here = true;
    plan_->for_blocks(plan_->parcels()[parcel], [&](const block_address& at) {
      in_old_file_[at.number] = held.seems_right(at.index);
      seems_here = seems_here && (in_old_file_[at.number] || plan_->bytes_in(at) == 0);
    });
    if (seems_here) note(change::verb::held, plan_->chunk_of_parcel(parcel));
  }
  slide_window();
  take_stock();
}

void intake::introduce() {
  const lock held(mutex_);
  standing_.introduced = true;
  slide_window();
  announce();
}

const digest& intake::await_hash(std::uint64_t number) {
  const chunk_id chunk = plan_->chunk_of_page(plan_->page_with(number));
  lock held(mutex_);
  await(held, [&] { return here_[chunk]; });
  return hashes_[number];
}

std::uint64_t intake::fetch(const holdings& held) {
  const lock locked(mutex_);
  std::uint64_t bytes = 0;
  for (std::size_t parcel = 0; parcel < orders_.size(); ++parcel) {
    order next{.completes = true};
    plan_->for_parts(parcel, all_parts, [&](const block_address& at, auto bit, auto /*offset*/) {
      const origin from = held.block_of(at.index, at.block).from;
      in_old_file_[at.number] = from == origin::old_file;
      if (held.is_refused(at.index)) {
        next.completes = false;
      } else if (from == origin::nowhere) {
        next.parts |= bit;
        bytes += plan_->bytes_in(at);
      }
    });
    if (relays_) continue;
    orders_[parcel] = next;
    note(next.completes && next.parts == 0 ? change::verb::held : change::verb::dropped,
         plan_->chunk_of_parcel(parcel));
  }
  if (!relays_) next_order_ = 0;
  is_surveying_ = false;
  slide_window();
  take_stock();
  return bytes;
}

void intake::slide_window() {
  const std::size_t first = std::min(own_front_, front_beyond_);
  while (!window_.empty() && window_.begin()->first < first) {
    const auto [parcel, size] = *window_.begin();
    if (arrivals_.erase(parcel) == 0 || relays_) {
      note(change::verb::dropped, plan_->chunk_of_parcel(parcel));
    }
    window_bytes_ -= size;
    window_.erase(window_.begin());
  }
  if (!standing_.introduced) return;  // or it would not wait to hear what its neighbours have
  next_order_ = std::max(next_order_, first);
  for (; next_order_ < orders_.size() && window_bytes_ < window_size_; ++next_order_) {
    const std::size_t size = plan_->bytes_in(next_order_, orders_[next_order_].parts);
    if (size == 0 || window_.contains(next_order_)) continue;
    if (!here_[plan_->chunk_of_page(plan_->parcels()[next_order_].page)]) break;
    window_[next_order_] = size;
    window_bytes_ += size;
    note(change::verb::wanted, plan_->chunk_of_parcel(next_order_));
  }
}

std::span<const std::byte> intake::bytes_in(const arrival& came, std::size_t parcel,
                                            std::uint64_t number) const {
  std::span<const std::byte> found;
  plan_->for_parts(parcel, came.parts, [&](const block_address& at, auto bit, auto offset) {
    if (at.number != number || (came.withdrawn & bit) != 0) return;
    found = came.bytes.subspan(offset, plan_->bytes_in(at));
  });
  return found;
}

std::optional<std::span<const std::byte>> intake::await_block(const block_address& at) {
  if (await_hash(at.number) == digest{}) return std::nullopt;
  if (plan_->bytes_in(at) == 0) return std::span<const std::byte>();
  const std::size_t parcel = plan_->parcel_with(at.number);
  lock held(mutex_);
  await(held, [&] { return arrivals_.contains(parcel); });
  const std::span data = bytes_in(*arrivals_.at(parcel), parcel, at.number);
  return data.empty() ? std::nullopt : std::optional(data);
}

void intake::pass(std::uint64_t number) {
  const std::size_t parcel = plan_->parcel_with(number);
  const lock held(mutex_);
  if (!cut_off_.empty()) throw cut_off(cut_off_);
  if (std::exchange(own_front_, parcel) == parcel) return;
  slide_window();
  // Each request wakes four threads at two ranks, so several go together, or when the writer waits.
  constexpr int batch = 16;
  if (++unannounced_ < batch) return;
  unannounced_ = 0;
  announce();
}

void intake::rest() {
  const lock held(mutex_);
  own_front_ = past_all;
  is_surveying_ = false;
  standing_.introduced = true;
  // What was never written cannot be served from the disk.
  for (auto each = arrivals_.begin(); !relays_ && each != arrivals_.end();) {
    each = arrivals_.erase(each);
  }
  slide_window();
  take_stock();
}

void intake::move_to(std::shared_ptr<shelf> disk) {
  const lock held(mutex_);
  disk_ = std::move(disk);
}

void intake::finish() {
  rest();
  const lock held(mutex_);
  is_finished_ = true;
  take_stock();
}

std::size_t intake::front() const {
  const lock held(mutex_);
  return std::min(own_front_, front_beyond_);
}

void intake::set_front_beyond(std::size_t parcel) {
  const lock held(mutex_);
  if (!relays_ || std::exchange(front_beyond_, parcel) == parcel) return;
  slide_window();
  take_stock();
}

void intake::set_orphaned(bool orphaned) {
  const lock held(mutex_);
  if (std::exchange(orphaned_, orphaned) != orphaned) take_stock();
}

void intake::set_cut_off(std::string cause) {
  const lock held(mutex_);
  cut_off_ = std::move(cause);
  changed_.notify_all();
}

std::uint64_t intake::parts_wanted(chunk_id chunk) {
  const lock held(mutex_);
  return is_parcel(chunk) ? orders_[chunk - plan_->chunk_of_parcel(0)].parts : 0;
}

void intake::write(chunk_id chunk, std::span<const std::byte> from) {
  const lock held(mutex_);
  if (here_[chunk]) return;
  std::copy(from.begin(), from.end(), bytes_of(chunk).begin());
  here_[chunk] = true;
  note(change::verb::held, chunk);
  is_listing(chunk) ? void(--listing_lacks_) : slide_window();
  note_arrival();
}

bool intake::keep_parcel(std::size_t parcel, std::uint64_t parts, std::span<const std::byte> from,
                         const std::shared_ptr<const void>& owner) {
  std::uint64_t withdrawn = 0;
  std::memcpy(&withdrawn, from.data(), word_size);
  from = from.subspan(word_size);
  bool is_right = true;
  plan_->for_parts(parcel, parts, [&](const block_address& at, auto bit, auto offset) {
    if (hashes_[at.number] == digest{}) withdrawn |= bit;
    if ((withdrawn & bit) != 0) return;
    is_right =
        is_right && head_.hash()(from.subspan(offset, plan_->bytes_in(at))) == hashes_[at.number];
  });
  if (!is_right) return false;
  auto came = std::make_shared<const arrival>(arrival{parts, withdrawn, from, owner});
  const lock held(mutex_);
  if (!window_.contains(parcel) || parts != orders_[parcel].parts) return true;
  if (!arrivals_.emplace(parcel, std::move(came)).second) return true;
  note(orders_[parcel].completes ? change::verb::held : change::verb::dropped,
       plan_->chunk_of_parcel(parcel));
  note_arrival();
  return true;
}

bool intake::is_withdrawn(std::size_t parcel, std::uint64_t number) const {
  return here_[plan_->chunk_of_page(plan_->parcels()[parcel].page)] && hashes_[number] == digest{};
}

std::optional<std::uint64_t> intake::read_parcel(std::size_t parcel, std::uint64_t parts,
                                                 std::span<std::byte> into) {
  lock held(mutex_);
  const auto found = arrivals_.find(parcel);
  const std::shared_ptr<const arrival> came = found == arrivals_.end() ? nullptr : found->second;
  const std::shared_ptr<shelf> disk = disk_;
  std::uint64_t withdrawn = came ? came->withdrawn & parts : 0;
  bool has_all = true;
  plan_->for_parts(parcel, parts, [&](const block_address& at, auto bit, auto offset) {
    const std::span data = into.subspan(offset, plan_->bytes_in(at));
    if (is_withdrawn(parcel, at.number)) withdrawn |= bit;
    if ((withdrawn & bit) != 0) return void(std::ranges::fill(data, std::byte{0}));
    if (came && (came->parts & bit) != 0) {
      // From const bytes, the std::ranges::copy of GCC 12 goes one at a time.
      const std::span kept = bytes_in(*came, parcel, at.number);
      return void(std::copy(kept.begin(), kept.end(), data.begin()));
    }
    const bool in_old_file = in_old_file_[at.number];
    held.unlock();
    has_all = has_all && disk && disk->read(at, in_old_file, data);
    held.lock();
  });
  return has_all ? std::optional(withdrawn) : std::nullopt;
}

}  // namespace cp
