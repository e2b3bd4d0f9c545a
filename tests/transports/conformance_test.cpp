// The conformance suite passes a lawful transport, and names the law that each flawed one breaks.
#include <coppice/runtime/conformance.hpp>

#include <doctest/doctest.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace conformance_test {

enum class flaw {
  none,
  drops_a_byte,
  swaps_pieces,
  overruns_room,
  opens_twice,
  opens_one_side,
  reports_from_write,
  reads_finished_write,
  needs_writer,
  shares_one_queue,
  oversleeps,
  never_sleeps,
  read_after_close,
  fills_after_close,
};

using pieces = std::span<const std::span<const std::byte>>;

struct lane {
  bool open = false;
  bool reported = false;
  bool blocked = false;
  std::vector<std::byte> queued;
  std::vector<std::byte> held;
  std::span<const std::byte> lent;
  std::span<std::byte> room;
};

/// By sender and receiver.
using lanes = std::map<std::pair<int, int>, lane>;

class model final : public coppice::transport {
 public:
  model(lanes& all, int id, flaw kind) : lanes_(all), id_(id), flaw_(kind) {}

  std::string address() override { return std::to_string(id_); }
  std::string describe() override { return "model"; }
  int descriptor() override { return -1; }
  bool arm() override { return flaw_ != flaw::never_sleeps; }

  coppice::duration longest_sleep() override {
    return flaw_ == flaw::oversleeps ? coppice::forever : std::chrono::microseconds(10);
  }

  void start(int rank, std::span<const std::string> addresses,
             coppice::transport_events& events) override {
    first_ = id_ - rank;
    size_ = static_cast<int>(addresses.size());
    events_ = &events;
  }

  void open(int peer) override {
    out(peer).open = true;
    if (flaw_ != flaw::opens_one_side) in(peer).open = true;
    if (flaw_ == flaw::opens_twice) out(peer).reported = false;
  }

  bool write(int peer, pieces all) override {
    lane& to = out(peer);
    const bool lends = flaw_ == flaw::reads_finished_write ||
                       (flaw_ == flaw::read_after_close && all.back().size() > capacity);
    if (lends) to.lent = all.back();
    std::vector<std::byte>& queue = flaw_ == flaw::needs_writer ? to.held : to.queued;
    for (std::size_t i = 0; i + (lends ? 1 : 0) < all.size(); ++i) {
      const auto piece = all[flaw_ == flaw::swaps_pieces ? all.size() - 1 - i : i];
      queue.insert(queue.end(), piece.begin(), piece.end());
    }
    if (flaw_ == flaw::drops_a_byte && queue.size() == 4097) queue.erase(queue.begin() + 9);
    if (flaw_ == flaw::reports_from_write) events_->writable(peer);
    to.blocked = is_full(peer);
    return !to.blocked;
  }

  bool poll() override {
    bool moved = false;
    for (int peer = 0; peer < size_; ++peer) {
      lane& to = out(peer);
      to.queued.insert(to.queued.end(), to.held.begin(), to.held.end());
      to.held.clear();
      if ((to.open && !to.reported) || (to.blocked && !is_full(peer))) {
        to.reported = moved = true;
        to.blocked = false;
        events_->writable(peer);
      }
      if (flaw_ == flaw::fills_after_close && !to.room.empty()) to.room[0] = {};
      moved |= deliver(peer, in(peer).queued);
      moved |= deliver(peer, std::exchange(in(peer).lent, {}));
      in(peer).queued.clear();
    }
    return moved;
  }

  void close() override {
    for (int peer = 0; peer < size_; ++peer) in(peer).room = last_room_;
    size_ = 0;
  }

 private:
  static constexpr std::size_t capacity = 20000;

  lane& out(int peer) { return lanes_[{id_, first_ + peer}]; }
  lane& in(int peer) { return lanes_[{first_ + peer, id_}]; }

  bool is_full(int peer) {
    std::size_t bytes = flaw_ == flaw::read_after_close ? out(peer).lent.size() : 0;
    for (int other = 0; other < size_; ++other) {
      if (other == peer || flaw_ == flaw::shares_one_queue) bytes += out(other).queued.size();
    }
    return bytes > capacity;
  }

  bool deliver(int peer, std::span<const std::byte> bytes) {
    if (bytes.empty()) return false;
    const std::span<std::byte> room = events_->room(peer);
    const std::size_t count = std::min(room.size(), bytes.size());
    if (count > 0) {
      last_room_ = room;
      std::memcpy(room.data(), bytes.data(), count);
      if (flaw_ == flaw::overruns_room) *(room.data() + room.size()) = {};
      events_->filled(peer, count);
    }
    if (count < bytes.size()) events_->received(peer, bytes.subspan(count));
    return true;
  }

  lanes& lanes_;
  int id_;
  flaw flaw_;
  int first_ = 0;
  int size_ = 0;
  std::span<std::byte> last_room_;
  coppice::transport_events* events_ = nullptr;
};

std::string verdict_on(flaw kind) {
  lanes all;
  int made = 0;
  try {
    coppice::check_transport([&](int) { return std::make_unique<model>(all, made++, kind); },
                             [](int) { return false; },
                             {.largest = 65536, .patience = std::chrono::seconds(1)});
  } catch (const coppice::error& refusal) {
    CHECK(refusal.code() == coppice::errc::invalid_argument);
    return refusal.what();
  }
  return "conforms";
}

TEST_CASE("the conformance suite tells lawful transports from flawed ones") {
  const std::vector<std::pair<flaw, std::string>> cases{
      {flaw::none, "conforms"},
      {flaw::drops_a_byte, "in order': rank"},
      {flaw::swaps_pieces, "wrong bytes"},
      {flaw::overruns_room, "outside a room"},
      {flaw::opens_twice, "writable once too often"},
      {flaw::opens_one_side, "one writable for each side"},
      {flaw::reports_from_write, "outside `poll`"},
      {flaw::reads_finished_write, "wrong bytes"},
      {flaw::needs_writer, "arrives without another call"},
      {flaw::shares_one_queue, "holds up no other"},
      {flaw::oversleeps, "an armed rank is woken"},
      {flaw::never_sleeps, "can never sleep"},
      {flaw::read_after_close, "harms nobody': rank 0 got wrong bytes"},
      {flaw::fills_after_close, "room written to after it closed"},
  };
  for (const auto& each : cases) {
    const std::string verdict = verdict_on(each.first);
    CHECK_MESSAGE(verdict.find(each.second) != std::string::npos, each.second, " / ", verdict);
  }
}

}  // namespace conformance_test
