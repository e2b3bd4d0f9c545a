// Averages, and sums of half floats, among simulated ranks.
#include <coppice/builtin_operator.hpp>
#include <coppice/half.hpp>
#include <coppice/planners/algorithm.hpp>

#include <doctest/doctest.h>

#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <vector>

#include "any_form.hpp"

using namespace coppice;
using namespace support;

namespace {

/// Elements take turns: the greatest number, the least, and two that tell the ranks apart.
template <class T>
T to_average(int rank, std::size_t index) {
  if (index % 4 == 0) return std::numeric_limits<T>::max();
  if (index % 4 == 1) return std::numeric_limits<T>::denorm_min();
  return static_cast<T>(index % 4 == 2 ? 1 + rank * rank : 1 + 9 * (index / 4 % 7 == rank % 7U));
}

template <class T>
void check_average(std::span<const T> got, std::size_t first, int ranks) {
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const std::size_t index = first + i;
    if (index % 4 < 2) {
      wrong += got[i] != to_average<T>(0, index);
      continue;
    }
    double sum = 0;
    for (int rank = 0; rank < ranks; ++rank) sum += to_average<T>(rank, index);
    wrong += !(std::abs(got[i] * (ranks / sum) - 1) < 4 * std::numeric_limits<T>::epsilon());
  }
  CHECK(wrong == 0);
}

template <class T>
void average_in_every_way(communicator& comm, std::size_t block, const options& how, int form) {
  const int ranks = comm.size();
  std::vector<T> in(block * ranks);
  for (std::size_t i = 0; i < in.size(); ++i) in[i] = to_average<T>(comm.rank(), i);
  std::vector<T> all = in;
  COPPICE_IN_FORM(form, comm, allreduce, all, average{}, how);
  check_average<T>(all, 0, ranks);
  std::vector<T> first = all;
  comm.broadcast(first, 0);
  CHECK((first == all));

  std::vector<T> out(in.size());
  COPPICE_IN_FORM(form, comm, reduce, in, out, average{}, ranks / 2, how);
  if (comm.rank() == ranks / 2) check_average<T>(out, 0, ranks);

  const std::span<T> own = std::span(in).subspan(comm.rank() * block, block);
  COPPICE_IN_FORM(form, comm, reduce_scatter, in, own, average{}, how);
  check_average<T>(own, comm.rank() * block, ranks);
}

/// One of the plans that only jobs of thousands of ranks get otherwise.
struct as_large_job {
  std::uint64_t choice = 0;

  detail::planned plan(const network& net, const call& what, int kept) const {
    detail::contest field(topology_of(net), what, {}, 0);
    detail::layering layers(net, what, 0);
    detail::layered_shapes(field, layers, net, what).enter_all();
    const detail::candidate& entry = field.entries()[choice % field.entries().size()];
    return detail::build(*entry.how, topology_of(net), what, entry.segment, kept, "layered");
  }
};

/// A sum of 2048 and ones that was rounded at each step would stay 2048.
void check_rounded_once(const network& net, dice& roll, std::size_t block, const options& how) {
  CHECK(simulated_job(net, roll).run([&](communicator& comm) {
    const int ranks = comm.size();
    const auto is_right = [&](const std::vector<float16>& got) {
      return std::ranges::all_of(got, [&](float16 sum) { return sum == float16(2047 + ranks); });
    };
    std::vector<float16> in(block * ranks, 1);
    for (std::size_t i = comm.rank(); i < in.size(); i += ranks) in[i] = 2048;
    for (int form = 0; form < forms; ++form) {
      std::vector<float16> out = in;
      COPPICE_IN_FORM(form, comm, allreduce, out, std::plus{}, how);
      CHECK(is_right(out));
      out = in;
      COPPICE_IN_FORM(form, comm, reduce, out, out, std::plus{}, 1, how);
      CHECK((comm.rank() != 1 || is_right(out)));
      out.assign(block, 0);
      COPPICE_IN_FORM(form, comm, reduce_scatter, in, out, std::plus{}, how);
      CHECK(is_right(out));
    }
  }));
}

}  // namespace

