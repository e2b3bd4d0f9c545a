#pragma once

#include <coppice/error.hpp>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <string>

#include "../support/random_network.hpp"

namespace algorithm_tests {

inline nlohmann::json vectors(const std::string& name) {
  std::ifstream file(COPPICE_SOURCE_DIR "/tests/vectors/" + name + ".json");
  nlohmann::json cases = nlohmann::json::parse(file);
  REQUIRE_FALSE(cases.empty());
  return cases;
}

/// Checks that `call` throws this code, with `words` in its message.
template <class Call>
void check_fails(coppice::errc code, const std::string& words, const Call& call) {
  CAPTURE(words);
  try {
    call();
    FAIL_CHECK("nothing was thrown");
  } catch (const coppice::error& failure) {
    const std::string message = failure.what();
    CAPTURE(message);
    CHECK(failure.code() == code);
    CHECK(message.find(words) != std::string::npos);
  }
}

using support::dice;

}  // namespace algorithm_tests
