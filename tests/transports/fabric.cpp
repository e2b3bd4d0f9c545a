// Runs libfabric or UCX without a communicator. It is a program of its own, since both libraries
// read their environment once, and since it also runs in the guest that has verbs.
//
// Usage: fabric describe|conform ofi|ucx [provider=P] [device=D] [rdma_only=1]
//                                        [largest=BYTES] [deaths=0]
#include <coppice/detail/fabric/ofi.hpp>
#include <coppice/detail/fabric/ucx.hpp>
#include <coppice/runtime/conformance.hpp>

#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "readable.hpp"

namespace {

std::vector<void (*)(int)> dispositions() {
  std::vector<void (*)(int)> all;
  for (int number = 1; number < SIGRTMIN; ++number) {
    struct sigaction now{};
    ::sigaction(number, nullptr, &now);
    all.push_back(now.sa_handler);
  }
  return all;
}

void run(const std::vector<std::string>& words) {
  if (words.size() < 2) throw std::runtime_error("usage: fabric describe|conform ofi|ucx ...");
  const auto value = [&](const std::string& key, const std::string& otherwise = "") {
    for (const std::string& word : words) {
      if (word.starts_with(key + "=")) return word.substr(key.size() + 1);
    }
    return otherwise;
  };
  const auto open = words[1] == "ofi" ? coppice::detail::ofi::open_transport
                                      : coppice::detail::ucx::open_transport;
  std::string description;
  const auto make = [&](int size) {
    auto made = open({.size = size,
                      .device = value("device"),
                      .provider = value("provider"),
                      .rdma_only = value("rdma_only") == "1",
                      .loopback = true});
    description = made->describe();
    return made;
  };

  std::signal(SIGHUP, [](int /*number*/) {});
  const auto before = dispositions();
  if (words[0] == "conform") {
    coppice::check_transport(
        make, support::is_readable,
        {.largest = std::stoul(value("largest", "4194304")), .deaths = value("deaths") != "0"});
  }
  const auto kept = description.empty() ? make(2) : nullptr;
  if (dispositions() != before) throw std::runtime_error("a signal's disposition has changed");
  std::printf("%s%s\n", description.c_str(), words[0] == "conform" ? " conforms" : "");
}

}  // namespace

int main(int count, char** words) {
  try {
    run({words + 1, words + count});
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
