// Makes one call in each of its forms, in a simulated job.
#pragma once

#include <coppice/steering/cheapest.hpp>

#include "checked_job.hpp"
#include "simulated_job.hpp"

// The blocking form comes twice, since a short call that repeats takes another path.
#define COPPICE_IN_FORM(form, comm, name, ...)        \
  ((form) < 2    ? (comm).name(__VA_ARGS__)           \
   : (form) == 2 ? (comm).i##name(__VA_ARGS__).wait() \
                 : (comm).prepare_##name(__VA_ARGS__).run())

namespace support {

inline constexpr int forms = 4;

inline coppice::network one_host(int ranks) {
  const std::vector<coppice::location> job(ranks, {.host = "host", .place = "site"});
  return {{.places = {{.name = "site"}}}, job};
}

inline coppice::options steered_or_not(dice& roll) {
  if (roll.one_in(2)) return {};
  return {.steering = coppice::steering::cheapest<>{}};
}

}  // namespace support
