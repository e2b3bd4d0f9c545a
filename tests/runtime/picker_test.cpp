// What the ranks of a replication choose to fetch, on links with rates and in simulated time.
#include <coppice/detail/swarm/picker.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

namespace picker_test {

using namespace std::chrono_literals;
using coppice::duration;
using coppice::detail::swarm::chunk_id;
using coppice::detail::swarm::decision;
using coppice::detail::swarm::picker;
using coppice::detail::swarm::picker_settings;

picker_settings settings_at(int me, chunk_id chunks, const std::vector<int>& site_of) {
  picker_settings made{chunks, me, site_of, {}, 256, 1s};
  made.sites.assign(*std::max_element(site_of.begin(), site_of.end()) + 1, {40ms, 100ms});
  made.sites[site_of[me]] = {1ms, 1ms};
  return made;
}

std::vector<decision> requests_of(picker& choice) {
  std::vector<decision> all = choice.decide();
  std::erase_if(all, [](const decision& each) { return each.what != decision::verb::request; });
  return all;
}

/// A picker for each rank. The ranks of two sites share one link each way, which serves in order.
class swarm_model {
 public:
  /// `rates` are in chunks a second, from row to column. With a `window`, ranks fetch on demand, so
  /// many ahead of the first that they lack.
  swarm_model(chunk_id chunks, std::vector<int> site_of, std::vector<std::vector<int>> rates,
              chunk_id window = 0)
      : site_of_(std::move(site_of)),
        rates_(std::move(rates)),
        ranks_(site_of_.size()),
        window_(window) {
    for (int rank = 0; rank < size(); ++rank) {
      picker_settings settings = settings_at(rank, chunks, site_of_);
      settings.on_demand = window > 0;
      pickers_.emplace_back(settings);
    }
  }

  duration news_delay{0};  // between sites, where news waits behind chunks

  duration loss_delay{0};  // between sites, for chunks that wait for a lost packet

  struct member {
    duration freezes = coppice::forever;
    duration each_write{0};
    duration free_at{0};
    std::uint32_t claims = 0;
    chunk_id front = 0;
    chunk_id wanted = 0;
  };

  member& operator[](int rank) { return ranks_[rank]; }
  const picker& view_of(int rank) const { return pickers_[rank]; }
  const std::set<std::pair<int, int>>& far_pairs() const { return far_pairs_; }
  int entered(int site) { return entered_[site]; }

  void give(int rank, chunk_id first, chunk_id end) {
    for (picker& each : pickers_) {
      for (chunk_id chunk = first; chunk < end; ++chunk) each.gain(rank, chunk);
    }
  }

  /// Returns when these ranks were all complete, in seconds.
  double run(const std::vector<int>& awaited) {
    for (int rank = 0; rank < size(); ++rank) {
      pickers_[rank].introduce(rank);
      tell(rank, [rank](picker& to) { to.introduce(rank); });
    }
    const auto is_complete = [&](int rank) { return pickers_[rank].mine().full(); };
    for (; now_ < 100s && !std::all_of(awaited.begin(), awaited.end(), is_complete); now_ += 5ms) {
      for (picker& each : pickers_) each.set_time(now_);
      for (; !events_.empty() && events_.begin()->first <= now_; events_.erase(events_.begin()))
        events_.begin()->second();
      for (int rank = 0; rank < size(); ++rank) {
        if (now_ < ranks_[rank].freezes) take_turn(rank);
      }
    }
    return coppice::detail::seconds(now_);
  }

 private:
  int size() const { return static_cast<int>(site_of_.size()); }
  duration latency(int a, int b) const { return site_of_[a] == site_of_[b] ? 1ms : 20ms; }

  void tell(int from, const std::function<void(picker&)>& news) {
    for (int to = 0; to < size(); ++to) {
      if (to == from) continue;
      const duration delay = site_of_[from] == site_of_[to] ? 0s : news_delay;
      events_.emplace(now_ + latency(from, to) + delay, [=, this] {
        pickers_[to].hear(from);
        news(pickers_[to]);
      });
    }
  }

