// Derives a program from a rank's steps: dependencies from list order and overlapping bytes, and
// a window for each scratch buffer.
#pragma once

#include <coppice/detail/base/blocks.hpp>
#include <coppice/detail/base/min_queue.hpp>
#include <coppice/error.hpp>
#include <coppice/schedule/detail/interval_map.hpp>
#include <coppice/schedule/detail/program.hpp>
#include <coppice/schedule/schedule.hpp>

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

inline constexpr std::uint64_t one_segment_windows = 0;
inline constexpr std::uint64_t unlimited_windows = std::numeric_limits<std::uint64_t>::max();

struct compile_options {
  int rank = 0;
  int ranks = 1;
  bool in_place = false;  // the input is the output
  std::uint64_t window_budget = unlimited_windows;
  const buffer_sizes* sizes = nullptr;   // if the call does not tell them
  bool to_itself = false;                // a message, whose other end may be this rank too
  std::span<const int> other_leaders{};  // through which steps may cross to `other_sites`
  std::size_t staging_buffers = 0;       // the last of the scratch, which is kept whole
  std::optional<std::uint64_t> output_in_input{};  // where it begins there
  bool widened = false;  // copies from the input and to the output convert
  folding folds = folding::never;
};

class compiler {
 public:
  compiler(const rank_schedule& part, const call& what, const compile_options& options)
      : part_(part), element_(what.element_size), options_(options) {
    const buffer_sizes sizes =
        options.sizes ? *options.sizes : sizes_of(what, options.rank, options.ranks);
    add_buffer(sizes.input);
    add_buffer(sizes.output);
    for (const std::uint64_t size : part.scratch) add_buffer(size);
    for (buffer& home : std::span(buffers_).last(options.staging_buffers)) home.is_whole = true;
    out_.widened = options.widened;
  }

  program run() && {
    for (step_ = 0; step_ < std::ssize(part_.steps); ++step_) add_step(part_.steps[step_]);
    end_fold();
    lay_out_scratch();
    for (const int leader : options_.other_leaders) add_steered_link(leader);
    for (int id = 0; id < std::ssize(out_.tasks); ++id) finish_task(id);
    for (const rank_schedule::pace& pace : part_.paces) {
      const int link = out_.link_to(pace.peer);
      if (link < 0) continue;
      out_.links[link].pace = pace.limit;
      out_.links[link].binding = pace.binding;
    }
    return std::move(out_);
  }

 private:
  /// A task's touch of a buffer: the byte at offset x is at its position x + shift.
  struct touch {
    int task = -1;
    std::uint64_t shift = 0;
  };

  struct history {
    touch first_write{};
    touch last_write{};
    std::vector<touch> reads{};  // since the last write
  };

  struct buffer {
    std::uint64_t size = 0;
    std::uint64_t largest_segment = 0;
    bool is_whole = false;
    interval_map<history> uses{};
  };

  [[noreturn]] void reject(const char* cause) const {
    fail(errc::invalid_schedule, {"step ", step_, " of rank ", options_.rank, " ", cause});
  }

  int add_buffer(std::uint64_t size) {
    buffers_.emplace_back().size = size;
    return static_cast<int>(buffers_.size()) - 1;
  }

  std::vector<piece> pieces_of(const std::vector<byte_range>& ranges) const {
    std::vector<piece> pieces;
    std::uint64_t position = 0;
    for (byte_range range : ranges) {
      if (range.buffer < 0 ||
          range.buffer >= byte_range::first_scratch + std::ssize(part_.scratch) ||
          range.size > buffers_[range.buffer].size ||
          range.offset > buffers_[range.buffer].size - range.size) {
        reject("reaches outside a buffer");
      }
      if (range.offset % element_ != 0 || range.size % element_ != 0) reject("splits an element");
      if (options_.in_place && range.buffer == byte_range::input) range.buffer = byte_range::output;
      if (range.size > 0) pieces.push_back({range, position});
      position += range.size;
    }
    return pieces;
  }

  static std::uint64_t length_of(const std::vector<piece>& pieces) {
    return pieces.empty() ? 0 : pieces.back().position + pieces.back().size;
  }

