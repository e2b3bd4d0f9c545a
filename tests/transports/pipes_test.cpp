// The protocol over a fabric that takes every liberty which libfabric or UCX may.
#include <coppice/detail/fabric/devices.hpp>
#include <coppice/detail/fabric/ofi_provider.hpp>
#include <coppice/detail/fabric/transport.hpp>
#include <coppice/runtime/conformance.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <vector>

namespace pipes_test {

using coppice::detail::fabric;
using coppice::detail::fabric_transfer;

class awkward_fabric;

struct world {
  fabric::traits limits;
  bool peers_read_after_close = false;
  int rails = 1;
  std::size_t pinnable = ~std::size_t{0};  // at a time
  std::vector<awkward_fabric*> members;
  std::uint32_t state = 1;
  std::size_t short_receives = 0;
  std::size_t longest_message = 0;
  std::size_t longest_unexpected = 0;
  std::size_t most_unexpected = 0;
  std::size_t most_transfers = 0;
  std::size_t most_in_flight = 0;
  std::size_t outside_pinned_memory = 0;
  std::size_t on_further_rails = 0;
  int pins = 0;

  bool one_in(std::uint32_t chances) {
    state = state * 1664525U + 1013904223U;
    return (state >> 16U) % chances == 0;
  }
};

/// It refuses calls at random, matches in order, and finishes what has matched in any order. A
/// message of more than a note is read from its sender's memory only then.
class awkward_fabric final : public fabric {
 public:
  explicit awkward_fabric(world& all) : world_(all), id_(all.members.size()) {
    limits_ = all.limits;
    all.members.push_back(this);
  }

  ~awkward_fabric() override { close(); }

  std::string address() override { return std::to_string(id_); }
  std::string describe() override { return "awkward"; }
  int descriptor() override { return -1; }
  bool arm() override { return true; }

  void connect(std::string_view address, fabric_transfer& alarm) override {
    peers_[alarm.peer] = std::stoul(std::string(address));
  }

  bool pin(fabric_transfer& memory) override {
    if (memory.size > world_.pinnable) return false;
    memory.region = this;
    ++world_.pins;
    return true;
  }

  void unpin(fabric_transfer& memory) override {
    if (std::exchange(memory.region, nullptr) != nullptr) --world_.pins;
  }

  outcome send(std::uint64_t tag, fabric_transfer& message) override {
    check_pinned(message);
    if (id_ % world_.rails != 0) ++world_.on_further_rails;
    if (world_.one_in(4)) return outcome::try_again;
    awkward_fabric* const to = world_.members[peers_.at(message.peer)];
    if (!to) return finish(message, "it has gone");
    world_.longest_message = std::max(world_.longest_message, message.size);
    letter sent{tag, id_, &message, {message.data, message.size}, {}, nullptr};
    if (message.size <= longest_eager) sent.copy.assign(sent.bytes.begin(), sent.bytes.end());
    const bool injected = message.size <= 64;
    if (injected) sent.sending = nullptr;
    if (limits_.sends_in_turn && sent.copy.empty()) in_turn_.emplace_back(&message, false);
    to->unexpected_.push_back(std::move(sent));
    to->match();
    return injected ? outcome::done : outcome::pending;
  }

  outcome receive(std::uint64_t tag, fabric_transfer& message) override {
    check_pinned(message);
    if (world_.one_in(4)) return outcome::try_again;
    posted_.emplace_back(tag, &message);
    match();
    return outcome::pending;
  }

  void cancel(fabric_transfer& message) override {
    if (std::erase_if(posted_, [&](const auto& post) { return post.second == &message; }) == 0)
      return;
    finish(message, "cancelled");
    cancelled_ = true;
  }

  bool progress() override {
    return std::erase_if(matched_, [&](const letter& each) {
             return world_.one_in(2) && complete(each);
           }) > 0;
  }

  void close() override {
    world_.members[id_] = nullptr;
    for (fabric_transfer& each : transfers_) unpin(each);
    world_.most_transfers = std::max(world_.most_transfers, transfers_.size());
  }

