// coppice run -n 4 active_messages
//
// A small active-message layer: a message's key names the function that runs on it at its receiver.
// The program counts words with it, in a table that is spread over the ranks.
#include <coppice/connect.hpp>

#include <array>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <list>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

namespace {

class active_messages {
 public:
  using handler = std::function<void(int sender, std::string_view payload)>;

  /// All ranks make it together. In a group of its own, it takes none of the program's messages.
  explicit active_messages(coppice::communicator& world) : comm_(world.split(0, world.rank())) {}

  void on(std::uint32_t key, handler function) { handlers_[key] = std::move(function); }

  /// Never waits, so a handler may call it.
  void post(int rank, std::uint32_t key, std::string payload) {
    while (!outbox_.empty() && outbox_.front().sending.test()) outbox_.pop_front();
    outgoing& next = outbox_.emplace_back(outgoing{std::move(payload)});
    next.sending = comm_.isend(next.payload, rank, {.key = key});
    ++posted_;
  }

  /// All ranks call it. It runs handlers until no message is left anywhere, which is so once two
  /// counts in a row agree that all which were posted have been handled.
  void finish() {
    for (std::array<long, 2> before{-1, -1};;) {
      std::array totals{posted_, handled_};
      serve_until(comm_.iallreduce(totals, std::plus{}));
      if (totals[0] == totals[1] && totals == before) break;
      before = totals;
    }
    outbox_.clear();
    comm_.barrier();  // so that no rank takes a message that is posted after this
  }

 private:
  struct outgoing {
    std::string payload;
    coppice::request sending{};
  };

  void serve_until(coppice::request goal) {
    std::array<coppice::request, 2> events{std::move(goal)};
    for (;;) {
      events[1] = comm_.iprobe(coppice::any_rank, {.key = coppice::any_key});
      if (coppice::wait_any(events) == 0) break;
      handle(events[1].status());
    }
    events[1].withdraw();  // if it has found a message meanwhile, that is still there next time
    coppice::wait_all(events);
  }

  void handle(const coppice::received& next) {
    std::string payload(next.count, '\0');
    comm_.receive_some(payload, next.rank, {.key = next.key});
    handlers_.at(next.key)(next.rank, payload);
    ++handled_;
  }

  coppice::communicator comm_;
  std::map<std::uint32_t, handler> handlers_;
  std::list<outgoing> outbox_;
  long posted_ = 0;
  long handled_ = 0;
};

enum key : std::uint8_t { count_line, count_word };

}  // namespace

int main() try {
  coppice::communicator comm = coppice::connect();
  active_messages layer(comm);
  std::map<std::string, int> counts;

  layer.on(count_word, [&](int /*sender*/, std::string_view word) { ++counts[std::string(word)]; });
  layer.on(count_line, [&](int /*sender*/, std::string_view line) {
    std::istringstream words{std::string(line)};
    for (std::string word; words >> word;) {
      const auto owner = static_cast<int>(std::hash<std::string>{}(word) % comm.size());
      layer.post(owner, count_word, word);
    }
  });

  layer.post((comm.rank() + 1) % comm.size(), count_line,
             "to be or not to be that is the question");
  layer.finish();
  for (const auto& [word, count] : counts) std::printf("%s %d\n", word.c_str(), count);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
