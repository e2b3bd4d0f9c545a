// Decides where a job of several ranks meets.
#pragma once

#include <coppice/detail/variable.hpp>
#include <coppice/meeting/by_allgather.hpp>
#include <coppice/meeting/by_store.hpp>
#include <coppice/meeting/election.hpp>
#include <coppice/meeting/launch.hpp>
#include <coppice/meeting/point.hpp>
#include <coppice/meeting/shared_file.hpp>
#include <coppice/runtime/connect_options.hpp>

#include <charconv>
#include <memory>
#include <string>
#include <string_view>

namespace coppice::detail::meeting {

inline std::string without_brackets(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return std::string(host);
}

inline point* at_given_address(const std::string& text, attendee& me) {
  const std::size_t colon = text.rfind(':');
  const std::string_view host = std::string_view(text).substr(0, colon);
  const char* const end = text.data() + text.size();
  std::uint16_t port = 0;
  const bool good = colon != std::string::npos && !host.empty() &&
                    (host.find(':') == std::string::npos || host.ends_with(']')) &&
                    std::from_chars(text.data() + colon + 1, end, port).ptr == end && port != 0;
  if (!good) {
    fail(errc::invalid_argument,
         {"the address ", in_quotes(text), R"( is not like "node0:29500" or "[::1]:29500")"});
  }
  me.ports.spared = port;
  return new known_address("the address", without_brackets(host), {port});
}

inline point* in_given_store(store& table, attendee& me) {
  // A name of any bytes gives keys that are short and printable.
  const std::string prefix = concat({"coppice/", hash_of(me.job_name), "/"});
  if (me.start_after) me.host_rank = election(table, prefix, me).winner();
  return new by_store(table, prefix, "the store", me.start_after.has_value());
}

inline point* at_master_address(attendee& me) {
  const variable host = variable::overridable("MASTER_ADDR");
  const variable port = variable::overridable("MASTER_PORT");
  const variable size = variable::overridable("WORLD_SIZE");
  require(host, size);
  require(port, size);
  me.ports.spared = port.integer(1, 65535);
  return new known_address(host.name(), without_brackets(host.text()), {me.ports.spared});
}

/// It notes in `me` what follows from the choice, such as who holds the meeting.
inline std::shared_ptr<point> choose_point(const connect_options& given, const launch& as,
                                           attendee& me) {
  const auto choose = [&]() -> point* {
    if (!given.address.empty()) return at_given_address(given.address, me);
    if (!given.meeting_file.empty()) return new shared_file(given.meeting_file);
    if (given.store) return in_given_store(*given.store, me);
    if (given.allgather) return new by_allgather(given.allgather, me.size);
    if (as.by == launcher::options) {
      fail(errc::invalid_argument,
           {"the options do not say where to meet: set address, meeting_file, store or allgather"});
    }
    if (const variable file("COPPICE_MEETING_FILE"); file) return new shared_file(file.text());
    return at_master_address(me);
  };
  return std::shared_ptr<point>(choose());
}

}  // namespace coppice::detail::meeting
