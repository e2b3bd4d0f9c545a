#include "../../examples/cp/chair.hpp"

#include <doctest/doctest.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "../../examples/cp/wire.hpp"

namespace chair_test {

using cp::query;
using cp::ruling;

struct meeting {
  std::map<int, cp::letter> last;
  cp::chair chair{[this](int rank, const cp::letter& sent) { last[rank] = sent; }};
  std::uint64_t questions = 0;

  void open() {
    chair.open([](auto&&...) { return std::future<std::string>(); }, 1);
  }

  void ask(int rank, query what, std::uint64_t number = 0, const std::string& text = "") {
    chair.hear(rank, {cp::topic::question, 0, ++questions, cp::packed(what, number, text)});
    chair.work();
  }

  void ask_for_seat(int rank, const cp::surroundings& around = {}) {
    ask(rank, query::seat, 0, cp::packed(std::string(), around.above, around.cleared));
  }

  void tell(int rank, const cp::footprint& place, cp::stage reached = cp::stage::working) {
    const cp::status said{.process = static_cast<std::uint64_t>(rank),
                          .place = place,
                          .number = rank,
                          .reached = reached};
    chair.admit(rank);
    chair.hear(rank, {cp::topic::status, 0, 0, cp::packed(said)});
  }

  ruling told(int rank) const {
    REQUIRE(last.at(rank).number == questions);
    ruling given{};
    cp::unpack(last.at(rank).text, given);
    return given;
  }
};

TEST_CASE("a rank that a latecomer has overtaken does not write where that one does") {
  meeting all;
  all.chair.admit(1);
  all.open();
  all.chair.admit(2);
  all.ask_for_seat(2);
  CHECK(all.told(2) == ruling::go_on);

  all.ask(1, query::inspected);
  all.ask(1, query::claimed);
  CHECK(all.told(1) == ruling::go_on);
  all.ask(1, query::ballot, 1);
  CHECK(all.told(1) == ruling::late);
  all.chair.note_heard(2);
  all.ask_for_seat(1);
  REQUIRE(all.last.at(2).what == cp::topic::look);
  all.chair.hear(2, {cp::topic::seen, 0, all.last.at(2).number, cp::packed(cp::sighting::here)});
  all.chair.work();
  CHECK(all.told(1) == ruling::follow);
}

TEST_CASE("a rank of a large job may be silent for longer") {
  using namespace std::chrono_literals;
  meeting few;
  meeting many;
  for (int rank = 1; rank < 64; ++rank) few.chair.admit(rank);
  const cp::instant began = cp::now();
  for (int rank = 1; rank < 65; ++rank) many.chair.admit(rank);
  std::this_thread::sleep_for(1600ms);
  CHECK(few.chair.rows().back().is_silent);
  const bool is_silent = many.chair.rows().back().is_silent;
  CHECK((!is_silent || cp::now() - began > 4500ms));
}

TEST_CASE("a lost rank keeps a late one out only if it may wake, or its copy stands") {
  const cp::identity outer{.inode = 1};
  const cp::identity inner{.inode = 2};
  const auto ruling_after = [&](cp::topic loss, cp::stage reached, bool late_one_clears) {
    const cp::footprint clearing{.top = outer, .clears = 1};
    const cp::footprint nested{.top = inner, .parent = outer};
    meeting all;
    all.open();
    all.tell(1, late_one_clears ? nested : clearing);
    all.ask_for_seat(1);
    all.tell(1, late_one_clears ? nested : clearing, reached);
    all.chair.lose({loss, 0, 1});
    all.tell(2, late_one_clears ? clearing : nested);
    all.ask_for_seat(2, late_one_clears ? cp::surroundings{.cleared = {outer, inner}}
                                        : cp::surroundings{.above = {outer}});
    return all.told(2);
  };
  CHECK(ruling_after(cp::topic::silenced, cp::stage::working, false) == ruling::enclosed);
  CHECK(ruling_after(cp::topic::silenced, cp::stage::done, false) == ruling::go_on);
  CHECK(ruling_after(cp::topic::lost, cp::stage::working, false) == ruling::go_on);
  CHECK(ruling_after(cp::topic::silenced, cp::stage::working, true) == ruling::encloses);
  CHECK(ruling_after(cp::topic::lost, cp::stage::done, true) == ruling::encloses);
  CHECK(ruling_after(cp::topic::lost, cp::stage::working, true) == ruling::go_on);
}

}  // namespace chair_test
