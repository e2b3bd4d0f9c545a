// `auto` among fabrics that are made up: some carry data, and some only open.
#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/mux/fabric_trials.hpp>

#include <doctest/doctest.h>

#include <barrier>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace trials_test {

using coppice::detail::fabric_choice;
using coppice::detail::fabric_trials;
using coppice::detail::transport_kind;

enum class fate { works, missing, silent, lost, damages };

/// What is on its way, by receiver and then sender.
struct post_office {
  std::mutex mutex;
  std::map<int, std::map<int, std::vector<std::byte>>> boxes;
};

class made_up final : public coppice::transport {
 public:
  made_up(post_office& post, fate kind) : post_(post), fate_(kind) {}

  std::string address() override { return "here"; }
  std::string describe() override { return "a mock"; }
  int descriptor() override { return -1; }
  bool arm() override { return true; }
  coppice::duration longest_sleep() override { return {}; }
  void open(int peer) override { opening_.push_back(peer); }

  void start(int rank, std::span<const std::string> /*addresses*/,
             coppice::transport_events& events) override {
    rank_ = rank;
    events_ = &events;
  }

  bool write(int peer, std::span<const std::span<const std::byte>> pieces) override {
    const std::scoped_lock held(post_.mutex);
    std::vector<std::byte>& box = post_.boxes[peer][rank_];
    for (const auto piece : pieces) box.insert(box.end(), piece.begin(), piece.end());
    if (fate_ == fate::damages) box.back() ^= std::byte{1};
    return true;
  }

  bool poll() override {
    if (fate_ == fate::silent) return false;
    for (const int peer : std::exchange(opening_, {}))
      fate_ == fate::lost ? events_->lost(peer, "was lost") : events_->writable(peer);
    const std::scoped_lock held(post_.mutex);
    for (const auto& [peer, bytes] : std::exchange(post_.boxes[rank_], {}))
      events_->received(peer, bytes);
    return false;
  }

  void close() override {
    const std::scoped_lock held(post_.mutex);
    post_.boxes.erase(rank_);
  }

 private:
  post_office& post_;
  fate fate_;
  int rank_ = -1;
  coppice::transport_events* events_ = nullptr;
  std::vector<int> opening_;
};

/// Ranks 0 and 1 share a host, and rank 4 is alone in its site.
struct job {
  std::vector<coppice::location> ranks{{"h0", "m0", "a"},
                                       {"h0", "m0", "a"},
                                       {"h1", "m1", "a"},
                                       {"h2", "m2", "a"},
                                       {"h3", "m3", "b"}};
  std::vector<coppice::detail::capabilities> offers{ranks.size(), {.has_rdma = true}};
  coppice::duration patience = std::chrono::minutes(1);

  std::vector<fabric_trials::verdict> run(
      const std::function<fate(int, const fabric_choice&)>& fate_of) {
    const coppice::network net = coppice::detail::assumed_network(ranks);
    post_office post;
    std::barrier<> all_here(net.size());
    std::vector<std::string> said(ranks.size());
    std::vector<fabric_trials::verdict> verdicts(ranks.size());
    const auto live = [&](int rank) {
      const auto open = [&](const fabric_choice& choice) {
        if (fate_of(rank, choice) == fate::missing)
          coppice::detail::fail(coppice::errc::unsupported, {"it is missing"});
        return std::make_unique<made_up>(post, fate_of(rank, choice));
      };
      const auto share = [&](std::string mine) {
        said[rank] = std::move(mine);
        all_here.arrive_and_wait();
        std::string all;
        for (const std::string& each : said) all += each;
        all_here.arrive_and_wait();
        return all;
      };
      verdicts[rank] = fabric_trials(rank, net, ranks, offers).run({open, share, patience});
    };
    std::vector<std::thread> threads;
    threads.reserve(ranks.size());
    for (int rank = 0; rank < net.size(); ++rank) threads.emplace_back(live, rank);
    for (std::thread& each : threads) each.join();
    CHECK_FALSE(verdicts.back().choice);
    verdicts.pop_back();
    return verdicts;
  }
};

TEST_CASE_FIXTURE(job, "auto takes a tested provider that carries data") {
  for (const auto& each : run([](int, const fabric_choice&) { return fate::works; })) {
    CHECK(each.choice == fabric_choice{transport_kind::ofi, true, false});
    CHECK(each.failures.empty());
  }
}

TEST_CASE_FIXTURE(job, "a fabric that fails at one rank is passed over by the whole site") {
  for (const auto& each : run([](int rank, const fabric_choice& choice) {
         return rank == 3 && choice.kind == transport_kind::ofi ? fate::damages : fate::works;
       })) {
    CHECK(each.choice == fabric_choice{transport_kind::ucx, true, false});
    CHECK(each.failures == "at rank 0 (host h0), over a mock, rank 3 sent bytes that were damaged");
  }
}

TEST_CASE_FIXTURE(job, "fabrics that only open end at TCP, with the cause") {
  patience = std::chrono::milliseconds(20);
  for (const auto& each : run([](int, const fabric_choice& choice) {
         return choice.tested ? fate::silent : fate::missing;
       })) {
    CHECK_FALSE(each.choice);
    CHECK(each.failures ==
          "at rank 0 (host h0), over a mock, rank 3 could not be reached in 20 ms; at rank 0 (host "
          "h0), it is missing");
  }
}

TEST_CASE_FIXTURE(job, "an untested provider comes last") {
  for (const auto& each : run([](int, const fabric_choice& choice) {
         return choice.tested ? fate::missing : fate::works;
       })) {
    CHECK(each.choice == fabric_choice{transport_kind::ofi, false, false});
  }
}

TEST_CASE_FIXTURE(job, "a rank that cannot open a fabric keeps no others from it") {
  const auto verdicts =
      run([](int rank, const fabric_choice&) { return rank == 0 ? fate::missing : fate::works; });
  CHECK(verdicts[1].choice == fabric_choice{transport_kind::ofi, true, false});
}

TEST_CASE_FIXTURE(job, "the nearest NICs are used only if they reach each other") {
  offers[2].several_nics = true;
  for (const transport_kind wish : {transport_kind::automatic, transport_kind::ofi}) {
    for (const int rank : {0, 1, 2, 3}) offers[rank].wish = wish;
    for (const fate near : {fate::works, fate::lost}) {
      for (const auto& each : run([&](int, const fabric_choice& choice) {
             return choice.nearest ? near : fate::works;
           })) {
        CHECK(each.choice == fabric_choice{transport_kind::ofi, true, near == fate::works});
      }
    }
  }
}

}  // namespace trials_test
