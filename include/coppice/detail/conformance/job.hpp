// The ranks of one trial, which take turns on one thread. So a trial decides who polls, and when.
#pragma once

#include <coppice/detail/conformance/rank.hpp>

#include <chrono>
#include <functional>
#include <thread>

namespace coppice::detail::conformance {

struct subject {
  std::function<std::unique_ptr<transport>(int size)> make;
  std::function<bool(int descriptor)> is_readable;
  duration patience{};
};

class job {
 public:
  using ranks = std::vector<int>;
  using clock = std::chrono::steady_clock;

  job(const subject& tested, int size) : tested_(tested), states_(size) {
    for (int number = 0; number < size; ++number) {
      auto made = tested.make(size);
      if (!made) fail(errc::invalid_argument, {"check_transport was given no transport"});
      addresses_.push_back(made->address());
      ranks_.push_back(std::make_unique<rank>(std::move(made), number, size, bytes_));
      everyone.push_back(number);
      expect(addresses_.back().size() <= 4096, {"its address is longer than 4 KiB"});
    }
  }

  ranks everyone;
  const char* law = "an address is short";  // what is being tried
  bool sleeps = false;  // a rank that is armed polls only when it would have woken

  rank& operator[](int number) { return *ranks_[number]; }

  void expect(bool holds, std::initializer_list<text_piece> otherwise) const {
    if (holds) return;
    fail(errc::invalid_argument, {"the transport breaks the law '", law, "': ", concat(otherwise)});
  }

  /// `unknown` is a rank whose address is left out.
  void start(int number, int unknown = -1) {
    std::vector<std::string> lent = addresses_;
    if (unknown >= 0) lent[unknown].clear();
    ranks_[number]->tested().start(number, lent, *ranks_[number]);
    for (std::string& each : lent) each.assign(each.size(), '?');
    states_[number].descriptor = ranks_[number]->tested().descriptor();
  }

  void open(int from, int to) {
    call(from, [&](rank& it) { it.tested().open(to); });
  }

  void write(int from, int to, const std::vector<std::size_t>& sizes) {
    call(from, [&](rank& it) { it.write(to, sizes); });
  }

  void close(int number) {
    for (const auto& other : ranks_) other->to(number).dead = true;
    call(number, [](rank& it) { it.close(); });
  }

  bool is_open(int a, int b) const { return ranks_[a]->to(b).open && ranks_[b]->to(a).open; }
  bool is_writing(int from, int to) const { return ranks_[from]->to(to).writing; }

  /// Whether every finished write has arrived.
  bool has_arrived(int from, int to) const {
    const std::uint64_t arrived = ranks_[to]->to(from).arrived;
    expect(arrived <= ranks_[from]->to(to).written, {"more arrived than was written"});
    return arrived >= ranks_[from]->to(to).finished;
  }

  bool is_asleep(int number) const { return states_[number].asleep; }

  /// One turn of one rank. Says whether it did anything.
  bool step(int number) {
    state& now = states_[number];
    if (now.asleep && sleeps && clock::now() < now.wakes &&
        (now.descriptor < 0 || !tested_.is_readable(now.descriptor))) {
      return false;
    }
    bool moved = false;
    call(number, [&](rank& it) { moved = it.poll(); });
    transport& polled = ranks_[number]->tested();
    if (ranks_[number]->closed()) return moved;
    expect(polled.descriptor() == now.descriptor, {"its descriptor changed"});
    if (sleeps && !moved && polled.arm()) {
      now.asleep = true;
      now.wakes = clock::now() + std::min(polled.longest_sleep(), forever);
    }
    return moved;
  }

  /// Polls only these ranks until `done`, which is asked after each one's turn.
  void run(const ranks& who, const std::function<bool()>& done,
           std::initializer_list<text_piece> otherwise) {
    expect(run_for(tested_.patience, who, done), otherwise);
  }

  /// Lets these ranks do what they can without the others.
  void settle(const ranks& who) {
    int turns = 0;
    run_for(tested_.patience, who, [&] { return ++turns > 300; });
    run_for(std::chrono::milliseconds(3), who, [] { return false; });
  }

  void connect(int a, int b) {
    open(a, b);
    run({a, b}, [&] { return is_open(a, b); }, {"the pipe from ", a, " to ", b, " never opened"});
  }

  void drain(int from, int to) {
    run({from, to}, [&] { return !is_writing(from, to) && has_arrived(from, to); },
        {"a write from ", from, " to ", to, " never finished and arrived"});
  }

 private:
  struct state {
    int descriptor = -1;
    bool asleep = false;
    clock::time_point wakes;
  };

  void call(int number, const std::function<void(rank&)>& action) {
    states_[number].asleep = false;
    const clock::time_point began = clock::now();
    action(*ranks_[number]);
    expect(clock::now() - began < tested_.patience, {"a call of rank ", number, " blocked"});
    for (const auto& each : ranks_) expect(each->offence().empty(), {each->offence()});
  }

  /// The time starts again with each event.
  bool run_for(duration time, const ranks& who, const std::function<bool()>& done) {
    clock::time_point deadline = clock::now() + time;
    for (int idle = 0; !done();) {
      const bool last_round = clock::now() > deadline;
      bool heard = false;
      for (const int number : who) {
        const std::uint64_t before = ranks_[number]->events();
        idle = step(number) ? 0 : idle + 1;
        heard = heard || ranks_[number]->events() != before;
        if (done()) return true;
      }
      if (heard) deadline = clock::now() + time;
      if (last_round && !heard) return false;
      if (idle > 200) std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return true;
  }

  const subject& tested_;
  pattern bytes_;
  std::vector<std::string> addresses_;
  std::vector<std::unique_ptr<rank>> ranks_;
  std::vector<state> states_;
};

}  // namespace coppice::detail::conformance
