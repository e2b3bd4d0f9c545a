// coppice-gateway: carries one site's traffic to and from the others.
// See docs/reference/gateways.md.
#include <coppice/formats/any_network.hpp>
#include <coppice/gateway/gateway.hpp>

#include <CLI/CLI.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <future>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

namespace {

constexpr int failure_code = 1;
constexpr int usage_code = 2;

struct arguments {
  std::string network;
  std::string place;
  std::string listen;
  std::string status;
  std::string keys;
  std::string metrics;
  std::size_t threads = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
};

void log_line(coppice::log_level level, std::string_view line) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%FT%TZ", ::gmtime_r(&now, &parts));
  std::fprintf(stderr, "%s %s%.*s\n", time.data(),
               level >= coppice::log_level::warning ? "warning: " : "",
               static_cast<int>(line.size()), line.data());
}

/// A reader never sees half a file. What is no plain file, such as /dev/stderr, is not replaced.
bool report(coppice::gateway& gateway, const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) return std::puts(gateway.status().c_str()) >= 0 && std::fflush(stdout) == 0;
  std::error_code result;
  const fs::file_status existing = fs::symlink_status(path, result);
  const bool replace = !fs::exists(existing) || fs::is_regular_file(existing);
  const std::string draft = replace ? path + ".new" : path;
  std::ofstream file(draft);
  file << gateway.status() << '\n';
  file.close();
  if (file && (!replace || std::rename(draft.c_str(), path.c_str()) == 0)) return true;
  log_line(coppice::log_level::warning,
           "cannot write " + path + ": " + std::generic_category().message(errno));
  return false;
}

/// Each chain takes two descriptors.
void allow_many_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

/// They are then taken one at a time, by `sigwait`.
sigset_t hold_signals() {
  std::signal(SIGPIPE, SIG_IGN);  // a closed log must not end the jobs
  sigset_t held;
  ::sigemptyset(&held);
  for (const int number : {SIGTERM, SIGINT, SIGUSR1, SIGHUP}) ::sigaddset(&held, number);
  ::pthread_sigmask(SIG_BLOCK, &held, nullptr);
  return held;
}

std::vector<coppice::gateway_key> read_keys(const arguments& given) {
  if (given.keys.empty()) return {};
  return coppice::read_gateway_keys(given.keys);
}

/// A network that came through a pipe stays as it is.
void reload(coppice::gateway& gateway, const arguments& given,
            const coppice::network_description& first) try {
  const bool is_pipe = coppice::detail::gateways::is_special_file(given.network);
  gateway.reload(is_pipe ? first : coppice::read_any_network(given.network).description,
                 read_keys(given));
} catch (const std::exception& failure) {
  log_line(
      coppice::log_level::warning,
      std::string("not reloaded, so the old network and keys stay in force: ") + failure.what());
}

int serve(const arguments& given) {
  const sigset_t signals = hold_signals();
  allow_many_descriptors();
  const coppice::network_description network = coppice::read_any_network(given.network).description;
  coppice::gateway gateway(network, given.place,
                           {.listen = given.listen,
                            .log = log_line,
                            .keys = read_keys(given),
                            .metrics = given.metrics,
                            .threads = given.threads});
  if (!given.status.empty() && !report(gateway, given.status)) return failure_code;
  std::future<void> serving = std::async(std::launch::async, [&gateway] {
    try {
      gateway.run();
    } catch (...) {
      ::kill(::getpid(), SIGTERM);
      throw;
    }
  });
  for (int caught = 0;
       ::sigwait(&signals, &caught) == 0 && caught != SIGTERM && caught != SIGINT;) {
    if (caught == SIGUSR1) report(gateway, given.status);
    if (caught == SIGHUP) reload(gateway, given, network);
  }
  gateway.stop();
  serving.get();
  log_line(coppice::log_level::info, "stopped");
  return report(gateway, given.status) ? 0 : failure_code;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Carries the traffic between one site's ranks and other sites.", "coppice-gateway");
  arguments given;
  app.set_version_flag("--version", "coppice-gateway " COPPICE_VERSION);
  app.add_option("--network", given.network, "The network file")->type_name("FILE")->required();
  app.add_option("--place", given.place, "The site that it serves")->type_name("NAME")->required();
  app.add_option("--listen", given.listen, "Where to listen, if not where the file says")
      ->type_name("[HOST]:PORT");
  app.add_option("--status", given.status,
                 "Where to write the JSON report, on SIGUSR1 and at exit (default: stdout)")
      ->type_name("FILE");
  app.add_option("--keys", given.keys, "The keys of one or more teams, in files like TEAM/NAME.key")
      ->type_name("FOLDER")
      ->check([](const std::string& path) { return path.empty() ? "it is empty" : ""; });
  app.add_option("--metrics", given.metrics,
                 "Where to serve /metrics and /healthz, on loopback unless a host is named")
      ->type_name("[HOST:]PORT");
  app.add_option("--threads", given.threads,
                 "How many may forward at once (default: one for each processor, up to 8)")
      ->type_name("N")
      ->check(CLI::Range(1, 256));
  app.footer(
      "Without --keys, the key is COPPICE_KEY, COPPICE_KEY_FILE or ~/.coppice.key.\n"
      "SIGHUP rereads the network file and the keys. SIGTERM stops it.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& outcome) {
    return app.exit(outcome) == 0 ? 0 : usage_code;
  }
  return serve(given);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "coppice-gateway: %s\n", failure.what());
  return failure_code;
}
