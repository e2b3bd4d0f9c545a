// What the job does for sends and receives beyond what it does for any call.
#pragma once

#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/operation.hpp>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// A send and an open receive together are a `send_receive`.
inline std::string_view name_of_call(std::span<const invocation> calls) {
  const matching last = calls.back().match;
  if (!is_open(last)) return name_of(calls.front());
  if (calls.size() > 1) return "send_receive";
  return last == matching::peek ? "probe" : "receive_some";
}

/// These faults leave it open which message was meant, so the call takes no place in any order.
inline void check_messages(std::span<const invocation> calls, std::uint32_t key, int rank,
                           int size) {
  const invocation& last = calls.back();
  if (last.match == matching::fixed) return;
  const auto reject = [&](std::initializer_list<text_piece> cause) {
    throw error(errc::invalid_argument,
                concat({name_of_call(calls), " at rank ", rank, ": ", concat(cause)}), rank);
  };
  for (const invocation& made : calls) {
    const bool open = is_open(made.match);
    if (!open && key == any_key) reject({"any_key is only for receive_some and probe"});
    if ((made.root >= 0 && made.root < size) || (open && made.root == any_rank)) continue;
    reject({"peer ", made.root, " is out of range for a job of ", size, " ranks",
            made.root == any_rank && !made.sends ? "; any_rank is only for receive_some" : ""});
  }
  const std::span<const std::byte> outgoing = calls.front().input;
  const auto in = reinterpret_cast<std::uintptr_t>(outgoing.data());
  const auto out = reinterpret_cast<std::uintptr_t>(last.output.data());
  if (!outgoing.empty() && !last.output.empty() && in < out + last.output.size() &&
      out < in + outgoing.size()) {
    reject({"the outgoing and the incoming buffer overlap"});
  }
}

/// An open receive has no plan until it is matched.
inline std::span<const invocation> planned_among(std::span<const invocation> calls) {
  return is_open(calls.back().match) ? calls.first(calls.size() - 1) : calls;
}

/// Whether it may have to end before a message has matched it. Any other receive takes its number
/// at once and makes room for the message, which saves a long one half a round trip.
inline bool may_end_unmatched(const invocation& made, const options& how, bool blocking) {
  return made.match != matching::fixed && !made.sends && (!blocking || how.deadline);
}

/// Completes the planned `parts` of a call whose last invocation is `made`.
inline void add_matching(std::vector<ready_call>& parts, const invocation& made, const options& how,
                         bool blocking, const group& among, const network& net) {
  if (!is_open(made.match)) {
    if (may_end_unmatched(made, how, blocking)) parts.back().wanted.match = made.match;
    return;
  }
  const int rank = made.root == any_rank ? any_rank : among.members[made.root];
  const int me = among.members[among.rank];
  if (rank != any_rank && rank != me && !net.reaches(rank, me)) {
    fail(errc::invalid_network, {name_of_call({&made, 1}), ": there is no route from ",
                                 net.place_of(rank), " to ", net.place_of(me)});
  }
  parts.push_back({.data = operands_of(made),
                   .wanted = {made.match, rank, how.key, made.output.size(), made.element_size}});
}

}  // namespace coppice::detail