  void slide_window(picker& choice, member& one) const {
    const chunk_id chunks = choice.mine().size();
    while (one.front < chunks && choice.mine().contains(one.front)) ++one.front;
    while (one.wanted < std::min(chunks, one.front + window_)) choice.want(one.wanted++);
  }

  void take_turn(int rank) {
    if (now_ % 250ms == 0ms) tell(rank, [](picker& /*to*/) {});
    if (window_ > 0) slide_window(pickers_[rank], ranks_[rank]);
    for (const decision& next : pickers_[rank].decide()) {
      if (next.what == decision::verb::seek || next.what == decision::verb::seek_near) {
        const bool near = next.what == decision::verb::seek_near;
        tell(rank, [=](picker& to) {
          if (!near || to.is_near(rank)) to.seek(rank, next.chunk, near);
        });
        continue;
      }
      if (next.what == decision::verb::request) {
        events_.emplace(now_ + latency(rank, next.source),
                        [=, this] { serve(next.source, rank, next.chunk); });
        continue;
      }
      const bool claims = next.what == decision::verb::claim;
      const std::uint32_t count = ranks_[rank].claims += claims ? 1 : 0;
      for (int to = 0; to < size(); ++to) {
        if (to == rank || site_of_[to] != site_of_[rank]) continue;
        events_.emplace(now_ + 1ms, [=, this] {
          claims ? pickers_[to].claim(rank, next.chunk) : pickers_[to].release(rank, next.chunk);
          if (now_ >= ranks_[to].freezes) return;
          events_.emplace(now_ + 1ms + ranks_[to].each_write,
                          [=, this] { pickers_[rank].confirm(to, count); });
        });
      }
    }
  }

  void serve(int from, int to, chunk_id chunk) {
    if (now_ >= ranks_[from].freezes) return;
    duration& link = links_free_at_[{site_of_[from], site_of_[to]}];
    link = std::max(link, now_) + duration(1s) / rates_[site_of_[from]][site_of_[to]];
    const bool is_far = site_of_[from] != site_of_[to];
    if (is_far) far_pairs_.emplace(from, to);
    if (is_far) ++entered_[site_of_[to]];
    events_.emplace(link + latency(from, to) + (is_far ? loss_delay : 0s), [=, this] {
      duration& disk = ranks_[to].free_at;
      disk = std::max(disk, now_) + ranks_[to].each_write;
      events_.emplace(disk, [=, this] { store(from, to, chunk); });
    });
  }

  void store(int from, int to, chunk_id chunk) {
    if (now_ >= ranks_[to].freezes) return;
    pickers_[to].gain(to, chunk);
    pickers_[to].deliver(from);
    tell(to, [=](picker& other) { other.gain(to, chunk); });
  }

