// A transport over any fabric: keeps receives posted, and hands what finishes to its pipe.
#pragma once

#include <coppice/detail/fabric/pipe.hpp>
#include <coppice/error.hpp>

#include <charconv>
#include <memory>
#include <random>
#include <vector>

namespace coppice::detail {

class fabric_transport final : public coppice::transport {
 public:
  explicit fabric_transport(std::unique_ptr<fabric> wire) : wire_(std::move(wire)) {
    context_.wire = wire_.get();
    // Anyone may send to an endpoint, but only the job learns this, so nothing else is received.
    // libfabric's rxm keeps the top bit for itself.
    std::random_device entropy;
    context_.own_tag =
        std::uniform_int_distribution<std::uint64_t>()(entropy) & (wire_->limits().tag_mask >> 1U);
  }

  ~fabric_transport() override { close(); }

  std::string address() override { return concat({context_.own_tag, " ", wire_->address()}); }
  std::string describe() override { return wire_->describe(); }
  int descriptor() override { return wire_->descriptor(); }

  void start(int rank, std::span<const std::string> addresses, transport_events& events) override {
    context_.rank = rank;
    context_.events = &events;
    addresses_.insert(addresses_.end(), addresses.begin(), addresses.end());
    members_.resize(addresses.size());
    waiting_.reserve(2 * addresses.size());
    for (int i = 0; i < 4 * receives; ++i)
      context_.add_buffer();  // their pages cost only when used
    running_ = active_ = true;
  }

  void open(int peer) override {
    if (!running_ || members_[peer]) return;
    member& other = join(peer);
    other.pipe.push();
    review(other);
    active_ = true;
  }

  bool write(int peer, std::span<const std::span<const std::byte>> pieces) override {
    if (!running_) return false;
    member& other = *members_[peer];
    if (other.pipe.write(pieces)) return true;
    review(other);
    active_ = true;
    return false;
  }

  bool poll() override {
    if (!running_) return false;
    if (posted_ < receives) post_receives();
    bool moved = !waiting_.empty() && revisit();
    moved |= wire_->progress();
    moved |= wire_->has_finished();
    while (wire_->has_finished()) dispatch(wire_->take_finished());
    if (const char* cause = wire_->fault() ? wire_->fault() : fault_) {
      running_ = false;
      context_.events->broken(concat({describe(), ": ", cause}));
      return true;
    }
    if (moved) nap_ = shortest_nap;
    return active_ = moved;
  }

  bool arm() override {
    if (!running_) return true;
    if (active_ || wire_->has_finished() || !wire_->arm()) return false;
    nap_ = std::min(nap_ + nap_ / 4, longest_nap);
    return true;
  }

  duration longest_sleep() override {
    const bool wakes = waiting_.empty() && posted_ == receives && wire_->descriptor() >= 0;
    return wakes || !running_ ? forever : nap_;
  }

  bool let_go(int peer) override {
    if (!members_[peer]) return true;
    const bool free = members_[peer]->pipe.let_go();
    review(*members_[peer]);
    return free;
  }

  void forsake(int peer, bool dead) override {
    if (members_[peer]) members_[peer]->pipe.forsake(dead);
  }

  void close() override {
    running_ = false;
    wire_->close();
  }

 private:
  static constexpr int receives = 32;
  static constexpr duration shortest_nap = std::chrono::microseconds(20);
  static constexpr duration longest_nap = std::chrono::milliseconds(8);

  struct member {
    member(fabric_context& context, int peer, std::uint64_t tag) : pipe(context, peer, tag) {}

    fabric_pipe pipe;
    bool waiting = false;
    int polls_left = 256;  // after a failure, for what the peer had sent before it
  };

  member& join(int peer) {
    const std::string_view address = addresses_[peer];
    std::uint64_t tag = 0;
    std::from_chars(address.data(), address.data() + address.size(), tag);
    members_[peer] = std::make_unique<member>(context_, peer, tag);
    fabric_transfer& alarm = wire_->make(fabric_transfer::role::alarm, peer);
    wire_->connect(address.substr(address.find(' ') + 1), alarm);
    if (alarm.error) members_[peer]->pipe.finished(alarm);
    return *members_[peer];
  }

  /// This waits for the poll after an eager message was taken, so that it does not delay the reply.
  void post_receives() {
    for (; posted_ < receives; ++posted_) {
      fabric_transfer& eager = context_.take_buffer(fabric_transfer::role::eager_in);
      eager.size = std::min(fabric::longest_eager, wire_->limits().longest_message);
      if (wire_->receive(context_.own_tag, eager) == fabric::outcome::try_again) {
        return context_.give_back(eager);
      }
    }
  }

  void dispatch(fabric_transfer& done) {
    if (done.purpose == fabric_transfer::role::eager_in && !identify(done))
      return context_.give_back(done);
    member& other = members_[done.peer] ? *members_[done.peer] : join(done.peer);
    if (other.polls_left == 0) return other.pipe.forget(done);
    other.pipe.finished(done);
    advance(other);
  }

  /// A receive fails when its sender dies halfway, and then does not say who that was.
  bool identify(fabric_transfer& eager) {
    constexpr int most_failures = 1000;
    --posted_;
    failures_ = eager.error ? failures_ + 1 : 0;
    if (failures_ > most_failures) fault_ = eager.error;
    if (eager.error || eager.size < sizeof(eager_header)) return false;
    const std::uint32_t source = eager_header::of(eager).source;
    if (source >= members_.size() || addresses_[source].empty()) return false;
    eager.peer = static_cast<int>(source);
    return members_[source] == nullptr || members_[source]->polls_left > 0;
  }

  void advance(member& other) {
    other.pipe.push();
    other.pipe.report_if_written();
    review(other);
  }

  void review(member& other) {
    const fabric_pipe& pipe = other.pipe;
    if (other.waiting || other.polls_left == 0) return;
    if (!pipe.must_retry() && !pipe.owes_ack() && !pipe.failure()) return;
    other.waiting = true;
    waiting_.push_back(&other);
  }

  /// Says whether there is more to do than to wait.
  bool revisit() {
    bool moved = false;
    const std::size_t count = waiting_.size();
    for (std::size_t i = 0; i < count; ++i) {
      member& other = *waiting_[i];
      other.waiting = false;
      // A peer that was given up may be alive, and must not pass for one that touches no memory.
      if (other.pipe.failure() && --other.polls_left == 0 && !other.pipe.forsaken()) {
        context_.events->lost(other.pipe.peer(),
                              concat({"was lost: ", other.pipe.failure(), " (", describe(), ")"}));
      }
      other.pipe.schedule_ack();
      advance(other);
      moved |= other.pipe.failure() != nullptr || !other.pipe.must_retry();
    }
    waiting_.erase(waiting_.begin(), waiting_.begin() + count);
    return moved;
  }

  std::unique_ptr<fabric> wire_;
  fabric_context context_;
  std::vector<std::string> addresses_;
  std::vector<std::unique_ptr<member>> members_;  // by rank, once a pipe has begun to open
  std::vector<member*> waiting_;
  int posted_ = 0;
  int failures_ = 0;  // of receives, in a row
  const char* fault_ = nullptr;
  duration nap_ = shortest_nap;
  bool running_ = false;
  bool active_ = false;
};

}  // namespace coppice::detail
