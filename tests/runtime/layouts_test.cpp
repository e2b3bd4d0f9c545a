// Displacements, counts that only the root knows, and calls in place, among simulated ranks.
#include <coppice/layout.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <memory_resource>
#include <numeric>
#include <vector>

#include "any_form.hpp"

using namespace coppice;
using namespace support;

namespace {

using numbers = std::vector<std::uint64_t>;

/// Blocks in any order, with gaps.
struct scattered {
  static constexpr std::uint64_t gap = 77;

  numbers counts;
  numbers starts;
  std::uint64_t length = 1;

  scattered(numbers given, dice& roll) : counts(std::move(given)), starts(counts.size()) {
    std::vector<int> order;
    for (int rank = 0; rank < std::ssize(counts); ++rank)
      order.insert(order.begin() + roll.between(0, rank), rank);
    for (const int rank : order) {
      starts[rank] = length;
      length += counts[rank] + roll.between(0, 2);
    }
  }

  layout places() const { return {counts, starts}; }

  std::span<std::uint64_t> block(numbers& all, int rank) const {
    return std::span(all).subspan(starts[rank], counts[rank]);
  }

  /// Each block counts up from `first(rank)`.
  template <class First>
  numbers filled(First first) const {
    numbers all(length, gap);
    for (int rank = 0; rank < std::ssize(counts); ++rank) {
      const std::span<std::uint64_t> part = block(all, rank);
      std::iota(part.begin(), part.end(), first(rank));
    }
    return all;
  }
};

std::uint64_t label_of(int from, int to = 0) {
  return (from * 100U + to) * std::uint64_t{1'000'000};
}

/// The same at all ranks.
std::uint64_t count_between(int a, int b, std::uint64_t most) {
  const std::uint64_t random = detail::mix(detail::mix(most, a + b), a * b + 1U) >> 8U;
  return random % 5 == 0 ? 0 : random / 5 % most + 1;
}

class layout_trial {
 public:
  layout_trial(communicator& comm, std::uint64_t most, const options& how, int form)
      : comm_(comm), how_(how), form_(form), most_(most) {}

  void with_a_root(bool only_root_knows) {
    const int root = comm_.size() / 2;
    const auto give = [&]() -> detail::count_list {
      if (!only_root_knows) return blocks_.places();
      if (me_ != root) return {};
      return root_layout{blocks_.counts, blocks_.starts};
    };
    numbers all(me_ == root ? blocks_.length : 0, scattered::gap);
    COPPICE_IN_FORM(form_, comm_, gatherv, mine_, all, give(), root, how_);
    CHECK((me_ != root || all == whole_));
    numbers got(mine_.size());
    COPPICE_IN_FORM(form_, comm_, scatterv, all, give(), got, root, how_);
    CHECK((got == mine_));
  }

  void allgather() {
    numbers all(blocks_.length, scattered::gap);
    std::ranges::copy(mine_, blocks_.block(all, me_).begin());
    COPPICE_IN_FORM(form_, comm_, allgatherv, blocks_.block(all, me_), all, blocks_.places(), how_);
    CHECK((all == whole_));
  }

  void reduce_scatter() {
    numbers sums = mine_;
    for (std::uint64_t& each : sums) each *= comm_.size();
    for (const std::uint64_t at : {std::uint64_t{0}, blocks_.starts[me_]}) {
      numbers data = whole_;
      const std::span<std::uint64_t> out = std::span(data).subspan(at, mine_.size());
      COPPICE_IN_FORM(form_, comm_, reduce_scatterv, data, out, blocks_.places(), std::plus{},
                      how_);
      numbers expected = whole_;
      std::ranges::copy(sums, std::span(expected).subspan(at).begin());
      CHECK((data == expected));
    }
  }

  void alltoall() {
    numbers data(most_ * comm_.size());
    numbers expected = data;
    for (std::size_t i = 0; i < data.size(); ++i) {
      data[i] = label_of(me_, static_cast<int>(i / most_)) + i % most_;
      expected[i] = label_of(static_cast<int>(i / most_), me_) + i % most_;
    }
    COPPICE_IN_FORM(form_, comm_, alltoall, data, data, how_);
    CHECK((data == expected));
  }

  void alltoallv() {
    const scattered sent(counts_of(me_), roll_);
    const scattered received(counts_of(me_), roll_);
    const auto from_each = [&](int from) { return label_of(from, me_); };
    numbers in = sent.filled([&](int to) { return label_of(me_, to); });
    numbers out(received.length, scattered::gap);
    COPPICE_IN_FORM(form_, comm_, alltoallv, in, sent.places(), out, received.places());
    CHECK((out == received.filled(from_each)));
    COPPICE_IN_FORM(form_, comm_, alltoallv, in, sent.places(), in, sent.places());
    CHECK((in == sent.filled(from_each)));
  }

 private:
  numbers counts_of(int rank) const {
    numbers counts(comm_.size());
    for (int other = 0; other < comm_.size(); ++other)
      counts[other] = count_between(rank, other, most_);
    return counts;
  }

