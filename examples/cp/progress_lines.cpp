#include "progress_lines.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

namespace cp {

progress_lines::progress_lines(coppice::communicator& comm, meter& mine, const summary& all)
    : comm_(comm),
      mine_(mine),
      all_(all),
      collector_([this, ended = end_.get_future()] { collect(ended); }) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the communicator was moved from
progress_lines::~progress_lines() {
  if (std::uncaught_exceptions() == exceptions_) {
    mine_.enter(phase::done);
  } else if (!comm_.failure()) {
    comm_.revoke();
  }
  end_.set_value();
  collector_.join();
}

void progress_lines::collect(const std::future<void>& ended) {
  constexpr int rounds_between_repeats = 10;
  const coppice::options apart{.key = 1};  // from the copy's own calls
  std::vector<meter::reading> now(comm_.size());
  std::vector<meter::reading> before(now.size());
  for (int round = 0;; ++round) {
    // Ranks that are done wait in the call, so the last to finish ends it at once.
    ended.wait_for(std::chrono::seconds(1));
    const meter::reading own = mine_.read();
    std::error_code failed;  // which the copy's own next call reports
    comm_.allgather(own, now, apart, failed);
    if (failed) return;
    const bool all_done = std::ranges::all_of(now, [](const meter::reading& each) {
      return each.step == static_cast<std::uint64_t>(phase::done);
    });
    const bool is_heard = comm_.rank() == 0 && all_.elapsed() >= 1;  // a short copy is silent
    for (int rank = 0; is_heard && rank < comm_.size(); ++rank) {
      if (now[rank] != before[rank] || round % rounds_between_repeats == 0) print(rank, now[rank]);
      before[rank] = now[rank];
    }
    if (all_done) return;
  }
}

void progress_lines::print(int rank, const meter::reading& now) const {
  const int number = comm_.job_rank(rank);
  const nlohmann::ordered_json line{{"type", "progress"},
                                    {"seconds", all_.elapsed()},
                                    {"rank", number},
                                    {"host", all_.ranks[number].host},
                                    {"phase", name_of(static_cast<phase>(now.step))},
                                    {"bytes", now.bytes},
                                    {"total", now.total}};
  std::fputs((line.dump() + "\n").c_str(), stderr);
}

}  // namespace cp