 private:
  struct letter {
    std::uint64_t tag;
    std::size_t from;
    fabric_transfer* sending;
    std::span<const std::byte> bytes;
    std::vector<std::byte> copy;
    fabric_transfer* receiving;
  };

  void check_pinned(const fabric_transfer& message) {
    if (message.buffer.size() > 0) return;
    const fabric_transfer& memory = *message.within;
    if (memory.region != this || message.data < memory.data ||
        message.data + message.size > memory.data + memory.size) {
      ++world_.outside_pinned_memory;
    }
  }

  void match() {
    for (auto each = unexpected_.begin(); each != unexpected_.end();) {
      const auto found = std::find_if(posted_.begin(), posted_.end(),
                                      [&](const auto& post) { return post.first == each->tag; });
      if (found == posted_.end()) {
        if (!cancelled_)
          world_.longest_unexpected = std::max(world_.longest_unexpected, each->bytes.size());
        ++each;
        continue;
      }
      each->receiving = found->second;
      posted_.erase(found);
      matched_.push_back(std::move(*each));
      each = unexpected_.erase(each);
    }
    const auto is_long = [](const letter& each) { return each.copy.empty(); };
    world_.most_in_flight =
        std::max<std::size_t>(world_.most_in_flight, std::ranges::count_if(matched_, is_long));
    world_.most_unexpected = std::max(world_.most_unexpected, unexpected_.size());
  }

  bool complete(const letter& each) {
    check_pinned(*each.receiving);
    awkward_fabric* const from = world_.members[each.from];
    if (from && each.sending) from->check_pinned(*each.sending);
    fabric_transfer& into = *each.receiving;
    const bool readable = from != nullptr || world_.peers_read_after_close || !each.copy.empty();
    if (each.bytes.size() > into.size) ++world_.short_receives;
    into.size = std::min(into.size, each.bytes.size());
    if (readable) {
      std::memcpy(into.data, each.copy.empty() ? each.bytes.data() : each.copy.data(), into.size);
    }
    finish(into, readable ? nullptr : "it has gone");
    if (from && each.sending) from->finish_send(*each.sending);
    return true;
  }

  void finish_send(fabric_transfer& message) {
    const auto found = std::ranges::find(in_turn_, std::pair(&message, false));
    if (found == in_turn_.end()) return void(finish(message, nullptr));
    found->second = true;
    for (; !in_turn_.empty() && in_turn_.front().second; in_turn_.pop_front())
      finish(*in_turn_.front().first, nullptr);
  }

