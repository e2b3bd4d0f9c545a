// Reads what the environment and the operating system say about this rank.
#pragma once

#include <coppice/core/error.hpp>
#include <coppice/core/quantities.hpp>
#include <coppice/detail/fabric_wishes.hpp>
#include <coppice/detail/routes.hpp>
#include <coppice/network/description.hpp>
#include <coppice/network/placement.hpp>
#include <coppice/planners/algorithm.hpp>
#include <coppice/runtime/detail/session.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <string>
#include <string_view>

namespace coppice::detail {

/// One variable. An empty one counts as unset.
class variable {
 public:
  explicit variable(std::string name) : name_(std::move(name)) {
    if (const char* text = std::getenv(name_.c_str())) value_ = text;
  }

  /// COPPICE_NAME if that is set, and otherwise NAME.
  static variable overridable(const char* name) {
    variable ours(concat({"COPPICE_", name}));
    return ours ? ours : variable(name);
  }

  explicit operator bool() const { return !value_.empty(); }
  const std::string& name() const { return name_; }
  const std::string& text() const { return value_; }

  [[noreturn]] void reject(std::initializer_list<text_piece> cause) const {
    fail(errc::invalid_environment, {name_, "=", in_quotes(value_), ": ", concat(cause)});
  }

  int integer(int least, int most) const {
    int number = 0;
    const char* const end = value_.data() + value_.size();
    const auto [stop, result] = std::from_chars(value_.data(), end, number);
    if (result != std::errc{} || stop != end || number < least || number > most) {
      reject({"expected a whole number from ", least, " to ", most});
    }
    return number;
  }

  bool flag(bool otherwise) const {
    const std::string word = lower_case(value_);
    if (word == "1" || word == "on" || word == "true" || word == "yes") return true;
    if (word == "0" || word == "off" || word == "false" || word == "no") return false;
    if (*this) reject({"expected on or off"});
    return otherwise;
  }

  template <class Parse>
  auto parsed(Parse parse) const {
    try {
      return parse(value_);
    } catch (const error& mistake) {
      reject({mistake.what()});
    }
  }

 private:
  std::string name_;
  std::string value_;
};

struct environment {
  int rank = 0;
  int size = 1;
  std::string master_address{};
  std::uint16_t master_port = 0;
  std::string network_file{};
  carrier transport = carrier::automatic;
  fabric_wishes fabric{};
  location where{};
  session_settings settings{};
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

inline void read_identity(environment& job) {
  const variable rank = variable::overridable("RANK");
  const variable size = variable::overridable("WORLD_SIZE");
  const auto require = [](const variable& missing, const variable& present) {
    if (!missing) present.reject({missing.name(), " must be set too"});
  };
  if (!rank && !size) return;
  require(size, rank);
  job.size = size.integer(1, most_ranks);
  if (job.size > 1) require(rank, size);
  if (rank) job.rank = rank.integer(0, job.size - 1);
  if (job.size == 1) return;
  const variable address = variable::overridable("MASTER_ADDR");
  const variable port = variable::overridable("MASTER_PORT");
  require(address, size);
  require(port, size);
  std::string_view name = address.text();
  if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
  job.master_address = name;
  job.master_port = static_cast<std::uint16_t>(port.integer(1, 65535));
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

inline carrier read_transport() {
  const variable wish("COPPICE_TRANSPORT");
  using enum carrier;
  for (const carrier kind : {automatic, shm, ofi, ucx, tcp}) {
    if (!wish || wish.text() == name_of(kind)) return kind;
  }
  wish.reject({"expected auto, shm, ofi, ucx or tcp"});
}

/// Asking for what this version lacks is an error: a job must not run unencrypted while its user
/// believes otherwise.
inline void refuse_unsupported() {
  for (const char* name : {"COPPICE_KEY", "COPPICE_KEY_FILE"}) {
    if (variable(name))
      fail(errc::unsupported, {name, " is set, but this version cannot authenticate or encrypt"});
  }
}

inline environment read_environment() {
  environment job;
  read_identity(job);
  refuse_unsupported();
  job.transport = read_transport();
  job.fabric = {job.size, variable("COPPICE_DEVICE").text(), variable("COPPICE_PROVIDER").text()};
  if (const variable timeout("COPPICE_TIMEOUT"); timeout) {
    job.settings.engine.timeout =
        lower_case(timeout.text()) == "none" ? forever : timeout.parsed(parse_duration);
    if (job.settings.engine.timeout < std::chrono::milliseconds(1))
      timeout.reject({"expected at least 1 ms, or none"});
  }
  job.settings.engine.pacing = variable("COPPICE_PACING").flag(true);
  job.settings.reproducible = variable("COPPICE_REPRODUCIBLE").flag(false);
  job.settings.planning = read_planning();
  job.network_file = variable("COPPICE_NETWORK").text();
  std::array<char, 256> hostname{};
  ::gethostname(hostname.data(), hostname.size() - 1);
  job.where = {hostname.data(), machine_id(), variable("COPPICE_PLACE").text()};
  return job;
}

}  // namespace coppice::detail
