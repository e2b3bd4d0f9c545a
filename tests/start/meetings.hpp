// For jobs whose ranks are threads.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/store.hpp>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace start_test {

class map_store final : public coppice::store {
 public:
  void set(std::string_view key, std::string_view value) override {
    const std::scoped_lock lock(turn_);
    if (!values.emplace(key, value).second) throw std::logic_error("a key was set twice");
  }

  std::optional<std::string> get(std::string_view key) override {
    const std::scoped_lock lock(turn_);
    const auto found = values.find(std::string(key));
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }

  std::map<std::string, std::string> values;

 private:
  std::mutex turn_;
};

inline coppice::connect_options as(int rank, int size, coppice::connect_options how) {
  how.rank = rank;
  how.size = size;
  how.interface = "lo";
  if (!how.timeout) how.timeout = std::chrono::seconds(60);
  return how;
}

}  // namespace start_test
