// A transport over any fabric: keeps receives posted, and hands what finishes to its pipe.
#pragma once

#include <coppice/detail/fabric/pipe.hpp>
#include <coppice/detail/io/codec.hpp>
#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/error.hpp>

#include <sys/epoll.h>

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

namespace coppice::detail {

class fabric_transport final : public coppice::transport {
 public:
  explicit fabric_transport(std::unique_ptr<fabric> wire) : wire_(wire.get()) {
    context_.wire = wire_;
    context_.rails.push_back(wire_);
    rails_.push_back(std::move(wire));
    descriptor_ = wire_->descriptor();
    // Anyone may send to an endpoint, but only the job learns this, so nothing else is received.
    // libfabric's rxm keeps the top bit for itself.
    std::random_device entropy;
    context_.own_tag =
        std::uniform_int_distribution<std::uint64_t>()(entropy) & (wire_->limits().tag_mask >> 1U);
  }

  ~fabric_transport() override { close(); }

  /// Another NIC of the same kind, for bulk data. It comes before `address`.
  void add_rail(std::unique_ptr<fabric> rail) {
    context_.rails.push_back(rail.get());
    rails_.push_back(std::move(rail));
    all_descriptors_ = owned_descriptor(::epoll_create1(EPOLL_CLOEXEC));
    descriptor_ = all_descriptors_.get();
    for (const auto& each : rails_) {
      epoll_event wanted{EPOLLIN, {}};
      if (::epoll_ctl(descriptor_, EPOLL_CTL_ADD, each->descriptor(), &wanted) != 0)
        descriptor_ = -1;
    }
  }

  std::string address() override {
    io::encoder out;
    out.number(context_.own_tag).number(longest_message());
    for (const auto& rail : rails_) out.text(rail->address());
    return out.bytes;
  }

  /// Such as "ofi: verbs;ofi_rxm on mlx5_0, mlx5_1".
  std::string describe() override {
    std::string all = wire_->describe();
    for (const auto& rail : std::span(rails_).subspan(1)) {
      const std::string one = rail->describe();
      all += concat({", ", one.substr(one.rfind(' ') + 1)});
    }
    return all;
  }

  int descriptor() override { return descriptor_; }
  std::size_t longest_piece() override { return wire_->limits().longest_piece; }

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
    for (const auto& rail : rails_) {
      moved |= rail->progress();
      moved |= rail->has_finished();
      while (rail->has_finished()) dispatch(rail->take_finished());
      if (rail->fault()) fault_ = rail->fault();
    }
    if (fault_) {
      running_ = false;
      context_.events->broken(concat({describe(), ": ", fault_}));
      return true;
    }
    if (moved) nap_ = shortest_nap;
    return active_ = moved;
  }

  bool arm() override {
    if (!running_) return true;
    const auto arms = [](const auto& rail) { return !rail->has_finished() && rail->arm(); };
    if (active_ || !std::ranges::all_of(rails_, arms)) return false;
    nap_ = std::min(nap_ + nap_ / 4, longest_nap);
    return true;
  }

  duration longest_sleep() override {
    const bool wakes =
        waiting_.empty() && posted_ == receives && descriptor_ >= 0 &&
        std::ranges::all_of(rails_, [](const auto& rail) { return rail->limits().wakes; });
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
    for (const auto& rail : rails_) rail->close();
    descriptor_ = -1;
  }

 private:
  static constexpr int receives = 32;
  static constexpr duration shortest_nap = std::chrono::microseconds(20);
  static constexpr duration longest_nap = std::chrono::milliseconds(8);

  struct member {
    member(fabric_context& context, int peer, const fabric_peer& other)
        : pipe(context, peer, other) {}

    fabric_pipe pipe;
    bool waiting = false;
    int polls_left = 256;  // after a failure, for what the peer had sent before it
  };

  std::size_t longest_message() const {
    std::size_t least = wire_->limits().longest_message;
    for (const auto& rail : rails_) least = std::min(least, rail->limits().longest_message);
    return least;
  }

  /// Each rail goes to the peer's rail of the same number.
  member& join(int peer) {
    io::decoder in(addresses_[peer]);
    fabric_peer other{in.number(), std::min<std::size_t>(in.number(), longest_message())};
    std::vector<std::string> ends{in.text()};
    while (in.more() && ends.size() < rails_.size()) ends.push_back(in.text());
    other.rails = ends.size();
    members_[peer] = std::make_unique<member>(context_, peer, other);
    for (std::size_t rail = 0; rail < ends.size(); ++rail) {
      fabric_transfer& alarm = rails_[rail]->make(fabric_transfer::role::alarm, peer);
      rails_[rail]->connect(ends[rail], alarm);
      if (alarm.error) members_[peer]->pipe.finished(alarm);
    }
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

  std::vector<std::unique_ptr<fabric>> rails_;
  fabric* wire_;  // the first
  owned_descriptor all_descriptors_;
  int descriptor_ = -1;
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
