#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <deque>

#include "../support/expected.hpp"
#include "scripted_job.hpp"

namespace support {

using namespace coppice;

/// A job whose calls check their own results.
class checked_job : public scripted_job {
 public:
  checked_job(const network& net, dice& roll, const detail::job_settings& settings = {})
      : scripted_job(net, roll, settings), ranks_(net.size()) {}

  int completed = 0;

  /// `rank` is in the group.
  act collective_at(int rank, const call& what, bool in_place = false,
                    const std::vector<int>& among = {}) {
    const int ranks = among.empty() ? ranks_ : static_cast<int>(among.size());
    const detail::buffer_shape shape = detail::shape_of(what, rank, ranks);
    std::vector<affine>& in = buffers_.emplace_back(inputs(rank, shape.input * what.count, salt_));
    std::vector<affine>& out =
        in_place && shape.output > 0 ? in : buffers_.emplace_back(shape.output * what.count);
    if (what.kind == collective::broadcast && rank == what.root)
      out = inputs(rank, what.count, salt_);
    const detail::reducer reduction = what.order == operand_order::any
                                          ? detail::reducer_of<affine>(add_)
                                          : detail::reducer_of<affine>(compose_);
    return {.call = detail::invocation{what.kind, sizeof(affine), std::as_bytes(std::span(in)),
                                       std::as_writable_bytes(std::span(out)), what.root,
                                       detail::reduces(what.kind) ? reduction : detail::reducer{}},
            .how = {.reproducible = what.order == operand_order::serial},
            .then =
                [this, what, rank, ranks, &in, &out, salt = salt_] {
                  ++completed;
                  INFO(name_of(what.kind), " of ", what.count, " at rank ", rank);
                  if (what.kind != collective::barrier)
                    CHECK(out == expected_output(what, rank, ranks, salt));
                  release(in, out);
                },
            .otherwise = [&in, &out] { release(in, out); },
            .among = among};
  }

  act message_at(int rank, int from, int to, std::uint64_t count, std::uint32_t key = 0) {
    std::vector<affine>& data = buffers_.emplace_back(inputs(rank, count, key));
    const auto raw = std::as_writable_bytes(std::span(data));
    detail::invocation made{collective::send_receive, sizeof(affine), {}, raw, from};
    if (rank == from)
      made = {.kind = made.kind,
              .element_size = sizeof(affine),
              .input = raw,
              .root = to,
              .sends = true};
    return {.call = made, .how = {.key = key}, .then = [this, &data, from, count, key] {
              ++completed;
              CHECK(data == inputs(from, count, key));
            }};
  }

  void everywhere(const call& what, const any_planner& planner = {}) {
    for (int rank = 0; rank < ranks_; ++rank) {
      act next = collective_at(rank, what);
      next.how.planner = planner;
      add(rank, std::move(next));
    }
    ++salt_;
  }

  void check_no_failure() const {
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::optional<error>& what = failure(rank);
      CHECK(std::string(what ? what->what() : "") == "");
    }
  }

  /// The cause that a rank failed with, which must be of that code.
  std::string cause_at(int rank, errc code) const {
    const error what = failure(rank).value_or(error(errc::closed, "no failure"));
    const std::string cause = what.what();
    INFO("rank ", rank, ": ", cause);
    CHECK(what.code() == code);
    return cause;
  }

 private:
  /// So that a sanitizer sees any later use.
  static void release(std::vector<affine>& in, std::vector<affine>& out) {
    std::vector<affine>().swap(in);
    std::vector<affine>().swap(out);
  }

  int ranks_;
  std::uint64_t salt_ = 0;
  std::deque<std::vector<affine>> buffers_;
  commutative<add_members> add_{{}};
  compose compose_;
};

inline network flat_network(int ranks) {
  network_description one_site{.places = {{.name = "site"}}};
  for (int rank = 0; rank < ranks; ++rank) one_site.places[0].ranks.push_back(rank);
  return network(one_site);
}

inline call random_call(dice& roll, int ranks) {
  constexpr std::array<std::uint64_t, 6> counts{0, 1, 5, 700, 3001, 20000};
  const auto kind = static_cast<collective>(roll.between(0, 8));
  const std::uint64_t count = counts.at(roll.between(0, detail::has_blocks(kind) ? 4 : 5));
  const auto order = static_cast<operand_order>(std::max(0, roll.between(-2, 2)));
  return {kind, count, sizeof(affine), roll.between(0, ranks - 1), order};
}

inline bool mentions(const std::string& text, const std::string& words) {
  return text.find(words) != std::string::npos;
}

template <class Work>
std::error_code code_of(Work work) {
  std::error_code code;
  detail::without_throwing(code, work);
  return code;
}

/// Each run follows from its seed, which a failure shows: COPPICE_TEST_SEED replays one, and
/// COPPICE_TEST_SEEDS hunts for longer.
template <class Run>
void for_each_seed(int usual, Run run) {
  const auto number = [](const char* name, int otherwise) {
    const char* const asked = std::getenv(name);
    return asked ? static_cast<int>(std::strtol(asked, nullptr, 10)) : otherwise;
  };
  const int only = number("COPPICE_TEST_SEED", -1);
  const int end = only >= 0 ? only + 1 : number("COPPICE_TEST_SEEDS", usual);
  for (int seed = std::max(only, 0); seed < end; ++seed) {
    INFO("COPPICE_TEST_SEED=", seed);
    simulated_job::seed = seed;
    dice roll(seed);
    run(roll);
  }
}

}  // namespace support
