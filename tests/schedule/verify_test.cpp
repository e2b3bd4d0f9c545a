#include <coppice/schedule/verify.hpp>

#include <doctest/doctest.h>

#include "by_hand.hpp"

#include <string>

namespace verify_test {

using namespace coppice;
using namespace by_hand;
using doctest::Contains;

std::string flaw_in(const call& what, std::initializer_list<std::vector<step>> ranks) {
  try {
    verify(schedule_of(what, ranks));
  } catch (const error& failure) {
    CHECK(failure.code() == errc::invalid_schedule);
    return failure.what();
  }
  return "none";
}

#define CHECK_FLAW(flaw, ...) CHECK(flaw_in(__VA_ARGS__).c_str() == Contains(flaw))

TEST_CASE("verify names bytes that are missing or misplaced") {
  const call what{collective::broadcast, 8};
  CHECK_FLAW("none", what, {{send(1, output(8))}, {receive(0, output(8))}});
  CHECK_FLAW("byte 7 of rank 1 is never written", what,
             {{send(1, output(7))}, {receive(0, output(7))}});
  CHECK_FLAW("byte 0 of rank 1 is from the wrong offset", what,
             {{send(1, output(4)), send(1, output(4, 4))},
              {receive(0, output(4, 4)), receive(0, output(4))}});
  CHECK_FLAW(
      "step 0 of rank 1 reads undefined bytes", what,
      {{send(1, output(8))}, {send(2, output(8)), receive(0, output(8))}, {receive(1, output(8))}});
  const step own{action::copy, -1, {input(8)}, {output(8)}, 8};
  CHECK_FLAW("byte 8 of rank 0 is from the wrong rank", {collective::gather, 8},
             {{own, receive(2, output(8, 8)), receive(1, output(8, 16))},
              {send(0, input(8))},
              {send(0, input(8))}});
}

TEST_CASE("verify refuses steps that do not meet or leave their buffers") {
  const call what{collective::broadcast, 8};
  CHECK(flaw_in(what, {{send(1, output(8))}, {}}) != "none");
  CHECK(flaw_in(what, {{send(1, output(8))}, {receive(0, output(4))}}) != "none");
  CHECK(flaw_in(what, {{send(1, output(9))}, {receive(0, output(9))}}) != "none");
  CHECK(flaw_in(what, {{send(2, output(8))}, {receive(0, output(8))}}) != "none");
}

TEST_CASE("verify finds ranks that wait for each other") {
  const call what{collective::allgather, 4};
  const auto own = [](int rank) {
    return step{action::copy, -1, {input(4)}, {output(4, 4UL * rank)}, 4};
  };
  const std::vector first{receive(1, output(4, 4)), after(0, send(1, input(4))), own(0)};
  CHECK_FLAW("none", what, {first, {receive(0, output(4)), send(0, input(4)), own(1)}});
  CHECK_FLAW("never ends", what,
             {first, {receive(0, output(4)), after(0, send(0, input(4))), own(1)}});
}

TEST_CASE("verify counts operands, and minds their order where the call does") {
  call what{collective::reduce, 8};
  const std::vector leaf{send(0, input(8))};
  const step first = reduce_from(1, input(8), output(8));
  const std::vector reversed{first, reduce_from(2, output(8), output(8), true)};
  CHECK_FLAW("none", what, {reversed, leaf, leaf});
  CHECK_FLAW("lacks an operand", what, {{first}, leaf, {}});
  CHECK_FLAW("counts an operand twice", what,
             {{first, reduce_from(1, output(8), output(8))}, {leaf[0], leaf[0]}, {}});
  what.order = operand_order::ranks;
  CHECK_FLAW("none", what, {{first, reduce_from(2, output(8), output(8))}, leaf, leaf});
  CHECK_FLAW("out of rank order", what, {reversed, leaf, leaf});
}

TEST_CASE("verify wants the same bits at every rank of an allreduce") {
  const auto exchange = [](int peer, bool peer_first) {
    return std::vector{send(peer, input(8)), reduce_from(peer, input(8), output(8), peer_first)};
  };
  const call what{collective::allreduce, 8};
  CHECK_FLAW("none", what, {exchange(1, false), exchange(0, true)});
  CHECK_FLAW("grouped otherwise", what, {exchange(1, false), exchange(0, false)});
}

}  // namespace verify_test
