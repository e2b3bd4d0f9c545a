#pragma once

#include <coppice/error.hpp>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <cstdint>
#include <fstream>
#include <string>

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

/// The same numbers with every standard library.
class dice {
 public:
  int below(int bound) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<int>((state_ >> 33) % bound);
  }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace algorithm_tests
