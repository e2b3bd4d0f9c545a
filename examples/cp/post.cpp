#include "post.hpp"

#include <coppice/runtime/replication.hpp>
#include <coppice/survey.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

#include "text.hpp"

namespace cp {
namespace {

/// The ranks of a place have the same routes, so two of each stand for all.
bool has_all_routes(const coppice::network& net) {
  std::map<std::string, int> seen;
  std::vector<int> some;
  for (int rank = 0; rank < net.size(); ++rank) {
    if (++seen[net.place_of(rank)] > 2) continue;
    const auto is_linked = [&](int other) {
      return net.reaches(rank, other) && net.reaches(other, rank);
    };
    if (!std::ranges::all_of(some, is_linked)) return false;
    some.push_back(rank);
  }
  return true;
}

}  // namespace

void doorbell::ring() {
  const std::scoped_lock lock(mutex_);
  rung_ = true;
  changed_.notify_all();
}

bool doorbell::await(std::chrono::milliseconds longest) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, longest, [&] { return rung_; });
  return std::exchange(rung_, false);
}

post::post(coppice::communicator& comm, bool among_all, std::shared_ptr<doorbell> bell)
    : me_(comm.rank()),
      among_all_(among_all),
      fully_linked_(has_all_routes(coppice::network_of(comm))),
      bell_(std::move(bell)),
      way_(comm.size()),
      lost_(comm.size()) {
  if (among_all && !fully_linked_) {
    throw std::runtime_error("a standing job needs routes between all of its ranks");
  }
  std::iota(way_.begin(), way_.end(), 0);
  if (!among_all) find_ways(comm);
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (rank == me_ || way_[rank] != rank) continue;
    line made{comm.group({std::min(me_, rank), std::max(me_, rank)})};
    listen(lines_.emplace(rank, std::move(made)).first->second, false);
  }
}

/// Along a tree of the shortest ways from rank 0.
void post::find_ways(const coppice::communicator& comm) {
  std::vector<int> parent(comm.size(), -1);
  std::vector<int> reached{0};
  for (std::size_t next = 0; next < reached.size() && std::ssize(reached) < comm.size(); ++next) {
    for (int rank = 1; rank < comm.size(); ++rank) {
      if (parent[rank] >= 0 || !coppice::are_linked(comm, reached[next], rank)) continue;
      parent[rank] = reached[next];
      reached.push_back(rank);
    }
  }
  if (std::ssize(reached) < comm.size()) {
    throw std::runtime_error("some ranks have no routes to and from rank 0, even through others");
  }
  for (const int rank : reached) {
    if (rank == me_) continue;
    way_[rank] = parent[me_];
    if (parent[rank] == me_) way_[rank] = rank;
    if (rank != 0 && parent[rank] != me_) way_[rank] = way_[parent[rank]];
    if (me_ != 0 && parent[rank] == me_) dependents_.push_back(rank);
  }
}

void post::send(int to, letter message) {
  message.from = me_;
  forward(to, std::move(message));
}

void post::forward(int to, letter message) {
  if (to == me_) {
    inbox_.push_back(std::move(message));
    return bell_->ring();
  }
  const auto found = lines_.find(way_.at(to));
  if (found == lines_.end() || lost_[to]) return;
  coppice::communicator& pair = found->second.pair;
  const auto going = std::make_shared<delivery>();
  going->outside = {message.what,    message.from,   to,
                    message.edition, message.number, message.text.size()};
  going->text = std::move(message.text);
  const auto start = [&](auto& data) {
    std::error_code refused;  // and then the line's receive fails too
    coppice::request started = pair.isend(data, 1 - pair.rank(), {}, refused);
    if (!refused) started.then([going](std::error_code /*code*/) {});
  };
  start(going->outside);
  if (!going->text.empty()) start(going->text);
}

void post::listen(line& with, bool for_text) {
  if (!for_text) with.coming = std::make_shared<delivery>();
  delivery& next = *with.coming;
  next.outcome = delivery::state::running;
  if (for_text) next.text.resize(next.outside.size);
  const auto end = [coming = with.coming, bell = bell_](std::error_code code) {
    coming->outcome = code ? delivery::state::failed : delivery::state::done;
    bell->ring();
  };
  const int other = 1 - with.pair.rank();
  std::error_code refused;
  coppice::request started = for_text ? with.pair.ireceive(next.text, other, {}, refused)
                                      : with.pair.ireceive(next.outside, other, {}, refused);
  refused ? end(refused) : started.then(end);
}

void post::read(int next, line& with) {
  while (with.coming->outcome == delivery::state::done) {
    const envelope outside = with.coming->outside;
    const bool has_more = with.coming->text.size() < outside.size;
    if (!has_more) {
      letter came{outside.what, outside.edition, outside.number, std::move(with.coming->text),
                  outside.from};
      if (came.what >= topic::lost) {
        lose(static_cast<int>(outside.number), next, std::move(came));
      } else {
        forward(static_cast<int>(outside.to), std::move(came));
      }
    }
    listen(with, has_more);
  }
  if (with.coming->outcome != delivery::state::failed || lost_[next]) return;
  const std::optional<coppice::error> why = with.pair.failure();
  const bool is_silent = why && why->code() == coppice::errc::timed_out;
  const letter loss{is_silent ? topic::silenced : topic::lost, 0, 0,
                    printable(why ? why->what() : "it has left")};
  for (int gone = 0; gone < std::ssize(way_); ++gone) {
    if (gone != me_ && way_[gone] == next) lose(gone, next, loss);
  }
}

void post::lose(int rank, int by_way_of, letter why) {
  if (lost_.at(rank)) return;
  lost_[rank] = true;
  why.number = rank;
  for (const auto& [other, with] : lines_) {
    if (!among_all_ && me_ != 0 && other != by_way_of) send(other, why);
  }
  inbox_.push_back(std::move(why));
}

std::vector<letter> post::take() {
  for (auto& [rank, with] : lines_) read(rank, with);
  return std::exchange(inbox_, {});
}

}  // namespace cp
