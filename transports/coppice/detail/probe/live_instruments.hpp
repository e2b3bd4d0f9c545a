// A survey's experiments, as sends and receives of a running job.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/survey/agreement.hpp>
#include <coppice/detail/survey/instruments.hpp>
#include <coppice/detail/survey/shorthand.hpp>

#include <poll.h>

#include <algorithm>
#include <chrono>

namespace coppice::detail {

class live_instruments : public instruments, traffic_observer {
 public:
  live_instruments(backend& job, int rank, const options& how = {})
      : job_(job), rank_(rank), how_{.deadline = how.deadline, .key = own_key} {}

  live_instruments(const live_instruments&) = delete;
  live_instruments& operator=(const live_instruments&) = delete;
  ~live_instruments() override { job_.observe(nullptr); }

  /// Sums at rank 0, which hands out the result. The tree is fixed, because a plan for a network
  /// that is not yet known might connect every pair of ranks.
  void tally(numbers& values) {
    constexpr int radix = 16;
    const network& net = job_.job_network();
    const int parent = (rank_ - 1) / radix;
    const int first_child = radix * rank_ + 1;
    const int end = std::min(net.size(), first_child + radix);
    values.resize(values.size() + 2);  // for rank 0's clock, and the latency from there to here
    for (int child = first_child; child < end; ++child) add_from(child, values);
    if (rank_ == 0) {
      values[values.size() - 2] = now() - begun_;
    } else {
      send_to(parent, parent + 1, values);
      values.assign(values.size(), 0);
      add_from(parent, values);
      values.back() += net.latency(parent, rank_).count();
    }
    set_clock(duration{values[values.size() - 2]}, values.back());
    send_to(first_child, end, values);
    values.resize(values.size() - 2);
  }