  std::vector<int> site_of_;
  std::vector<std::vector<int>> rates_;
  std::vector<member> ranks_;
  chunk_id window_;
  std::deque<picker> pickers_;
  std::multimap<duration, std::function<void()>> events_;
  std::map<std::pair<int, int>, duration> links_free_at_;
  std::map<int, int> entered_;
  std::set<std::pair<int, int>> far_pairs_;  // that have carried a chunk, from and to
  duration now_{0};
};

constexpr int local = 5000;

TEST_CASE("picker: sources add up, each by its rate") {
  swarm_model job(1000, {0, 1, 2, 3},
                  {{local, 1, 1, 300}, {1, local, 1, 180}, {1, 1, local, 20}, {1, 1, 1, local}});
  for (const int source : {0, 1, 2}) job.give(source, 0, 1000);
  CHECK(job.run({3}) < 1.2 * 1000 / (300 + 180 + 20));
  CHECK(job.entered(3) == 1000);
}

TEST_CASE("picker: a route fills though lost packets make each answer take six round trips") {
  swarm_model job(2000, {0, 1}, {{local, 100}, {100, local}});
  job.loss_delay = 200ms;
  job.give(0, 0, 2000);
  CHECK(job.run({1}) < 1.15 * 2000 / 100);
}

TEST_CASE("picker: sites relay for each other, so that a broadcast nears the bound") {
  // The source's links are the least cut, at 300 a second. Its link to site 3 alone would take 50
  // s.
  swarm_model job(1000, {0, 1, 1, 2, 2, 3, 3},
                  {{local, 180, 100, 20},
                   {200, local, 200, 200},
                   {200, 200, local, 200},
                   {200, 200, 200, local}});
  job.give(0, 0, 1000);
  CHECK(job.run({1, 2, 3, 4, 5, 6}) < 1.25 * 1000 / 300);
  for (const int site : {1, 2, 3}) CHECK(job.entered(site) == 1000);
}

TEST_CASE("picker: on demand too a source sends each chunk about once, though news is slow") {
  const auto time_with = [](const std::vector<int>& from_source) {
    swarm_model job(1000, {0, 0, 1, 1, 2, 2, 3, 3},
                    {from_source, {1, local, 50, 50}, {1, 50, local, 50}, {1, 50, 50, local}}, 192);
    job.news_delay = 100ms;
    job.give(0, 0, 1000);
    return job.run({1, 2, 3, 4, 5, 6, 7});
  };
  CHECK(time_with({local, 25, 25, 25}) < 1.15 * 1000 / 75);
  CHECK(time_with({local, 45, 25, 5}) < 1.3 * 1000 / 75);
}

TEST_CASE("picker: the ranks of two sites pair off, and differently for each direction") {
  swarm_model job(400, {0, 0, 1, 1}, {{local, 100}, {100, local}});
  for (const int rank : {0, 1}) job.give(rank, 0, 200);
  for (const int rank : {2, 3}) job.give(rank, 200, 400);
  CHECK(job.run({0, 1, 2, 3}) < 1.15 * 200 / 100);
  CHECK(job.far_pairs() == std::set<std::pair<int, int>>{{2, 0}, {3, 1}, {1, 2}, {0, 3}});
}

TEST_CASE("picker: a rank whose partner has nothing asks the rest of that site") {
  picker choice(settings_at(0, 1, {0, 0, 1, 1}));
  for (const int rank : {0, 1, 2, 3}) choice.introduce(rank);
  choice.gain(3, 0);
  CHECK(choice.decide().empty());
  choice.set_time(600ms);
  CHECK(!choice.decide().empty());
}

TEST_CASE("picker: the last chunks are not left to a slow route") {
  swarm_model job(400, {0, 1, 2}, {{local, 1, 200}, {1, local, 5}, {1, 1, local}});
  job.loss_delay = 100ms;
  for (const int source : {0, 1}) job.give(source, 0, 400);
  CHECK(job.run({2}) < 3);
}

TEST_CASE("picker: a rank that is frozen or slow delays only itself") {
  const auto time_with = [](const swarm_model::member& odd) {
    swarm_model job(1000, {0, 1, 1, 1, 2, 2, 2},
                    {{local, 100, 100}, {100, local, 100}, {100, 100, local}});
    job.give(0, 0, 1000);
    job[2] = odd;
    const double time = job.run({1, 3, 4, 5, 6});
    CHECK(job.view_of(4).lags(2) == (odd.each_write > 0s || odd.freezes < coppice::forever));
    CHECK(!job.view_of(4).lags(1));
    CHECK(job.entered(1) < 1050);
    return time;
  };
  const double usual = time_with({});
  CHECK(time_with({.freezes = 2s}) < 1.1 * usual);
  CHECK(time_with({.each_write = 50ms}) < 1.1 * usual);
}

TEST_CASE("picker: few ranks of a large site fetch for it, unless they bring nothing") {
  std::vector<int> site_of(25, 1);
  site_of[0] = 0;
  const auto fetches = [&](int me, duration after, int lost = 24) {
    picker choice(settings_at(me, 1, site_of));
    choice.set_time(after);
    for (int rank = 0; rank < 25; ++rank) {
      choice.hear(rank);
      choice.introduce(rank);
    }
    choice.gain(0, 0);
    choice.lose(lost);
    return !choice.decide().empty();
  };
  CHECK(fetches(8, 0s));
  CHECK(!fetches(9, 0s));
  CHECK(fetches(9, 0s, 3));
  CHECK(fetches(9, 11s));
}

TEST_CASE("picker: what is asked of a source is bounded, however much it delivers") {
  picker_settings settings = settings_at(1, 1'000'000, {0, 1});
  settings.most_requests = 20;
  picker choice(settings);
  for (chunk_id chunk = 0; chunk < settings.chunks; ++chunk) choice.gain(0, chunk);
  std::vector<decision> asked = requests_of(choice);
  CHECK(asked.size() == 1);
  for (int round = 0; round < 10; ++round) {
    for (const decision& each : asked) {
      choice.gain(1, each.chunk);
      choice.deliver(0);
    }
    asked = requests_of(choice);
  }
  CHECK(asked.size() == 20);
}

TEST_CASE("picker: a long queue of requests is topped up an eighth at a time") {
  picker_settings settings = settings_at(1, 10'000, {0, 1});
  settings.most_requests = 64;
  picker choice(settings);
  for (chunk_id chunk = 0; chunk < settings.chunks; ++chunk) choice.gain(0, chunk);
  std::deque<chunk_id> asked;
  std::vector<std::size_t> batches;
  for (int turn = 0; turn < 200; ++turn) {
    const std::vector<decision> more = requests_of(choice);
    for (const decision& each : more) asked.push_back(each.chunk);
    if (turn >= 120 && !more.empty()) batches.push_back(more.size());
    choice.gain(1, asked.front());
    choice.deliver(0);
    asked.pop_front();
  }
  CHECK(batches == std::vector<std::size_t>(10, 8));
}

TEST_CASE("picker: of two neighbours that claim one chunk at once, one fetches it") {
  for (chunk_id chunk = 0; chunk < 20; ++chunk) {
    const std::vector<int> site_of{0, 1, 1, 1};
    std::deque<picker> rivals;
    for (const int rank : {1, 2}) rivals.emplace_back(settings_at(rank, 20, site_of));
    std::vector<decision> all;
    const auto decide = [&](picker& one) {
      for (const decision& each : one.decide()) all.push_back(each);
    };
    for (picker& one : rivals) {
      for (const int rank : {0, 1, 2, 3}) one.introduce(rank);
      one.gain(0, chunk);
      decide(one);
    }
    rivals[0].claim(2, chunk);
    rivals[1].claim(1, chunk);
    for (picker& one : rivals) {
      for (const int rank : {1, 2, 3}) one.confirm(rank, 1);
      decide(one);
    }
    const auto is_request = [](const decision& d) { return d.what == decision::verb::request; };
    CHECK(std::count_if(all.begin(), all.end(), is_request) == 1);
  }
}

TEST_CASE("picker: a claim that comes after its rank has failed keeps nobody from the chunk") {
  picker choice(settings_at(1, 1, {0, 1, 1}));
  for (const int rank : {0, 2}) choice.introduce(rank);
  choice.gain(0, 0);
  choice.retire(2);
  choice.claim(2, 0);
  CHECK(requests_of(choice).size() == 1);
}

TEST_CASE("picker: what a rank needs to introduce itself does not wait for its neighbours") {
  for (const bool is_introduced : {false, true}) {
    picker_settings settings = settings_at(1, 1, {0, 1, 1});
    settings.on_demand = true;
    picker choice(settings);
    if (is_introduced) choice.introduce(1);
    choice.gain(0, 0);
    choice.want(0);
    CHECK(choice.decide().empty() == is_introduced);
  }
}

}  // namespace picker_test