  void add_step(const step& next) {
    if (next.segment == 0) reject("has no segment size");
    if (next.after >= step_) reject("comes after a later step");
    for (const byte_range& range : next.target) {
      if (range.buffer == byte_range::input) reject("writes to the input");
    }
    task work{.kind = next.kind, .step = step_, .lead = next.lead};
    work.left = pieces_of(next.source);
    work.target = pieces_of(next.target);
    work.length = length_of(next.kind == action::send ? work.left : work.target);
    work.segment = ceil_div(std::min(next.segment, work.length), element_) * element_;
    if (work.length == 0) reject("moves nothing");
    if (length_of(work.left) != (next.kind == action::receive ? 0 : work.length)) {
      reject("has a source and a target of different lengths");
    }
    if (next.after >= 0) {
      const int earlier = last_task_of_[next.after];
      work.needs.push_back({.theirs = out_.tasks[earlier].length, .task = earlier});
    }
    const bool combines = next.kind == action::reduce || next.kind == action::combine;
    if (combines && options_.folds != folding::never) {
      add_to_fold(next, work);
    } else {
      end_fold();
      add_plain(next, std::move(work));
    }
    last_task_of_.push_back(static_cast<int>(out_.tasks.size()) - 1);
  }

  void add_plain(const step& next, task work) {
    if (next.kind == action::reduce) {
      work.kind = action::combine;
      work.right = add_arrival(next, work);
      if (next.peer_first) std::swap(work.left, work.right);
    } else if (next.kind == action::combine) {
      work.right = std::exchange(work.left, work.target);
    } else if (next.kind == action::copy && options_.widened) {
      if (work.left.front().buffer == byte_range::input) work.how = task::method::widen;
      if (work.target.front().buffer == byte_range::output) work.how = task::method::narrow;
    }
    add_task(std::move(work), next.peer);
  }

  /// The receive of a reduce. Returns where its bytes go.
  std::vector<piece> add_arrival(const step& next, task arrival) {
    arrival.kind = action::receive;
    arrival.feeds_next = true;
    arrival.peer_first = next.peer_first;
    arrival.left.clear();
    arrival.target = {{{add_buffer(arrival.length), 0, arrival.length}}};
    add_task(std::move(arrival), next.peer);
    return out_.tasks.back().target;
  }

  static bool are_same(const std::vector<piece>& a, const std::vector<piece>& b) {
    return std::ranges::equal(a, b, [](const piece& x, const piece& y) {
      return x.buffer == y.buffer && x.offset == y.offset && x.size == y.size;
    });
  }

  /// Operators that fold are commutative, so what is added always comes last.
  void add_to_fold(const step& next, const task& work) {
    const bool arrives = next.kind == action::reduce;
    const std::vector<piece>& held = arrives ? work.left : work.target;
    const bool goes_on = next.weights.held > 1 && options_.folds != folding::in_pairs &&
                         fold_.operands.size() < task::most_operands &&
                         are_same(fold_.target, held) && are_same(fold_.target, work.target);
    if (!goes_on) {
      end_fold();
      fold_ = {.kind = action::combine,
               .step = step_,
               .length = work.length,
               .how = task::method::fold,
               .target = work.target,
               .operands = {{held, next.weights.held}}};
    } else {
      out_.tasks.back().feeds_next = false;
    }
    fold_.operands.push_back({arrives ? add_arrival(next, work) : work.left, next.weights.added});
  }

  void end_fold() {
    if (fold_.operands.empty()) return;
    task work = std::exchange(fold_, {});
    if (work.operands.size() == 2 && options_.folds == folding::of_three_or_more) {
      work.how = task::method::plain;
      work.left = std::move(work.operands[0].pieces);
      work.right = std::move(work.operands[1].pieces);
      work.operands.clear();
      if (!out_.tasks.empty() && out_.tasks.back().feeds_next) out_.tasks.back().peer_first = false;
    }
    add_task(std::move(work), -1);
  }

