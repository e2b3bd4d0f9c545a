// What a rank keeps of one that it talks to.
#pragma once

#include <coppice/detail/swarm/channel.hpp>
#include <coppice/detail/swarm/notes.hpp>
#include <coppice/detail/swarm/terms.hpp>
#include <coppice/error.hpp>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>

namespace coppice::detail::swarm {

struct peer {
  int rank;
  channel line;
  replica_state state = replica_state::fetching;
  std::optional<error> loss{};
  bool closed = false;
  std::uint64_t received = 0;

  std::uint64_t told = 0;    // its place in the journal
  std::deque<note> notes{};  // for it alone, which follow the journal's
  duration last_told = -forever;

  std::deque<std::pair<chunk_id, std::uint64_t>> requested{};  // with their parts
  std::uint64_t next_parts = 0;
  std::deque<chunk_id> rejected{};   // by it, and to be checked here
  std::map<chunk_id, int> wrong{};   // how often each came wrong from it
  std::optional<note> due_answer{};  // to its enquiry
  std::uint32_t answered_enquiry = 0;
  std::uint32_t claims = 0;
  bool owed_confirmation = false;

  bool is_open() const { return !closed; }
  bool is_heeded() const { return !closed && !loss; }

  error blame(errc code, const char* deed) const {
    return {code, concat({"rank ", line.job_rank(), " ", deed}), line.job_rank()};
  }

  void lose(const error& why) {
    loss = why;
    if (state == replica_state::fetching) state = replica_state::lost;
    notes.clear();
    requested.clear();
    rejected.clear();
  }

  /// Says as much as fits in one message, and then its last if the two are `parting`.
  void tell(const journal& news, bool is_near, bool parting, duration now) {
    message said{};
    std::size_t used = 0;
    for (; !loss && used < said.size() && told < news.end(); ++told) {
      if (!news[told].is_for_neighbours() || is_near) said[used++] = news[told];
    }
    if (used < said.size() && std::exchange(owed_confirmation, false))
      said[used++] = {note::verb::confirm, claims};
    for (; used < said.size() && !notes.empty(); notes.pop_front()) said[used++] = notes.front();
    if (used < said.size() && parting) said[used] = {note::verb::last};
    line.say(said);
    last_told = used < said.size() ? now : -forever;
  }
};

}  // namespace coppice::detail::swarm
