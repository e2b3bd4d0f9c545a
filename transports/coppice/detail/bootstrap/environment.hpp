// Reads what the options, the environment and the operating system say about this rank.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/launch.hpp>
#include <coppice/detail/bootstrap/processors.hpp>
#include <coppice/detail/fabric/wishes.hpp>
#include <coppice/detail/io/security.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/detail/job/settings.hpp>
#include <coppice/detail/mux/routes.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>
#include <coppice/planners/algorithm.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace coppice::detail {

struct environment {
  bootstrap::launch launch{};
  bootstrap::participant me{};
  std::string network_file{};
  transport_kind transport = transport_kind::automatic;
  fabric_wishes fabric{};
  job_settings settings{};
  io::security security{};
};

/// The boot, a space, and the network namespace. Ranks of one boot share their processors.
inline std::string machine_id() {
  std::array<char, 36> boot{};
  ssize_t length = 0;
  if (const int file = ::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC); file >= 0) {
    length = std::max<ssize_t>(0, ::read(file, boot.data(), boot.size()));
    ::close(file);
  }
  struct stat space{};
  ::stat("/proc/self/ns/net", &space);
  return concat({std::string_view(boot.data(), length), " ", space.st_ino});
}

inline planning_defaults read_planning() {
  planning_defaults planning;
  if (const variable segment("COPPICE_SEGMENT"); segment) {
    planning.segment = segment.parsed(parse_size);
    if (planning.segment == 0) segment.reject({"a segment needs at least one byte"});
  }
  if (const variable name("COPPICE_ALGORITHM"); name && name.text() != "auto") {
    const algorithm forced =
        name.parsed([&](std::string_view text) { return algorithm(text, planning.segment); });
    planning.forced = forced;
    for (auto kind = collective::barrier; kind < collective::send_receive;
         kind = static_cast<collective>(static_cast<int>(kind) + 1)) {
      if (forced.plans(kind)) planning.forced_for |= bit_of(kind);
    }
  }
  return planning;
}

inline transport_kind read_transport(const connect_options& given) {
  using enum transport_kind;
  if (given.make_transport && !given.transport.empty())
    fail(errc::invalid_argument, {"the options transport and make_transport exclude each other"});
  if (given.make_transport) return user;
  const variable wish("transport", given.transport, "COPPICE_TRANSPORT");
  for (const transport_kind kind : {automatic, shm, ofi, ucx, tcp}) {
    if (!wish || wish.text() == name_of(kind)) return kind;
  }
  wish.reject({"expected auto, shm, ofi, ucx or tcp"});
}

inline std::optional<duration> read_time(const char* option, std::optional<duration> given,
                                         const char* name) {
  constexpr duration least = std::chrono::milliseconds(1);
  if (given && *given < least)
    fail(errc::invalid_argument, {"the option ", option, " must be at least 1 ms"});
  if (given) return std::min(*given, forever);
  const variable time(name);
  if (!time) return std::nullopt;
  const duration read = lower_case(time.text()) == "none" ? forever : time.parsed(parse_duration);
  if (read < least) time.reject({"expected at least 1 ms, or none"});
  return read;
}

inline bootstrap::port_range read_ports(const variable& range) {
  if (!range) return {};
  bootstrap::port_range ports;
  const char* const end = range.text().data() + range.text().size();
  const char* stop = std::from_chars(range.text().data(), end, ports.first).ptr;
  ports.last = ports.first;
  if (end - stop > 1 && *stop == '-') {
    ports.last = 0;
    stop = std::from_chars(stop + 1, end, ports.last).ptr;
  }
  if (stop != end || ports.first < 1 || ports.last < ports.first || ports.last > 65535)
    range.reject({"expected ports from 1 to 65535, such as 50000-50099"});
  return ports;
}

inline bootstrap::participant read_participant(const connect_options& given,
                                               const bootstrap::launch& as) {
  bootstrap::participant me{as.rank, as.size};
  me.timeout = read_time("timeout", given.timeout, "COPPICE_TIMEOUT").value_or(default_timeout);
  me.start_after = read_time("start_after", given.start_after, "COPPICE_START_AFTER");
  if (me.start_after == forever) me.start_after.reset();
  me.job_name = variable("job_name", given.job_name, "COPPICE_JOB").text();
  std::array<char, 256> hostname{};
  ::gethostname(hostname.data(), hostname.size() - 1);
  me.where = {hostname.data(), machine_id(),
              variable("place", given.place, "COPPICE_PLACE").text()};
  if (const variable device("interface", given.interface, "COPPICE_INTERFACE"); device)
    me.chosen = device.parsed(bootstrap::address_of_interface);
  me.processors = bootstrap::processor_share::own().encoded();
  me.ports = read_ports({"ports", given.ports, "COPPICE_PORTS"});
  return me;
}

inline job_settings read_settings(const connect_options& given) {
  const auto flag = [](std::optional<bool> option, const char* name) {
    return option ? *option : variable(name).flag(false);
  };
  job_settings settings;
  settings.engine.pacing = variable("COPPICE_PACING").flag(true);
  settings.planning = read_planning();
  settings.planning.reproducible = variable("COPPICE_REPRODUCIBLE").flag(false);
  settings.checked = flag(given.checked, "COPPICE_CHECK");
  settings.progress_thread = flag(given.progress_thread, "COPPICE_PROGRESS_THREAD");
  settings.trace_file = variable("trace_file", given.trace_file, "COPPICE_TRACE").text();
  settings.engine.memory = given.memory;
  settings.engine.log = given.log;
  return settings;
}

inline environment read_environment(const connect_options& given) {
  if (given.network && !given.network_file.empty())
    fail(errc::invalid_argument, {"the options network and network_file exclude each other"});
  environment job{bootstrap::read_launch(given)};
  job.security = io::read_security(given.key);
  job.me = read_participant(given, job.launch);
  job.me.needs_key = job.security.key.empty() && !job.security.off;
  if (!given.network)
    job.network_file = variable("network_file", given.network_file, "COPPICE_NETWORK").text();
  job.transport = read_transport(given);
  job.fabric = {job.me.size, variable("COPPICE_DEVICE").text(),
                variable("COPPICE_PROVIDER").text()};
  job.settings = read_settings(given);
  job.settings.engine.timeout = job.me.timeout;
  return job;
}

}  // namespace coppice::detail