  void add_task(task added, int peer) {
    const int id = static_cast<int>(out_.tasks.size());
    task& work = out_.tasks.emplace_back(std::move(added));
    for (const piece& part : work.left) record(id, part, false);
    for (const piece& part : work.right) record(id, part, false);
    for (const task::operand& each : work.operands) {
      for (const piece& part : each.pieces) record(id, part, false);
    }
    for (const piece& part : work.target) record(id, part, true);
    if (work.kind != action::send && work.kind != action::receive) {
      work.segment = element_;  // local work takes whatever has come
      return;
    }
    if (peer == other_sites && !options_.other_leaders.empty()) {
      work.steered = true;
      return (work.kind == action::send ? out_.border.sends : out_.border.receives).push_back(id);
    }
    if (peer < 0 || peer >= options_.ranks || (peer == options_.rank && !options_.to_itself))
      reject("has no valid peer");
    work.link = out_.link_to(peer);
    if (work.link < 0) {
      work.link = static_cast<int>(out_.links.size());
      out_.by_peer.insert(out_.by_peer.begin() + out_.position_of(peer), work.link);
      out_.links.push_back({.peer = peer});
    }
    program::link& link = out_.links[work.link];
    std::vector<int>& streams = work.kind == action::send ? link.sends : link.receives;
    work.stream = static_cast<int>(streams.size());
    streams.push_back(id);
    if (work.kind == action::receive) link.inbound += work.length;
  }

  /// What it will carry is not known, so its two tasks only stand for the conversation.
  void add_steered_link(int leader) {
    const int link = static_cast<int>(out_.links.size());
    const int id = static_cast<int>(out_.tasks.size());
    out_.by_peer.insert(out_.by_peer.begin() + out_.position_of(leader), link);
    out_.links.push_back({.peer = leader, .sends = {id}, .receives = {id + 1}});
    for (const action kind : {action::send, action::receive})
      out_.tasks.push_back(
          {.kind = kind, .link = link, .length = std::uint64_t{1} << 62U, .steered = true});
  }

  /// Makes `later` wait for `earlier` on the offsets from `begin` to `end`.
  void order(touch earlier, touch later, std::uint64_t begin, std::uint64_t end) {
    if (earlier.task < 0 || later.task < 0 || earlier.task == later.task) return;
    out_.tasks[later.task].needs.push_back(
        {begin + later.shift, begin + earlier.shift, end - begin, earlier.task});
  }

  void order_after_all(const history& past, touch later, std::uint64_t begin, std::uint64_t end) {
    if (past.reads.empty()) order(past.last_write, later, begin, end);
    for (const touch& read : past.reads) order(read, later, begin, end);
  }

  void record(int id, piece part, bool writes) {
    if (options_.output_in_input && part.buffer == byte_range::output) {
      part.buffer = byte_range::input;
      part.offset += *options_.output_in_input;
    }
    buffer& home = buffers_[part.buffer];
    home.largest_segment = std::max(home.largest_segment, out_.tasks[id].segment);
    const touch mine{id, part.position - part.offset};
    home.uses.for_each(part.offset, part.offset + part.size,
                       [&](std::uint64_t begin, std::uint64_t end, history& past) {
                         if (writes) {
                           order_after_all(past, mine, begin, end);
                           past = {past.first_write.task < 0 ? mine : past.first_write, mine};
                         } else {
                           order(past.last_write, mine, begin, end);
                           past.reads.push_back(mine);
                         }
                       });
  }

  /// Buffers fill at rates in proportion to their lengths, so that is how they share the budget.
  void lay_out_scratch() {
    const auto scratch = std::span(buffers_).subspan(byte_range::first_scratch);
    std::uint64_t total = 1;
    for (const buffer& home : scratch) total += home.is_whole ? 0 : home.size;
    const std::uint64_t segments = options_.window_budget == one_segment_windows ? 1 : 2;
    std::uint64_t least_segment = unlimited_windows;
    for (const task& work : out_.tasks) {
      if (work.link >= 0) least_segment = std::min(least_segment, work.segment);
    }
    for (buffer& home : scratch) {
      // What only local work touches must not be worked through element by element.
      if (!out_.links.empty()) home.largest_segment = std::max(home.largest_segment, least_segment);
      const std::uint64_t share = mul_div(options_.window_budget, home.size, total);
      const std::uint64_t wanted =
          home.is_whole ? home.size
                        : std::max(share - share % element_, segments * home.largest_segment);
      const std::uint64_t window = std::max(element_, std::min(wanted, home.size));
      out_.scratch.push_back({out_.scratch_bytes, window});
      out_.scratch_bytes += ceil_div(window, 64) * 64;
      out_.staged_bytes += home.is_whole ? window : 0;
      if (window < home.size) reuse_window(home, window);
    }
  }

