// Puts a communicator together: the environment, the meeting, the network and the transport.
#pragma once

#include <coppice/core/list.hpp>
#include <coppice/detail/environment.hpp>
#include <coppice/formats/network_file.hpp>
#include <coppice/network/assumed.hpp>
#include <coppice/runtime/communicator.hpp>
#include <coppice/runtime/detail/session.hpp>
#include <coppice/tcp/rendezvous.hpp>
#include <coppice/tcp/transport.hpp>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail {

inline network network_of(const tcp::roster& job) {
  std::vector<location> ranks;
  ranks.reserve(job.members.size());
  for (const tcp::member& one : job.members) ranks.push_back(one.where);
  if (job.network_name.empty()) return assumed_network(std::move(ranks));
  return {parse_network(job.network_text, job.network_name), ranks};
}

/// Rank 0's file is the one that counts, and it is checked before any rank is let in.
inline tcp::admission host_job(tcp::reactor& loop, const environment& here, const tcp::meeting& at,
                               std::optional<network>& net) {
  std::optional<tcp::host> meeting;
  if (here.size > 1) meeting.emplace(loop, at);
  const auto now =
      static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
  tcp::roster job{mix(now, ::getpid()), {{here.where}}, here.network_file};
  try {
    if (!here.network_file.empty()) {
      job.network_text = read_text_file(here.network_file);
      parse_network(job.network_text, job.network_name);
    }
    if (meeting) job.members = meeting->gather();
    net = network_of(job);
  } catch (const error& why) {
    if (meeting) meeting->refuse(why);
    throw;
  }
  return meeting ? meeting->admit(std::move(job)) : tcp::admission{std::move(job)};
}

/// Spinning saves a wake-up, but steals the processor from a peer if there are too few.
inline duration spin_for(const tcp::roster& job, const location& here) {
  const auto boot_of = [](const location& where) {
    return std::string_view(where.machine).substr(0, where.machine.find(' '));
  };
  const auto neighbours =
      std::count_if(job.members.begin(), job.members.end(),
                    [&](const tcp::member& one) { return boot_of(one.where) == boot_of(here); });
  // A rank that is bound to one processor is taken to have it to itself.
  cpu_set_t allowed;
  const bool known =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) > 1;
  const long processors = known ? CPU_COUNT(&allowed) : ::sysconf(_SC_NPROCESSORS_ONLN);
  return neighbours <= processors ? std::chrono::microseconds(100) : duration{0};
}

inline communicator start_job() {
  environment here = read_environment();
  const tcp::meeting at{
      here.rank, here.size, here.master_address, here.master_port, here.settings.engine.timeout,
      here.where};
  auto loop = std::make_unique<tcp::reactor>();
  std::optional<network> net;
  tcp::admission admitted =
      here.rank == 0 ? host_job(*loop, here, at, net) : tcp::guest(*loop, at).join();
  if (!net) net = network_of(admitted.job);

  const list<tcp::member>& members = admitted.job.members;
  const bool one_host = std::all_of(members.begin(), members.end(), [&](const tcp::member& one) {
    return one.where.machine == here.where.machine && one.where.host == here.where.host;
  });
  if (one_host)
    here.settings.engine.pacing = false;  // the links that a file describes are not there
  here.settings.spin = spin_for(admitted.job, here.where);
  auto pipes = std::make_unique<tcp::transport>(std::move(loop), here.rank, std::move(admitted),
                                                *net, one_host);
  return {here.rank, here.size,
          std::make_unique<session>(here.rank, *net, here.settings, std::move(pipes))};
}

inline communicator connect_from_environment() {
  try {
    return start_job();
  } catch (const error& why) {
    throw error(static_cast<errc>(why.code().value()), concat({"connect: ", why.what()}),
                why.rank());
  } catch (const boost::system::system_error& why) {
    fail(errc::system, {"connect: ", why.what()});
  }
}

}  // namespace coppice::detail