  world& world_;
  std::size_t id_;
  std::map<int, std::size_t> peers_;
  std::deque<std::pair<std::uint64_t, fabric_transfer*>> posted_;
  std::deque<std::pair<fabric_transfer*, bool>> in_turn_;  // and whether each has been read
  std::deque<letter> unexpected_;
  std::vector<letter> matched_;
  bool cancelled_ = false;  // a message may have come before its receive was posted again
};

std::unique_ptr<coppice::transport> transport_in(world& all) {
  auto made =
      std::make_unique<coppice::detail::fabric_transport>(std::make_unique<awkward_fabric>(all));
  for (int rail = 1; rail < all.rails; ++rail)
    made->add_rail(std::make_unique<awkward_fabric>(all));
  return made;
}

void check(world& all) {
  coppice::check_transport([&](int) { return transport_in(all); }, [](int) { return false; },
                           {.largest = 700000});
  CHECK(all.outside_pinned_memory == 0);
}

TEST_CASE("pipes conform over a fabric that refuses and reorders") {
  for (std::uint32_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    world all;
    all.state = seed;
    all.limits.outlives_close = all.peers_read_after_close = seed % 2 == 0;
    if (seed % 3 == 1) all.limits.longest_message = 100000;
    if (seed % 3 == 2) all.limits.longest_message = all.limits.eager_size = 4096;
    check(all);
    CHECK(all.short_receives == 0);
    CHECK(all.longest_message == std::min<std::size_t>(all.limits.longest_message, 512 << 10));
    CHECK((all.most_in_flight > 1 || all.longest_message <= fabric::longest_eager));
    CHECK(all.longest_unexpected <= fabric::longest_eager);
    CHECK(all.most_unexpected <= 2 * 50);  // two peers' credit
    CHECK(all.most_transfers < 800);       // of many thousand messages
  }
}

TEST_CASE("pipes conform over several rails") {
  world all;
  all.rails = 3;
  check(all);
  CHECK(all.on_further_rails > 0);
  CHECK(all.longest_unexpected <= fabric::longest_eager);
}

TEST_CASE("memory that cannot be registered goes in smaller transfers, or is copied") {
  for (const std::size_t pinnable : {0, 200000}) {
    world all;
    all.pinnable = pinnable;
    check(all);
    CHECK(all.longest_message <= std::max(pinnable, fabric::longest_eager));
    CHECK((all.longest_message > fabric::longest_eager) == (pinnable > 0));
  }
}

TEST_CASE("no registration is left once memory has been given back") {
  namespace conformance = coppice::detail::conformance;
  const std::size_t size = 2000000;
  for (int turns = 0; turns < 8; ++turns) {
    CAPTURE(turns);
    world all;
    all.rails = 2;
    const conformance::subject tested{[&](int) { return transport_in(all); },
                                      [](int) { return false; }, std::chrono::seconds(30)};
    conformance::job ranks(tested, 2);
    for (const int number : {0, 1}) ranks.start(number);
    ranks.connect(0, 1);
    ranks[0].to(1).room_size = ranks[1].to(0).room_size = size;
    for (const int number : {0, 1}) ranks.write(number, 1 - number, {size});
    for (const int number : {0, 1}) ranks.drain(number, 1 - number);
    CHECK(all.pins == 0);

    // The peer dies in the middle of the next exchange.
    for (const int number : {0, 1}) ranks.write(number, 1 - number, {size});
    for (int turn = 0; turn < 2 * turns; ++turn) ranks.step(turn % 2);
    ranks.close(1);
    ranks[0].withdraw(1);
    if (!ranks[0].gets_back(1)) ranks[0].tested().forsake(1, true);
    CHECK(ranks[0].gets_back(1));
    CHECK(all.pins == 0);
  }
}

TEST_CASE("where sends finish in turn, a peer that stops in a long one holds up no other") {
  namespace conformance = coppice::detail::conformance;
  const std::size_t size = 2000000;
  for (int turns = 0; turns < 8; ++turns) {
    CAPTURE(turns);
    world all;
    all.limits.sends_in_turn = true;
    const conformance::subject tested{[&](int) { return transport_in(all); },
                                      [](int) { return false; }, std::chrono::seconds(30)};
    conformance::job ranks(tested, 3);
    for (const int number : {0, 1, 2}) ranks.start(number);
    for (const int peer : {1, 2}) ranks.connect(0, peer);
    ranks[1].to(0).room_size = ranks[2].to(0).room_size = size;
    ranks.write(0, 1, {size});
    for (int turn = 0; turn < 2 * turns; ++turn) ranks.step(turn % 2);
    ranks.write(0, 2, {size});
    ranks.run({0, 2}, [&] { return !ranks.is_writing(0, 2); }, {"the other write is held up"});
    ranks.drain(0, 2);
    CHECK(ranks[2].to(0).arrived == size);
  }
}

TEST_CASE("bulk data has no short last part") {
  world all;
  awkward_fabric wire(all);
  fabric* const rail = &wire;
  const coppice::detail::bulk_transfer bulk({&rail, 1}, fabric_transfer::role::bulk_in, 1, 0, 1);
  for (std::size_t size = 65536; size < 64U << 20U; size += 20011) {
    for (const std::size_t longest : {254U << 10U, 64U << 20U}) {
      const std::size_t part = bulk.part_size_for(size, longest);
      REQUIRE(part <= longest);
      REQUIRE((size - 1) % part + 1 >= 65536);
    }
  }
}

TEST_CASE("without a seal, what is read after its sender closed is taken for data") {
  int caught = 0;
  for (std::uint32_t seed = 0; seed < 6; ++seed) {
    world all;
    all.state = seed;
    all.peers_read_after_close = true;
    try {
      check(all);
    } catch (const coppice::error& refusal) {
      if (std::string_view(refusal.what()).find("got wrong bytes") != std::string::npos) ++caught;
    }
  }
  CHECK(caught > 0);
}

TEST_CASE("a device is chosen by name or by subnet") {
  using coppice::detail::device_choice;
  const std::string_view localhost("\x7f\0\0\1", 4);
  for (const char* text : {"lo", "127.0.0.0/8", "127.0.0.1/32", "126.0.0.0/7"}) {
    CHECK(device_choice(text).has_name("lo"));
    CHECK(device_choice(text).has_ip(localhost));
  }
  CHECK(device_choice("mlx5_1:2").has_name("mlx5_1"));
  CHECK(device_choice("efa_0").has_name("efa_0-rdm"));
  CHECK(device_choice("mlx5_1,lo,mlx5_2").names() ==
        std::vector<std::string>{"mlx5_1", "lo", "mlx5_2"});
  CHECK_FALSE(device_choice("mlx5_1").has_name("mlx5_10"));
  CHECK_THROWS_WITH(device_choice("127.0.0.2/31"),
                    "no interface of this host is in the subnet 127.0.0.2/31");
  for (const char* text : {"127.0.0.0/33", "127.0.0/8", "127.0.0.0/", "127.0.0.0/8x", "::1/-1"}) {
    CHECK_THROWS_WITH(device_choice{text}, doctest::Contains("is not a subnet"));
  }
}

TEST_CASE("a rank takes the fastest NICs, and of those the nearest") {
  namespace fs = std::filesystem;
  using names = std::vector<std::string>;
  const fs::path classes =
      fs::temp_directory_path() / ("coppice-nics-" + std::to_string(::getpid()));
  const auto add = [&](const char* name, const char* state, int rate, const char* processors) {
    const fs::path nic = classes / "infiniband" / name;
    fs::create_directories(nic / "ports/1");
    fs::create_directories(nic / "device");
    std::ofstream(nic / "ports/1/state") << state;
    std::ofstream(nic / "ports/1/rate") << rate << " Gb/sec (4X NDR)\n";
    std::ofstream(nic / "device/local_cpulist") << processors << '\n';
  };
  const auto chosen = [&](const names& among, int local_rank = 0) {
    return coppice::detail::nearest_nics(among, local_rank, classes);
  };
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) add(name, "4: ACTIVE", 400, "5000-5063");
  add("near0", "4: ACTIVE", 400, "0-1023");
  add("near1", "4: ACTIVE", 400, "5000,0-1023");
  add("slow", "4: ACTIVE", 25, "0-1023");
  add("down", "1: DOWN", 800, "0-1023");
  CHECK(chosen({"a", "near1", "slow", "near0", "down"}) == names{"near0", "near1"});
  CHECK(chosen({"b", "slow", "a"}) == names{"a", "b"});
  CHECK(chosen({"a", "b", "c", "d", "e", "f"}, 1) == names{"e", "f", "a", "b"});
  CHECK(chosen({"unlisted"}) == names{"unlisted"});
  fs::remove_all(classes);
}

#ifdef COPPICE_DETAIL_OFI
TEST_CASE("the usable bits of a tag are counted from its format") {
  using coppice::detail::ofi::highest_tag;
  CHECK(highest_tag(0xaaaaaaaaaaaaaaaa) == 0xffffffffffffffff);
  CHECK(highest_tag(0x0000aaaaaaaaaaaa) == 0x0000ffffffffffff);
  CHECK(highest_tag(0x30ff) == 0x3fff);
}
#endif

}  // namespace pipes_test