  /// A byte's first write waits for the last uses of the byte that lay in its slot.
  void reuse_window(buffer& home, std::uint64_t window) {
    interval_map<history> earlier = home.uses;
    home.uses.for_each(window, home.size, [&](auto begin, auto end, const history& present) {
      const touch writer{present.first_write.task, present.first_write.shift + window};
      if (writer.task >= 0) out_.tasks[writer.task].window = window;
      earlier.for_each(begin - window, end - window, [&](auto from, auto to, const history& past) {
        order_after_all(past, writer, from, to);
      });
    });
  }

  void finish_task(int id) {
    std::vector<dependency> unsorted;
    unsorted.swap(out_.tasks[id].needs);
    for (int i = 0; i < std::ssize(unsorted); ++i) {
      by_position_.push(static_cast<std::int64_t>(unsorted[i].position), i);
    }
    while (!by_position_.empty()) {
      const dependency& need = out_.tasks[id].needs.emplace_back(unsorted[by_position_.pop().id]);
      std::vector<int>& wakes = out_.tasks[need.task].wakes;
      if (wakes.empty() || wakes.back() != id) wakes.push_back(id);
    }
  }

  const rank_schedule& part_;
  std::uint64_t element_;
  compile_options options_;
  std::vector<buffer> buffers_;
  std::vector<int> last_task_of_;
  min_queue by_position_;
  int step_ = 0;
  task fold_;  // that later steps may still add to
  program out_;
};

inline program compile(const rank_schedule& part, const call& what,
                       const compile_options& options) {
  if (what.element_size == 0) fail(errc::invalid_argument, {"the element size is 0"});
  return compiler(part, what, options).run();
}

/// The task at the other end of a send or a receive of `rank`, or -1.
inline int counterpart(const std::vector<program>& all, int rank, const task& work) {
  const program& theirs = all[all[rank].links[work.link].peer];
  const int link = theirs.link_to(rank);
  if (link < 0) return -1;
  const std::vector<int>& streams =
      work.kind == action::send ? theirs.links[link].receives : theirs.links[link].sends;
  return work.stream < std::ssize(streams) ? streams[work.stream] : -1;
}

/// Compiles every rank, and checks that sends and receives pair up.
inline std::vector<program> compile_all(const schedule& plan, bool in_place,
                                        std::uint64_t window_budget) {
  const int ranks = static_cast<int>(plan.ranks.size());
  const std::size_t n = ranks;
  if (is_uneven(plan.what.kind) &&
      plan.what.counts.size() != (plan.what.kind == collective::alltoallv ? n * n : n)) {
    fail(errc::invalid_schedule, {plan.what.counts.size(), " counts do not fit ", ranks, " ranks"});
  }
  std::vector<program> all;
  all.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const bool aliased = in_place && shape_of(plan.what, rank, ranks).output > 0;
    all.push_back(compile(plan.ranks[rank], plan.what, {rank, ranks, aliased, window_budget}));
  }
  for (int rank = 0; rank < ranks; ++rank) {
    for (const task& work : all[rank].tasks) {
      if (work.link < 0) continue;
      const int peer = all[rank].links[work.link].peer;
      const int other = counterpart(all, rank, work);
      if (other < 0 || all[peer].tasks[other].length != work.length) {
        fail(errc::invalid_schedule, {"step ", work.step, " of rank ", rank,
                                      " has no step of its length to meet at rank ", peer});
      }
    }
  }
  return all;
}

}  // namespace coppice::detail