  /// Both ends send each other their clocks. The least delay one way plus the least delay back is
  /// a round trip in which the clocks' offset cancels, and so does any time that an end holds on.
  numbers ping(std::span<const flow> pairs, int samples) override {
    for (int i = 0; i < std::ssize(pairs); ++i) {
      if (pairs[i].from == rank_) listen_to(pairs[i].to, i, sizeof(std::int64_t), samples);
      if (pairs[i].to == rank_) listen_to(pairs[i].from, i, sizeof(std::int64_t), samples);
    }
    numbers stamps(sources_.size() * samples + 1);
    const auto stamp = [&](std::size_t at) { return bytes_of(stamps).subspan(8 * at, 8); };
    // One byte opens the connection, and tells the other end that arrivals are being timed.
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      post(sources_[i].rank, stamp(stamps.size() - 1).first(1), true);
      post(sources_[i].rank, stamp(i * samples).first(1), false);
    }
    run();
    for (int sample = 0; sample < samples; ++sample) {
      for (const source& other : sources_) {
        stamps.back() = now();
        post(other.rank, stamp(stamps.size() - 1), true).run();
        if (sources_.size() > 1) job_.poll();
      }
      for (std::size_t i = 0; i < sources_.size(); ++i) {
        post(sources_[i].rank, stamp(i * samples + sample), false);
      }
      run();
    }
    numbers readings(2 * pairs.size());
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      numbers& delays = sources_[i].seen;
      for (int sample = 0; sample < samples; ++sample)
        delays[sample] -= stamps[i * samples + sample];
      const std::vector<int> order = ascending(delays);
      readings[2 * sources_[i].index] = delays[order[0]];
      readings[2 * sources_[i].index + 1] = delays[order[3]] - delays[order[0]];
    }
    return finish(readings);
  }

  /// A sender waits for its receiver's greeting, so that no byte comes untimed.
  numbers load(std::span<const flow> flows, int meters) override {
    numbers readings(static_cast<std::size_t>(meters) * bins);
    if (zero_ == 0) tally(readings);
    for (int i = 0; i < std::ssize(flows); ++i) {
      const flow& part = flows[i];
      const bool sends = part.from == rank_;
      if (!sends && part.to != rank_) continue;
      filler(std::min(part.bytes, longest_message), sends);  // fresh memory is slow
      post(sends ? part.to : part.from, filler(1, !sends), !sends);
      if (sends) continue;
      source& other = listen_to(part.from, i, part.bytes, bins);
      other.width = part.interval.count();
      other.zero = zero_;
      if (part.by_departure) other.zero += job_.job_network().latency(part.from, rank_).count();
    }
    run();
    for (const flow& part : flows) {
      const bool sends = part.from == rank_;
      if (!sends && part.to != rank_) continue;
      for (std::int64_t left = part.bytes; left > 0; left -= longest_message) {
        post(sends ? part.to : part.from, filler(std::min(left, longest_message), sends), sends);
      }
    }
    run();
    for (const source& other : sources_) {
      for (int i = 0; i < bins; ++i) readings[flows[other.index].meter * bins + i] += other.seen[i];
    }
    return finish(readings);
  }

  numbers overheads(std::span<const flow> rings) override {
    numbers readings(rings.size() * overhead_readings);
    const flow* out = nullptr;
    const flow* in = nullptr;
    for (const flow& part : rings) {
      if (part.from == rank_) out = &part;
      if (part.to == rank_) in = &part;
    }
    if (!out || !in) return finish(readings);
    std::int64_t* const of_out = &readings[(out - rings.data()) * overhead_readings];
    std::int64_t* const of_in = &readings[(in - rings.data()) * overhead_readings];
    duration wait{0};
    for (const flow& part : rings) wait = std::max(wait, part.interval);

    constexpr int train = 32;
    numbers gaps;
    for (int i = 0; i < train; ++i) gaps.push_back(timed(out->to, 1, true));
    for (int i = 0; i < train; ++i) timed(in->from, 1, false);
    of_out[overhead_readings - 1] = median(gaps);
    for (std::size_t i = 0; i < 3 * overhead_sizes.size(); ++i) {
      const std::int64_t bytes = overhead_sizes[i / 3];
      const auto keep_least = [](std::int64_t& least, std::int64_t time) {
        if (least == 0 || time < least) least = time;
      };
      if (bytes <= out->bytes) keep_least(of_out[i / 3 * 2], timed(out->to, bytes, true));
      if (bytes > in->bytes) continue;
      ::poll(nullptr, 0, static_cast<int>(wait / std::chrono::milliseconds(1)) + 1);
      keep_least(of_in[i / 3 * 2 + 1], timed(in->from, bytes, false));
    }
    return finish(readings);
  }

  void assume(const network& net) override { job_.use_network(net); }
  duration elapsed() const override { return elapsed_; }
  void report(std::string_view /*line*/) override {}

 private:
  static constexpr std::int64_t longest_message = 1 << 21;

  /// A rank whose bytes are timed as they come.
  struct source {
    int rank = 0;
    int index = 0;           // of its flow
    std::int64_t size = 0;   // of a ping, or of the whole load
    std::int64_t width = 0;  // of a load's bins
    std::int64_t zero = 0;
    std::int64_t total = 0;
    std::int64_t held = 0;     // by the transport, behind a gap
    std::int64_t counted = 0;  // in the bins
    numbers seen{};            // the time of each ping, or the bytes in each bin
  };

  static std::int64_t now() {
    return duration{std::chrono::steady_clock::now().time_since_epoch()}.count();
  }

  live_instruments& post(int peer, std::span<std::byte> data, bool sends) {
    invocation& call =
        calls_.emplace_back(invocation{.kind = collective::send_receive, .root = peer});
    call.sends = sends;
    if (sends) {
      call.input = data;
    } else {
      call.output = data;
    }
    return *this;
  }

  void run() {
    job_.run(calls_, how_);
    calls_.clear();
  }

  void send_to(int first, int end, const numbers& values) {
    std::vector<std::byte> text = shorthand_of(values);
    numbers length{std::ssize(text)};
    for (int peer = first; peer < end; ++peer) {
      post(peer, bytes_of(length), true).post(peer, text, true);
    }
    run();
  }

  void add_from(int peer, numbers& sums) {
    constexpr std::size_t most_bytes_each = 11;
    numbers length(1);
    post(peer, bytes_of(length), false).run();
    std::vector<std::byte> text(std::min<std::size_t>(length[0], most_bytes_each * sums.size()));
    post(peer, text, false).run();
    add_shorthand(text, sums);
  }

  /// Several ranks' bins are summed, so they must begin together. A tally may have queued on its
  /// way, so the quickest one so far counts, less what the clocks may have drifted since.
  void set_clock(duration reading, std::int64_t latency) {
    constexpr std::int64_t drift = 10'000;  // one part in so many
    const std::int64_t ahead = now() - reading.count();
    ahead_ = zero_ == 0
                 ? ahead
                 : std::min<std::int64_t>(ahead, ahead_ + (reading - elapsed_).count() / drift);
    zero_ = reading.count() + ahead_ - latency;
    elapsed_ = reading;
  }

  std::int64_t timed(int peer, std::int64_t bytes, bool sends) {
    post(peer, filler(bytes, sends), sends);
    const std::int64_t start = now();
    run();
    return std::max<std::int64_t>(1, now() - start);
  }

  /// Noise, which no tunnel can compress. All that arrives goes to one buffer.
  std::span<std::byte> filler(std::int64_t bytes, bool sends) {
    numbers& words = sends ? noise_ : sink_;
    words.reserve(longest_message / 8);  // so that it never moves; only what is used is touched
    while (8 * std::ssize(words) < bytes) words.push_back(mix(words.size(), rank_));
    return bytes_of(words).first(bytes);
  }

  source& listen_to(int peer, int index, std::int64_t size, int count) {
    source_of_.resize(job_.job_network().size());
    source& other = sources_.emplace_back(source{peer, index, size});
    other.seen.resize(count);
    source_of_[peer] = std::ssize(sources_);
    job_.observe(this);
    return other;
  }

  numbers finish(numbers& readings) {
    job_.observe(nullptr);
    sources_.clear();
    source_of_.clear();
    tally(readings);
    return readings;
  }

  void received(int peer, std::uint64_t bytes) override {
    if (source_of_[peer] == 0) return;
    source& other = sources_[source_of_[peer] - 1];
    const std::int64_t before = other.total;
    other.total += static_cast<std::int64_t>(bytes);
    if (other.width != 0) return count_arrivals(other);
    const std::int64_t end = std::min(other.total / other.size, std::ssize(other.seen));
    for (std::int64_t i = before / other.size; i < end; ++i) other.seen[i] = now() - other.zero;
  }

  void holding(int peer, std::uint64_t bytes) override {
    if (source_of_[peer] == 0) return;
    source& other = sources_[source_of_[peer] - 1];
    other.held = static_cast<std::int64_t>(bytes);
    if (other.width != 0) count_arrivals(other);
  }

  static void count_arrivals(source& other) {
    const std::int64_t before = other.counted;
    other.counted = std::max(before, other.total + other.held);
    const std::int64_t time = now() - other.zero;
    // The rest is a greeting, or the tally that follows.
    if (other.counted > 1 && before < other.size && time < bins * other.width)
      other.seen[std::max<std::int64_t>(time / other.width, 0)] += other.counted - before;
  }

  backend& job_;
  int rank_;
  options how_;
  std::int64_t begun_ = now();
  std::int64_t zero_ = 0;   // when rank 0 sent the last tally, by this rank's clock
  std::int64_t ahead_ = 0;  // of rank 0's readings, when they arrive
  duration elapsed_{0};
  std::vector<invocation> calls_;
  std::vector<source> sources_;
  numbers source_of_;  // by rank: one more than its index
  numbers noise_;
  numbers sink_;
};

}  // namespace coppice::detail
