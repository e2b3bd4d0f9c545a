// Letters between ranks. Nothing here is collective, so no rank can hold up two others.
#pragma once

#include <coppice/communicator.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace cp {

using instant = std::chrono::steady_clock::time_point;
inline instant now() { return std::chrono::steady_clock::now(); }

template <class Result>
bool is_ready(const std::future<Result>& coming) {
  return coming.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

/// For work that nothing can interrupt: unlike that of std::async, the future does not wait for it.
template <class Work>
auto detached(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

enum class topic : std::uint32_t {
  // From the leader, which lets new ranks in.
  welcome,  // whether the job stands, and who was left out
  refusal,  // instead, to publishers: most receivers are out of reach
  circle,   // these ranks are to grow together
  moved,    // they have, without this one
  // From a publisher, which is in a standing job only for a while.
  guest,
  // From the source, or whoever chairs its edition.
  offer,
  answer,
  look,  // for a claim
  verdict,
  // To the chair.
  status,
  question,
  demand,
  seen,
  report,
  // From the post itself. `number` is the rank, and the text says why.
  lost,
  silenced,
};

struct letter {
  topic what = topic::status;
  std::uint64_t edition = 0;  // its id
  std::uint64_t number = 0;
  std::string text{};
  int from = -1;
};

/// Wakes the thread that reads the post.
class doorbell {
 public:
  void ring();
  /// Returns whether it was rung.
  bool await(std::chrono::milliseconds longest);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

/// One thread uses it. It needs the progress thread.
class post {
 public:
  /// Unless `among_all`, lines form a tree from rank 0, and letters go through others if they must.
  post(coppice::communicator& comm, bool among_all, std::shared_ptr<doorbell> bell);

  void send(int to, letter message);
  std::vector<letter> take();

  bool is_lost(int rank) const { return lost_[rank]; }
  bool has_line_to(int rank) const { return lines_.contains(rank); }

  /// Whether every two ranks have a route.
  bool is_fully_linked() const { return fully_linked_; }

  /// The ranks that reach rank 0 only through this one, and are next to it.
  const std::vector<int>& dependents() const { return dependents_; }
  int way_to(int rank) const { return way_[rank]; }

 private:
  struct envelope {
    topic what{};
    std::int32_t from = 0;
    std::int64_t to = 0;
    std::uint64_t edition = 0;
    std::uint64_t number = 0;
    std::uint64_t size = 0;
  };

  struct delivery {
    enum class state : std::uint8_t { running, done, failed };

    envelope outside{};
    std::string text{};
    std::atomic<state> outcome = state::running;
  };

  struct line {
    coppice::communicator pair;
    std::shared_ptr<delivery> coming{};
  };

  void find_ways(const coppice::communicator& comm);
  void forward(int to, letter message);
  void listen(line& with, bool for_text);
  void read(int next, line& with);
  void lose(int rank, int by_way_of, letter why);

  int me_;
  bool among_all_;
  bool fully_linked_;
  std::shared_ptr<doorbell> bell_;
  std::vector<int> way_;  // the next rank towards each
  std::vector<int> dependents_;
  std::vector<bool> lost_;
  std::map<int, line> lines_;
  std::vector<letter> inbox_;
};

}  // namespace cp
