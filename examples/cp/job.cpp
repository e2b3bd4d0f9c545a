#include "job.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <vector>

#include "attempt.hpp"
#include "hook.hpp"
#include "progress_lines.hpp"
#include "source.hpp"
#include "text.hpp"

namespace cp {
namespace {

std::vector<bool> job_ranks_in(const coppice::communicator& comm) {
  std::vector<bool> present(comm.job_size());
  for (int rank = 0; rank < comm.size(); ++rank) present[comm.job_rank(rank)] = true;
  return present;
}

class job {
 public:
  job(coppice::communicator comm, const settings& asked, reporter& out)
      : comm_(std::move(comm)),
        asked_(asked),
        out_(out),
        is_root_(comm_.job_rank(comm_.rank()) == 0) {
    ::gethostname(me_.host.data(), me_.host.size() - 1);
    mine_.host = printable(me_.host.data());
    mine_.path = printable(is_root_ ? asked.source : asked.destination);
    if (is_root_) {
      progress_.has_bar = asked.progress && ::isatty(STDERR_FILENO) == 1;
      all_.dry_run = asked.options.dry_run;
      all_.ranks.resize(comm_.job_size());
      all_.ranks[0] = mine_;
      const std::vector<bool> came = job_ranks_in(comm_);
      for (int rank = 0; rank < comm_.job_size(); ++rank) {
        if (came[rank]) continue;
        note_absent(rank, rank_report::presence::missed, "it had not come when the job started");
      }
      out_.update(all_);
    }
  }

  outcome run() {
    if (comm_.job_rank(0) != 0)
      throw std::runtime_error("rank 0, which has the source, is missing");
    for (;;) {
      try {
        attempt();
        break;
      } catch (const coppice::error& failure) {
        if (!comm_.failure()) throw;
        if (!go_on_after(failure)) break;
      }
    }
    if (is_root_) {
      out_.conclude(all_);
      std::error_code too_late_to_matter;
      comm_.barrier(too_late_to_matter);
      return all_.result;
    }
    if (mine_.result == outcome::complete) return outcome::complete;
    const std::string& cause = mine_.error.empty() ? mine_.hook_error : mine_.error;
    say(mine_.host + ": " + mine_.path + ": " + (cause.empty() ? "the copy is incomplete" : cause));
    return all_.result;
  }

 private:
  /// Its form is the same in every version.
  struct greeting {
    std::uint32_t version = 3;
    std::array<char, 68> host{};
  };

  /// What every rank needs to know of every other's report.
  struct standing {
    std::uint32_t report_size = 0;
    std::int32_t written_by = -1;
    bool given_up = false;
    bool has_problems = false;
    bool hook_waits = false;
    bool hook_failed = false;
  };

  void attempt() {
    greet();
    count_received();
    copy();
    if (collect_reports()) {
      // Only now do the ranks that did not write their copies know that those are whole.
      if (mine_.result == outcome::complete) call_hook();
      collect_reports();
    }
    // Rank 0 joins this once it has printed the summary. Until then it may need another attempt,
    // and a launcher would end the job if a rank left with an error.
    if (!is_root_) comm_.barrier();
  }

  void copy() {
    bool has_lines = asked_.progress && !progress_.has_bar;
    comm_.broadcast(has_lines, 0);
    progress_.begin(phase::preparing, 0);
    std::optional<progress_lines> lines;
    if (has_lines) lines.emplace(comm_, progress_, all_);
    if (is_root_) {
      list_source();
      out_.update(all_);
      give(comm_, asked_, source_ ? &*source_ : nullptr, mine_, out_.bytes_sent, progress_);
    } else {
      taken_ = take(comm_, asked_, mine_, bytes_received_, progress_);
      if (taken_.in_place) call_hook();
    }
  }

  bool hook_waits() const {
    return !is_root_ && !asked_.hook.empty() && !taken_.dry_run && !hook_ran_;
  }

  void call_hook() {
    if (!hook_waits()) return;
    hook_ran_ = true;
    progress_.enter(phase::hook);
    mine_.hook_error = run_hook(asked_, taken_.source);
  }

  void greet() {
    std::vector<greeting> all(is_root_ ? comm_.size() : 0);
    comm_.gather(me_, all, 0);
    for (int rank = 0; rank < std::ssize(all); ++rank) {
      all[rank].host.back() = '\0';
      all_.ranks[comm_.job_rank(rank)].host = printable(all[rank].host.data());
    }
    std::uint32_t version = me_.version;
    comm_.broadcast(version, 0);
    if (version != me_.version)
      throw std::runtime_error("rank 0 has another version of coppice-cp");
  }

  /// Of a stream that failed, the receivers know better than rank 0 how much had left it.
  void count_received() {
    std::uint64_t most = is_root_ ? out_.bytes_sent.load() : bytes_received_;
    comm_.allreduce(most, coppice::maximum{});
    out_.bytes_sent = bytes_received_ = most;
  }

  void list_source() {
    if (source_ || !mine_.error.empty()) return;
    try {
      if (asked_.source == any_source) throw file_error("rank 0 needs a path as its SOURCE");
      if (comm_.job_size() == 1) {
        throw file_error(
            "nothing was copied, since this is the only rank: start one on each machine");
      }
      all_.count(source_.emplace(asked_).tree());
    } catch (const file_error& failure) {
      mine_.error = failure.what();
    }
  }

