#include "sampler.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "algorithms.hpp"

namespace coppice::command {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

void broadcast_text(communicator& comm, std::string& text, int root) {
  std::uint64_t length = text.size();
  comm.broadcast(length, root);
  text.resize(length);
  comm.broadcast(std::span(text), root);
}

}  // namespace

progress::progress(bool wanted, std::string label)
    : wanted_(wanted && ::isatty(STDERR_FILENO) == 1),
      label_(std::move(label)),
      next_(steady_clock::now()) {}

progress::~progress() {
  if (shown_) std::fputs("\r\033[K", stderr);
}

void progress::show(const char* phase, int done, int total) {
  if (!wanted_ || steady_clock::now() < next_) return;
  std::fprintf(stderr, "\r%s: %s %d of %d\033[K", label_.c_str(), phase, done + 1, total);
  shown_ = true;
  next_ = steady_clock::now() + 200ms;
}

/// The data of the first and of the last call are checked, while no rank is being timed.
void sampler::measure(measurement& row) {
  first_call(row);
  if (!row.refusal.empty()) return;
  row.wrong = work_.count_wrong();
  row.iterations = warm_up(row.first * work_.messages());

  samples_.clear();
  samples_.reserve(row.iterations);
  sample("call", row.iterations - 1, row.iterations);
  work_.refill();
  sample("call", 1, row.iterations);
  row.wrong += work_.count_wrong();
  comm_.allreduce(row.wrong, std::plus{});
  share_samples();

  std::sort(samples_.begin(), samples_.end());
  const std::size_t count = samples_.size();
  row.least = duration{samples_.front()};
  row.median = duration{(samples_[(count - 1) / 2] + samples_[count / 2]) / 2};
  row.p99 = duration{samples_[detail::ceil_div(count * 99, 100) - 1]};
  const int directions = work_.settings().what.form == benchmark::style::bibandwidth ? 2 : 1;
  row.algbw =
      static_cast<double>(row.bytes) * directions / detail::seconds(std::max(row.median, 1ns));
  row.busbw = row.algbw * work_.bus_factor();
}

/// Only a multicast's members learn its plan or its refusal, so the root tells the others.
void sampler::first_call(measurement& row) {
  line_.show("first call", 0, 1);
  work_.refill();
  watch_.line_up();
  const duration time = time_once([&] {
    try {
      work_.run(how_);
    } catch (const error& why) {
      if (!is_refusal(why) || row.requested.empty()) throw;
      row.refusal = why.what();
    }
    const detail::plan_summary ran = backend_of(comm_).last_plan();
    row.algorithm = ran.algorithm;
    row.segment = ran.segment;
  });
  samples_ = {time.count()};
  share_samples();
  row.first = duration{samples_.front()};

  const workload_settings& settings = work_.settings();
  if (settings.what.is_pairwise()) {
    const bool streams = settings.what.form != benchmark::style::latency;
    row.algorithm = streams ? detail::concat({"window of ", settings.window}) : "ping-pong";
    row.segment = row.bytes;
  }
  broadcast_text(comm_, row.refusal, settings.root);
  broadcast_text(comm_, row.algorithm, settings.root);
  comm_.broadcast(row.segment, settings.root);
}

/// Returns how many calls to time.
int sampler::warm_up(duration first) {
  constexpr int most_warmups = 15;
  constexpr std::int64_t fewest_calls = 3;
  constexpr std::int64_t most_calls = 1000;
  const int wanted = limits_.warmup.value_or(first > limits_.budget ? 0 : most_warmups);
  const duration begin = watch_.line_up();
  duration each = first;
  samples_.clear();
  for (int done = 0; done < wanted;) {
    const int batch = limits_.warmup ? wanted : std::min(done + 1, wanted - done);
    const duration before = watch_.agreed_now();
    sample("warm-up", batch, wanted);
    each = (watch_.agreed_now() - before) / batch;
    done += batch;
    if (watch_.agreed_now() - begin > limits_.budget / 8) break;
  }
  const std::int64_t affordable = limits_.budget / std::max(each, 1ns);
  return limits_.iterations.value_or(std::clamp(affordable, fewest_calls, most_calls));
}

void sampler::sample(const char* phase, int count, int total) {
  if (count == 0) return;
  const std::function<void()> call = [this] { work_.run(how_); };
  watch_.line_up();
  for (int i = 0; i < count; ++i) {
    line_.show(phase, static_cast<int>(samples_.size()), total);
    samples_.push_back(time_once(call).count());
  }
  if (work_.settings().what.is_pairwise()) watch_.line_up();
}

/// A pair's exchange ends at the rank where it began, so that rank's own clock will do.
duration sampler::time_once(const std::function<void()>& call) {
  if (!work_.settings().what.is_pairwise()) return watch_.time(call);
  const steady_clock::time_point start = steady_clock::now();
  call();
  return (steady_clock::now() - start) / work_.messages();
}

void sampler::share_samples() {
  if (work_.settings().what.is_pairwise()) comm_.broadcast(samples_, work_.settings().root);
}

}  // namespace coppice::command
