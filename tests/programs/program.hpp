// What the programs with named scenarios share.
#pragma once

#include <coppice/connect.hpp>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <system_error>

#define EXPECT(...) ((__VA_ARGS__) ? void() : throw std::logic_error("expected " #__VA_ARGS__))

inline void say(const char* name, long long value) {
  std::printf("%s %lld\n", name, value);
  std::fflush(stdout);
}

inline void say(const coppice::error& failure) {
  std::printf("error %d about %d: %s\n", failure.code().value(), failure.rank(), failure.what());
  std::fflush(stdout);
}

template <class Work>
std::error_code code_of(Work work) {
  std::error_code code;
  coppice::detail::without_throwing(code, work);
  return code;
}

using scenarios = std::map<std::string, void (*)(coppice::communicator&, long)>;

/// Returns a program's exit code: 3 after an error of the library's, and 4 after any other.
template <class Work>
int exit_code_of(Work work) try {
  work();
  return 0;
} catch (const coppice::error& failure) {
  say(failure);
  return 3;
} catch (const std::exception& failure) {
  std::printf("exception: %s\n", failure.what());
  return 4;
}

/// The arguments are a scenario's name and a number for it.
inline int run_scenario(int argc, char** argv, const scenarios& all) {
  return exit_code_of([&] {
    const auto run = all.at(argc > 1 ? argv[1] : "stay");
    coppice::communicator comm = coppice::connect();
    run(comm, argc > 2 ? std::strtol(argv[2], nullptr, 10) : 0);
  });
}