  communicator& comm_;
  const options& how_;
  int form_;
  std::uint64_t most_;
  int me_ = comm_.rank();
  dice roll_{label_of(me_, form_)};  // so each rank and each call has displacements of its own
  scattered blocks_{counts_of(0), roll_};
  numbers whole_ = blocks_.filled([](int rank) { return label_of(rank); });
  numbers mine_{blocks_.block(whole_, me_).begin(), blocks_.block(whole_, me_).end()};
};

bool has_all_routes(const network& net) {
  for (int pair = 0; pair < net.size() * net.size(); ++pair) {
    if (!topology_of(net).route_between(pair / net.size(), pair % net.size()).exists())
      return false;
  }
  return true;
}

template <class Call>
std::string cause_of(Call call) {
  try {
    call();
  } catch (const error& why) {
    return why.what();
  }
  return "no error";
}

}  // namespace

TEST_CASE("blocks lie where their layouts say, in place too, and gaps are untouched") {
  for_each_seed(14, [](dice& roll) {
    const int ranks = roll.between(1, 7);
    const network net = ranks < 5 ? one_host(ranks) : random_network(roll, ranks);
    const std::uint64_t most = std::array{2, 300, 20000}.at(roll.between(0, 2));
    const options how = steered_or_not(roll);
    const bool is_direct = has_all_routes(net);
    CHECK(simulated_job(net, roll, {.planning = {.window_budget = 1}}).run([&](communicator& comm) {
      for (int form = most > 1000 ? 3 : 0; form < forms; ++form) {
        layout_trial trial(comm, most, how, form);
        if (is_direct) trial.with_a_root(true);
        trial.with_a_root(false);
        trial.allgather();
        trial.reduce_scatter();
        trial.alltoall();
        if (is_direct) trial.alltoallv();
      }
    }));
  });
}

TEST_CASE("a long call in place gives its extra memory back") {
  struct tally final : std::pmr::memory_resource {
    std::size_t held = 0;

    void* do_allocate(std::size_t bytes, std::size_t alignment) override {
      held += bytes;
      return std::pmr::new_delete_resource()->allocate(bytes, alignment);
    }
    void do_deallocate(void* start, std::size_t bytes, std::size_t alignment) override {
      held -= bytes;
      std::pmr::new_delete_resource()->deallocate(start, bytes, alignment);
    }
    bool do_is_equal(const memory_resource& other) const noexcept override {
      return this == &other;
    }
  } memory;
  dice roll(1);
  CHECK(simulated_job(one_host(1), roll, {.engine = {.memory = &memory}})
            .run([&](communicator& comm) {
              std::vector<std::array<char, 4096>> data(9000);
              comm.alltoall(data, data);
              CHECK(memory.held < 1'000'000);
            }));
}

TEST_CASE("a wrong layout is refused, and the communicator goes on") {
  dice roll(1);
  CHECK(simulated_job(one_host(2), roll).run([](communicator& comm) {
    const numbers counts{2, 2};
    numbers mine(2);
    numbers all(5);
    const auto gathering = [&](const numbers& starts) {
      return cause_of([&] { comm.allgatherv(mine, all, layout{counts, starts}); });
    };
    CHECK(gathering({2, 1}).ends_with("the output's blocks of ranks 1 and 0 overlap"));
    CHECK(gathering({0, 4}).ends_with("of 2 elements at 4, ends beyond the output, which has 5"));
    CHECK(mentions(gathering({0, ~std::uint64_t{0}}), "ends beyond the output"));
    CHECK(gathering({0, 2, 4}).ends_with("there are 3 displacements for 2 ranks"));
    CHECK(cause_of([&] {
            comm.allgatherv(mine, all, root_layout{counts});
          }).ends_with("root_layout"));
    const numbers same{1, 1};
    all = {0, 1, 2, 3, 4};
    comm.scatterv(all, layout{counts, same}, mine, 0);  // blocks that are only read may overlap
    CHECK((mine == numbers{1, 2}));
  }));
}

TEST_CASE("a rank that disagrees with the root's counts is a mismatch") {
  for (const int sent : {0, 1, 2, 3}) {
    dice roll(sent);
    std::string causes;
    CHECK(simulated_job(one_host(2), roll).run([&](communicator& comm) {
      const numbers counts{0, sent == 1 ? 0U : 2U};
      numbers all(counts[1]);
      const std::string cause = cause_of([&] {
        if (comm.rank() == 1) {
          comm.gatherv(numbers(sent), all, {}, 0);
        } else if (sent == 2) {
          comm.gatherv(numbers(), all, counts, 0);  // as if all ranks knew them
        } else {
          comm.gatherv(numbers(), all, root_layout{counts}, 0);
        }
        comm.barrier();
        comm.barrier();  // a block that the root expects none of is found only when it comes
      });
      if (cause != "no error") CHECK(comm.failure().value().code() == errc::mismatch);
      causes += cause;
    }));
    INFO(causes);
    CHECK(mentions(causes, sent == 2 ? "root_layout" : "gatherv"));
  }
}
