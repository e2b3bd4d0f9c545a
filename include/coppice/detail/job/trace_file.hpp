// A job's trace, in the JSON that Perfetto reads: a process for each rank, on rank 0's clock.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/tracer.hpp>
#include <coppice/detail/job/job.hpp>
#include <coppice/error.hpp>
#include <coppice/link_reading.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace coppice::detail {

class trace_text {
 public:
  /// `zero` is when the trace begins, on this rank's clock.
  trace_text(const engine_context& context, instant zero, instant end)
      : context_(context), zero_(zero), end_(end), pid_(context.launch_rank(context.rank)) {}

  /// Events, each after a comma.
  std::string of(const trace_record& record, const std::vector<link_reading>& links) && {
    const std::string& place = context_.net.place_of(context_.rank);
    add_event("M", "process_name",
              concat({R"("args":{"name":)",
                      quoted(concat({context_.name_of(context_.rank), " in ", place})), "}"}));
    std::string totals = concat(
        {R"("s":"p","args":{)", shares(record.spent), R"(,"events omitted":)", record.omitted});
    for (const auto& [peer, bytes] : record.sent)
      totals += concat({",", quoted(bytes_to(peer)), ":", bytes});
    add_event("i", "totals", concat({at(end_), totals, "}"}));
    for (const link_reading& link : links) add_link(link);
    for (const trace_record::call_span& call : record.calls) {
      const call_record& what = call.entry.record;
      add_event("X", name_of(static_cast<collective>(what.kind)),
                concat({over(call.begin, call.end, call.lane), R"(,"cat":"call","args":{"call":)",
                        quoted(what.describe()), R"(,"group":")", call.entry.id.group % 100'000,
                        R"(","key":)", static_cast<std::uint32_t>(call.entry.id.channel),
                        R"(,"number":)", call.entry.id.sequence, R"(,"failed":)",
                        call.failed ? "true," : "false,", shares(call.spent), "}"}));
    }
    for (const trace_record::activity_span& span : record.activities) {
      add_event("X", activities[static_cast<std::size_t>(span.what)],
                over(span.begin, span.end, span.lane) + R"(,"cat":"activity")");
    }
    for (const trace_record::count& count : record.counts) {
      add_event("C", bytes_to(count.peer),
                concat({at(count.when), R"("args":{"bytes":)", count.bytes, "}"}));
    }
    return std::move(out_);
  }

 private:
  static constexpr std::array<const char*, 4> activities{"waiting for data", "waiting for credit",
                                                         "wire", "reducing"};

  static std::string quoted(std::string_view text) {
    std::string out = "\"";
    for (const char c : text) {
      if (c == '"' || c == '\\') out += '\\';
      out += static_cast<unsigned char>(c) < ' ' ? '?' : c;
    }
    return out + '"';
  }

  static std::string thousandths(std::uint64_t count) {
    return concat({count / 1000, ".", concat({1000 + count % 1000}).substr(1)});
  }

  static std::string microseconds(duration time) {
    return thousandths(std::max<std::int64_t>(time.count(), 0));
  }

  static std::string shares(const trace_record::split& spent) {
    std::string out;
    for (std::size_t i = 0; i < spent.size(); ++i) {
      out += concat({i > 0 ? ",\"" : "\"", activities[i], " (us)\":", microseconds(spent[i])});
    }
    return out;
  }

  std::string rank_and_place(int peer) const {
    return concat({"rank ", context_.launch_rank(peer), " in ", context_.net.place_of(peer)});
  }

  std::string bytes_to(int peer) const { return "bytes to " + rank_and_place(peer); }

  void add_link(const link_reading& link) {
    const std::string detour =
        link.detour < 0 ? "" : concat({R"(,"detour":)", context_.launch_rank(link.detour)});
    add_event("i", "link to " + rank_and_place(link.peer),
              concat({at(end_), R"("s":"p","cat":"link","args":{"peer":)",
                      context_.launch_rank(link.peer),
                      ",\"rate (Mbit/s)\":", thousandths(link.delivered.bits_per_second / 1000),
                      ",\"round trip (us)\":", microseconds(link.round_trip), ",\"loss (%)\":",
                      thousandths(static_cast<std::uint64_t>(link.loss * 100'000)),
                      R"(,"connections":)", link.connections, R"(,"bytes sent":)", link.bytes_sent,
                      R"(,"congestion control":)", quoted(link.congestion_control), detour, "}"}));
  }

  std::string at(instant when) const {
    return concat({R"("ts":)", microseconds(when - zero_), ","});
  }

  std::string over(instant begin, instant end, int lane) const {
    return concat({at(begin), R"("dur":)", microseconds(end - begin), R"(,"tid":)", lane + 1});
  }

  void add_event(const char* phase, std::string_view name, const std::string& rest) {
    out_ += concat(
        {",\n{\"ph\":\"", phase, R"(","pid":)", pid_, R"(,"name":)", quoted(name), ",", rest, "}"});
  }

  const engine_context& context_;
  instant zero_;
  instant end_;
  int pid_;
  std::string out_;
};

class trace_file {
 public:
  explicit trace_file(std::string path)
      : path_(std::move(path)), file_(std::fopen(path_.c_str(), "we")) {
    check(file_ != nullptr);
    add(R"({"displayTimeUnit":"ms","traceEvents":[{"ph":"M","pid":0,"name":"process_sort_index","args":{"sort_index":0}})");
  }

  trace_file(const trace_file&) = delete;
  trace_file& operator=(const trace_file&) = delete;
  ~trace_file() { std::fclose(file_); }

  void add(std::string_view events) {
    check(std::fwrite(events.data(), 1, events.size(), file_) == events.size());
  }

  void finish() {
    add("\n]}\n");
    check(std::fflush(file_) == 0);
  }

 private:
  void check(bool good) const {
    if (good) return;
    fail(errc::system, {"cannot write the trace ", in_quotes(path_), ": ",
                        std::system_category().message(errno)});
  }

  std::string path_;
  std::FILE* file_;
};

/// How one rank hands its events to rank 0, over a group of the two. Rank 0 asks for the other's
/// clock a few times, and believes the quickest answer.
class trace_courier {
 public:
  trace_courier(const driver& job, std::shared_ptr<backend> pair, instant deadline)
      : job_(job), pair_(std::move(pair)), how_{.deadline = deadline} {}

  /// So that the other rank, if it is merely late, sends nothing that would count as stray.
  void give_up() { pair_.revoke(); }

  std::string fetch(instant zero) {
    duration quickest = forever;
    instant zero_there{};
    for (int i = 0; i < samples; ++i) {
      const instant asked = job_.now();
      instant there{};
      pair_.send(there, 1, how_);
      pair_.receive(there, 1, how_);
      const duration trip = job_.now() - asked;
      if (trip < quickest) zero_there = there - (asked + trip / 2 - zero);
      quickest = std::min(quickest, trip);
    }
    pair_.send(zero_there, 1, how_);
    std::uint64_t size = 0;
    pair_.receive(size, 1, how_);
    std::string events(size, ' ');
    pair_.receive(events, 1, how_);
    return events;
  }

  /// Returns when the trace begins, on this rank's clock.
  instant learn_zero() {
    instant time{};
    for (int i = 0; i < samples; ++i) {
      pair_.receive(time, 0, how_);
      pair_.send(job_.now(), 0, how_);
    }
    pair_.receive(time, 0, how_);
    return time;
  }

  void deliver(const std::string& events) {
    pair_.send(std::uint64_t{events.size()}, 0, how_);
    pair_.send(events, 0, how_);
  }

 private:
  static constexpr int samples = 4;

  const driver& job_;  // which has the clock
  communicator pair_;
  options how_;
};

/// Rank 0 writes the events of all ranks that come within half the timeout, and any other rank its
/// own. `pair_with(r)` makes the group of rank 0 and rank r. The job's lock must not be held.
template <class PairWith>
void gather_trace(const job& whole, PairWith pair_with) {
  const engine_context& context = whole.runner->core().context();
  const instant deadline =
      whole.runner->now() + std::min(context.settings.timeout, default_timeout) / 2;
  const std::vector<link_reading> links = [&] {  // before the trace itself goes over them
    const driver::inspection held(whole.runner->mutex());
    return whole.runner->pipes().links();
  }();
  const auto events = [&](instant zero) {
    return trace_text(context, zero, whole.runner->now()).of(whole.recorder->record(), links);
  };
  const auto with = [&](int rank, auto work) {
    std::error_code code;
    without_throwing(code, [&] {
      if (!context.net.reaches(0, rank) || !context.net.reaches(rank, 0))
        fail(errc::invalid_network, {});
      trace_courier courier(*whole.runner, pair_with(rank), deadline);
      try {
        work(courier);
      } catch (...) {
        courier.give_up();
        throw;
      }
    });
    if (code) {
      context.log(log_level::warning,
                  {"the trace lacks ", context.name_of(rank), ": ", code.message()});
    }
    return !code;
  };
  if (context.rank > 0 &&
      with(context.rank, [&](trace_courier& to) { to.deliver(events(to.learn_zero())); }))
    return;
  const std::string& path = whole.settings.trace_file;
  trace_file file(context.rank == 0 ? path
                                    : concat({path, ".rank", context.launch_rank(context.rank)}));
  file.add(events(whole.began));
  for (int rank = 1; context.rank == 0 && rank < context.net.size(); ++rank) {
    std::string theirs;
    with(rank, [&](trace_courier& from) { theirs = from.fetch(whole.began); });
    file.add(theirs);
  }
  file.finish();
}

}  // namespace coppice::detail