  /// Returns whether some rank's hook is yet to run.
  bool collect_reports() {
    const std::string text = mine_.encode();
    const standing own{static_cast<std::uint32_t>(text.size()),
                       mine_.written_by,
                       !mine_.error.empty(),
                       mine_.problems.count > 0,
                       hook_waits(),
                       !mine_.hook_error.empty()};
    std::vector<standing> standings(comm_.size());
    comm_.allgather(own, standings);
    const std::vector<outcome> results = judge(standings);
    mine_.result = results[comm_.rank()];

    std::vector<std::uint64_t> sizes;
    sizes.reserve(standings.size());
    for (const standing& each : standings) sizes.push_back(each.report_size);
    std::string texts(is_root_ ? std::reduce(sizes.begin(), sizes.end()) : 0, '\0');
    comm_.gatherv(text, texts, sizes, 0);
    std::string_view rest = texts;
    for (int rank = 0; is_root_ && rank < comm_.size(); ++rank) {
      rank_report& report = all_.ranks[comm_.job_rank(rank)];
      report = rank_report::decode(rest.substr(0, sizes[rank]));
      report.result = results[rank];
      rest.remove_prefix(sizes[rank]);
    }
    return std::ranges::any_of(standings, &standing::hook_waits);
  }

  /// Returns each rank's outcome, and sets the job's.
  std::vector<outcome> judge(const std::vector<standing>& standings) {
    std::vector<outcome> by_job_rank(comm_.job_size(), outcome::failed);
    for (int rank = 0; rank < comm_.size(); ++rank) {
      if (standings[rank].given_up) continue;
      const bool flawed = standings[0].has_problems || standings[rank].has_problems;
      by_job_rank[comm_.job_rank(rank)] = flawed ? outcome::partial : outcome::complete;
    }
    std::vector<outcome> results{by_job_rank[0]};
    for (const standing& each : std::span(standings).subspan(1)) {
      results.push_back(each.given_up ? outcome::failed : by_job_rank.at(each.written_by));
      if (each.hook_failed && results.back() == outcome::complete)
        results.back() = outcome::partial;
    }
    const auto count = [&](outcome kind) {
      return std::count(results.begin() + 1, results.end(), kind);
    };
    if (comm_.job_size() > 1 && count(outcome::complete) == comm_.job_size() - 1) {
      all_.result = outcome::complete;
    } else {
      all_.result = count(outcome::failed) == comm_.size() - 1 ? outcome::failed : outcome::partial;
    }
    return results;
  }

  /// Returns whether there is more to do.
  bool go_on_after(const coppice::error& first) {
    std::string cause = printable(first.what());
    constexpr int most_failures_with_nobody_lost = 3;
    const int before = comm_.size();
    try {
      // Only the side that has the source goes on, so it needs no majority.
      coppice::communicator survivors = comm_.shrink({.quorum = coppice::quorum::none});
      note_losses(&survivors);
      comm_ = std::move(survivors);
    } catch (const coppice::error& failure) {
      note_losses(nullptr);
      return give_up(cause + "; and the job cannot go on: " + printable(failure.what()));
    }
    if (comm_.job_rank(0) != 0) {
      return give_up("rank 0, which has the source, was lost or went on without this rank: " +
                     cause);
    }
    if (comm_.size() == before && ++fruitless_ == most_failures_with_nobody_lost) {
      return give_up("the job keeps failing: " + cause);
    }
    if (is_root_) {
      say("going on with " + count_text(comm_.size() - 1, "destination") + " after: " + cause);
    }
    return true;
  }

  bool give_up(const std::string& cause) {
    all_.result = outcome::failed;
    if (is_root_) {
      all_.ranks[0] = mine_;
      all_.give_up(cause);
    } else {
      say(mine_.result == outcome::complete ? "the copy here is complete, but " + cause : cause);
    }
    return false;
  }

  /// `survivors` is null if the job could not shrink.
  void note_losses(const coppice::communicator* survivors) {
    if (!is_root_) return;
    const std::vector<bool> stays =
        survivors ? job_ranks_in(*survivors) : std::vector<bool>(comm_.job_size());
    for (int rank = 1; rank < comm_.size(); ++rank) {
      const int number = comm_.job_rank(rank);
      if (stays[number]) continue;
      if (const std::optional<coppice::error> loss = comm_.loss_of(rank)) {
        note_absent(number, rank_report::presence::lost, printable(loss->what()));
      }
    }
    out_.update(all_);
  }

  void note_absent(int job_rank, rank_report::presence how, std::string cause) {
    rank_report& report = all_.ranks[job_rank];
    report.attendance = how;
    report.result = outcome::failed;
    report.error = std::move(cause);
  }

  coppice::communicator comm_;
  const settings& asked_;
  reporter& out_;
  bool is_root_;
  greeting me_;
  std::optional<source> source_;
  rank_report mine_;
  summary all_;  // the other ranks know only its result
  std::uint64_t bytes_received_ = 0;
  meter progress_;
  taken taken_;
  bool hook_ran_ = false;
  int fruitless_ = 0;
};

}  // namespace

outcome run_job(coppice::communicator comm, const settings& asked, reporter& out) {
  return job(std::move(comm), asked, out).run();
}

}  // namespace cp
