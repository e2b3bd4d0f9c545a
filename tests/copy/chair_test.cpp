#include "../../examples/cp/chair.hpp"

#include <doctest/doctest.h>

#include <cstdint>
#include <map>
#include <string>

#include "../../examples/cp/wire.hpp"
#include "../../examples/cp/writer_choice.hpp"

namespace chair_test {

using cp::query;
using cp::ruling;

TEST_CASE("a rank that a latecomer has overtaken does not write where that one does") {
  std::map<int, cp::letter> last;
  cp::chair chair([&](int rank, const cp::letter& sent) { last[rank] = sent; });
  std::uint64_t questions = 0;
  const auto ask = [&](int rank, query what, std::uint64_t number = 0) {
    chair.hear(rank,
               {cp::topic::question, 0, ++questions, cp::packed(what, number, std::string())});
    chair.work();
  };
  const auto told = [&](int rank) {
    REQUIRE(last.at(rank).number == questions);
    ruling given{};
    cp::unpack(last.at(rank).text, given);
    return given;
  };
  chair.admit(1);
  chair.open([](auto&&...) { return std::future<std::string>(); }, 1);
  chair.admit(2);
  ask(2, query::seat);
  CHECK(told(2) == ruling::go_on);

  ask(1, query::inspected);
  ask(1, query::claimed);
  CHECK(told(1) == ruling::go_on);
  ask(1, query::ballot, 1);
  CHECK(told(1) == ruling::late);
  chair.note_heard(2);
  ask(1, query::seat);
  REQUIRE(last.at(2).what == cp::topic::look);
  chair.hear(2, {cp::topic::seen, 0, last.at(2).number, cp::packed(cp::sighting::here)});
  chair.work();
  CHECK(told(1) == ruling::follow);
}

}  // namespace chair_test