TEST_CASE("an average is right on any network, and neither overflows nor vanishes") {
  for_each_seed(16, [](dice& roll) {
    const int ranks = roll.between(1, 9);
    const network net = ranks < 5 || roll.one_in(5) ? one_host(ranks) : random_network(roll, ranks);
    const std::size_t block = std::array{1, 37, 700, 9000}.at(roll.between(0, 3));
    options how = steered_or_not(roll);
    how.reproducible = roll.one_in(5);
    const int type = roll.between(0, 2);
    CHECK(simulated_job(net, roll).run([&](communicator& comm) {
      for (int form = 0; form < (block > 1000 ? 1 : forms); ++form) {
        if (type == 0) average_in_every_way<float16>(comm, block, how, form);
        if (type == 1) average_in_every_way<float>(comm, block, how, form);
        if (type == 2) average_in_every_way<double>(comm, block, how, form);
      }
    }));
  });
}

TEST_CASE("every named algorithm weighs an average's parts rightly, in a group and when repeated") {
  for_each_seed(2, [](dice& roll) {
    const network net = random_network(roll, roll.between(5, 7));
    const std::size_t block = roll.one_in(2) ? 8 : 400;
    CHECK(
        simulated_job(net, roll, {.planning = {.window_budget = 1}}).run([&](communicator& whole) {
          communicator comm = whole.split(0, -whole.rank());
          std::vector<float16> data(block * comm.size());
          const std::span<float16> front = std::span(data).first(block);
          const auto check = [&](prepared_call step, std::span<float16> got, std::size_t first) {
            for (int turn = 0; turn < 2; ++turn) {
              for (std::size_t i = 0; i < data.size(); ++i)
                data[i] = to_average<float16>(comm.rank(), i);
              step.run();
              check_average<float16>(got, first, comm.size());
            }
          };
          for (const algorithm& named : algorithm::all(512)) {
            INFO(named.name());
            const options how{.planner = named};
            if (named.plans(collective::allreduce))
              check(comm.prepare_allreduce(data, average{}, how), data, 0);
            if (named.plans(collective::reduce_scatter))
              check(comm.prepare_reduce_scatter(data, front, average{}, how), front,
                    comm.rank() * block);
          }
        }));
  });
}

TEST_CASE("the plans of large jobs weigh an average's parts rightly") {
  for_each_seed(4, [](dice& roll) {
    const network net = random_network(roll, 13);
    CHECK(simulated_job(net, roll).run([&](communicator& comm) {
      for (std::uint64_t choice = 0; choice < 8; ++choice) {
        std::vector<float> data(400);
        for (std::size_t i = 0; i < data.size(); ++i) data[i] = to_average<float>(comm.rank(), i);
        comm.allreduce(data, average{}, {.planner = as_large_job{choice}});
        check_average<float>(data, 0, comm.size());
      }
    }));
  });
}

TEST_CASE("a sum of half floats is rounded once if it is short, or within a host") {
  for_each_seed(3, [](dice& roll) {
    const network net = random_network(roll, roll.between(5, 9));
    check_rounded_once(net, roll, roll.between(1, 100), steered_or_not(roll));
  });
  dice roll(1);
  for (const std::size_t block : {3, 300, 20001}) check_rounded_once(one_host(5), roll, block, {});
}

TEST_CASE("half floats in scans, and in reproducible sums") {
  dice roll(1);
  CHECK(simulated_job(one_host(5), roll).run([](communicator& comm) {
    const int me = comm.rank();
    const bfloat16 mine = me == 0 ? 256 : 1;
    bfloat16 sum = 7;
    comm.exclusive_scan(mine, sum, std::plus{});
    CHECK(sum.bits() == bfloat16(me == 0 ? 7 : 255 + me).bits());
    comm.inclusive_scan(mine, sum, std::plus{});
    CHECK(sum.bits() == bfloat16(256 + me).bits());
    comm.allreduce(mine, sum, std::plus{}, {.reproducible = true});
    CHECK(sum.bits() == bfloat16(256).bits());
  }));
}

TEST_CASE("an average is of any floating type, is no scan, and does not match a sum") {
  CHECK(!builtin_operator(element_type::int32, reduction_kind::average).is_defined());
  dice roll(1);
  CHECK(simulated_job(one_host(3), roll).run([](communicator& comm) {
    std::complex<float> number(static_cast<float>(comm.rank()), 5);
    comm.allreduce(std::as_writable_bytes(std::span(&number, 1)),
                   builtin_operator(element_type::complex64, reduction_kind::average));
    CHECK((number == std::complex<float>(1, 5)));
    float value = 1;
    CHECK(code_of([&] { comm.inclusive_scan(value, value, average{}); }) == errc::invalid_argument);
    CHECK(code_of([&] {
            comm.rank() == 0 ? comm.allreduce(value, average{})
                             : comm.allreduce(value, std::plus{});
          }) == errc::mismatch);
  }));
}
