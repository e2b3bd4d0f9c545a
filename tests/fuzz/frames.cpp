// Whatever two peers send, an engine with calls under way stays within its buffers, and every call
// ends. The input is a series of chunks: a byte that says who sends or what else happens, a byte of
// length, and the bytes. Data frames may ask to be given the right seal, which no fuzzer would
// guess.
#include <coppice/detail/engine/engine.hpp>
#include <coppice/detail/model/assumed.hpp>
#include <coppice/schedule/detail/compile.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "require.hpp"

namespace {

using namespace coppice;
using namespace coppice::detail;
using namespace std::chrono_literals;

constexpr int ranks = 3;
constexpr std::uint64_t half = 96;

struct open_pipes final : detail::transport_set {
  void attach(engine_events& sink) override { events = &sink; }
  void open(int /*peer*/) override {}
  bool poll() override { return false; }
  void wait(instant /*until*/) override {}
  bool let_go(int /*peer*/) override { return true; }
  void notify(std::span<const int> /*peers*/, std::string_view /*message*/) override {}
  bool notifying() override { return false; }
  void shut_down(bool /*in_order*/) override {}

  bool write(int /*peer*/, std::span<const const_bytes> pieces) override {
    for (const const_bytes piece : pieces) written.assign(piece.begin(), piece.end());
    return true;
  }

  engine_events* events = nullptr;
  std::vector<std::byte> written;
};

/// Receives from rank 1 through a window of scratch, and from rank 2 in place, and passes that on.
std::shared_ptr<const prepared> make_plan() {
  const call what{collective::broadcast, 2 * half, 1, 1};
  const byte_range scratch{byte_range::first_scratch, 0, half};
  const byte_range second{byte_range::output, half, half};
  const rank_schedule steps{{{action::receive, 1, {}, {scratch}, 16},
                             {action::copy, -1, {scratch}, {{byte_range::output, 0, half}}, 16},
                             {action::receive, 2, {}, {second}, 16},
                             {action::send, 1, {second}, {}, 16}},
                            {half}};
  return std::make_shared<prepared>(
      prepared{what, 1, "fuzz", 16, compile(steps, what, {0, ranks, false, one_segment_windows})});
}

class victim {
 public:
  victim() {
    engine_.add_group(world_);
    for (const int peer : {1, 2}) pipes_.events->writable(peer);
    start();
  }

  void take(std::uint8_t choice, std::vector<std::byte> bytes) {
    const int peer = 1 + choice % 2;
    const int what = choice / 2 % 8;
    if (what == 0 && bytes.size() >= sizeof(frame_header)) seal(bytes);
    if (what <= 2 && !bytes.empty()) pipes_.events->received(peer, bytes);
    if (what == 3)
      pipes_.events->notified({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    if (what == 4 && outputs_.size() < 8) start();
    if (what == 5) now_ += 300ms;
    if (what == 6 && !std::exchange(shrinks_, true))
      engine_.agreements().begin(world_, 0, {}, losses());
    if (what == 7 && bytes.empty() && last_receive_) engine_.withdraw(*last_receive_);
    if (what == 7 && !bytes.empty() && outputs_.size() < 8)
      receive(peer, std::to_integer<unsigned>(bytes.front()));
    if (what != 2) advance();
  }

  void let_time_pass() {
    for (int turn = 0; turn < 100 && (running_ > 0 || !engine_.agreements().idle()); ++turn) {
      now_ += 200ms;
      advance();
    }
    fuzz::require(running_ == 0 && engine_.agreements().idle(),
                  "every call ends once its peers are silent");
  }

 private:
  void start() {
    static const std::shared_ptr<const prepared> plan = make_plan();
    start({.plan = plan});
  }

  /// The bits of `how` make it a probe, and leave the rank and the key open.
  void receive(int peer, unsigned how) {
    last_receive_ = &start(
        {.wanted = {(how & 1U) != 0 ? matching::peek : matching::up_to,
                    (how & 2U) != 0 ? any_rank : peer, (how & 4U) != 0 ? any_key : 0, 2 * half}});
  }

  operation& start(ready_call call) {
    auto& output = outputs_.emplace_back(std::make_unique<std::vector<std::byte>>(2 * half));
    call.data = {nullptr, output->data()};
    engine_.set_time(now_);
    operation& op = engine_.reserve(call, world_);
    engine_.start(op, output.get(), instant::max());
    ++running_;
    return op;
  }

  void seal(std::vector<std::byte>& bytes) const {
    frame_header header;
    std::memcpy(&header, bytes.data(), sizeof header);
    if (const ledger::entry* known = world_.calls.find(header.id(), 1))
      header.value = known->record.signature + half;
    std::memcpy(bytes.data(), &header, sizeof header);
  }

  void advance() {
    const auto ended = [&](const operation& op) {
      std::vector<std::byte>().swap(*static_cast<std::vector<std::byte>*>(op.owner));
      if (&op == last_receive_) last_receive_ = nullptr;
      --running_;
    };
    for (int round = 0; engine_.advance(now_, true, ended); ++round)
      fuzz::require(round < 10'000, "work ends");
  }

  static const network& job() {
    static const network net = assumed_network({{"a"}, {"b"}, {"c"}});
    return net;
  }

  open_pipes pipes_;
  group world_{.members = {0, 1, 2}};
  engine engine_{0, job(), {.timeout = 2s, .allowance_pool = 0}, pipes_};
  std::vector<std::unique_ptr<std::vector<std::byte>>> outputs_;
  instant now_ = instant{} + 1h;
  operation* last_receive_ = nullptr;  // while it runs
  int running_ = 0;
  bool shrinks_ = false;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  victim rank;
  for (std::span rest(data, size); rest.size() >= 2;) {
    const auto chunk =
        std::as_bytes(rest.subspan(2, std::min<std::size_t>(rest[1], rest.size() - 2)));
    rank.take(rest[0], {chunk.begin(), chunk.end()});
    rest = rest.subspan(2 + chunk.size());
  }
  rank.let_time_pass();
  return 0;
}
