// Puts a communicator together: the environment, the meeting, the network and the transport.
#pragma once

#include <coppice/core/list.hpp>
#include <coppice/detail/environment.hpp>
#include <coppice/detail/mixer.hpp>
#include <coppice/detail/offers.hpp>
#include <coppice/detail/survey.hpp>
#include <coppice/formats/any_network.hpp>
#include <coppice/network/assumed.hpp>
#include <coppice/runtime/communicator.hpp>
#include <coppice/runtime/detail/session.hpp>
#include <coppice/tcp/rendezvous.hpp>
#include <coppice/tcp/transport.hpp>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail {

inline std::vector<location> locations_of(const tcp::roster& job) {
  std::vector<location> ranks;
  ranks.reserve(job.members.size());
  for (const tcp::member& one : job.members) ranks.push_back(one.where);
  return ranks;
}

inline network network_of(const tcp::roster& job) {
  if (job.network_name.empty()) return assumed_network(locations_of(job));
  return {parse_network(job.network_text, job.network_name), locations_of(job)};
}

/// The address that COPPICE_INTERFACE stands for, IPv4 by preference; or else an unspecified one.
inline boost::asio::ip::address chosen_address() {
  const variable name("COPPICE_INTERFACE");
  tcp::endpoint found;
  if (!name) return found.address();
  const auto device = name.parsed([](const std::string& text) { return device_choice(text); });
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0) all = nullptr;
  for (const std::size_t width : {4, 16}) {
    for (const ifaddrs* each = all; each != nullptr && found.address().is_unspecified();
         each = each->ifa_next) {
      const std::string_view ip = ip_of(each->ifa_addr);
      const bool link_local = width == 16 && ip.starts_with("\xfe\x80");
      if (ip.size() != width || link_local || !device.has_ip(ip)) continue;
      std::memcpy(found.data(), each->ifa_addr,
                  width == 4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    }
  }
  ::freeifaddrs(all);
  if (found.address().is_unspecified())
    name.reject({"this host has no such interface with an address"});
  return found.address();
}

/// Rank 0's file is the one that counts, and it is checked before any rank is let in.
inline tcp::admission host_job(tcp::reactor& loop, const environment& here, const tcp::meeting& at,
                               const survey_wishes& wishes, std::optional<network>& net) {
  std::optional<tcp::host> meeting;
  if (here.size > 1) meeting.emplace(loop, at);
  const auto now =
      static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
  tcp::roster job{mix(now, ::getpid()), {{here.where, {}, at.offer}}, here.network_file};
  job.survey.assign(reinterpret_cast<const char*>(&wishes), sizeof wishes);
  if (wishes.measure) job.network_name.clear();
  try {
    if (!job.network_name.empty()) {
      imported_network file = read_any_network(here.network_file);
      job.network_text = std::move(file.text);
      for (const std::string& assumption : file.assumptions) {
        std::fprintf(stderr, "coppice: %s: %s\n", here.network_file.c_str(), assumption.c_str());
      }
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

class starter {
 public:
  communicator start() && {
    mixer::parts opened;
    at_.offer = encoded(open_locally(here_, opened));
    auto loop = std::make_unique<tcp::reactor>();
    std::optional<network> net;
    tcp::admission admitted =
        here_.rank == 0 ? host_job(*loop, here_, at_, wishes_, net) : tcp::guest(*loop, at_).join();
    job_ = std::move(admitted.job);
    if (!net) net = network_of(job_);
    ranks_ = locations_of(job_);
    for (const location& where : ranks_) {
      one_host_ &= where.machine == here_.where.machine && where.host == here_.where.host;
    }
    // On one host, the links that a file describes are not there.
    here_.settings.engine.pacing &= !one_host_;
    here_.settings.engine.spin = spin_for(job_, here_.where);
    auto pipes = mix_transports(std::move(loop), std::move(admitted.door), std::move(opened), *net);
    auto* const running = new session(here_.rank, *net, here_.settings, std::move(pipes));
    communicator comm(here_.rank, here_.size, std::unique_ptr<backend>(running));
    job_.survey.copy(reinterpret_cast<char*>(&wishes_), sizeof wishes_);  // rank 0's count
    survey(comm, wishes_, ranks_, !job_.network_name.empty());
    move_to_fabrics(*running);
    return comm;
  }

 private:
  std::unique_ptr<transport> mix_transports(std::unique_ptr<tcp::reactor> loop,
                                            std::shared_ptr<tcp::doorman> door, mixer::parts opened,
                                            const network& net) {
    opened.tcp = std::make_unique<tcp::transport>(std::move(loop), here_.rank, job_,
                                                  std::move(door), net, one_host_);
    offers_ = offers_of(job_);
    router(net, ranks_, offers_).check_wishes();
    return std::unique_ptr<transport>(
        new mixer(std::move(opened), here_.rank, net, ranks_, offers_));
  }

  /// A fabric is loaded only once the sites are known, since it must not be used between them. The
  /// job then starts over with new pipes, so that no stream changes its carrier midway.
  void move_to_fabrics(session& running) {
    const network& net = running.job_network();
    const list<bool> wanted = router(net, ranks_, offers_).sites_with_fabric();
    if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) return;
    const auto near = job_.members[here_.rank].listener.address();
    auto loop = std::make_unique<tcp::reactor>();
    mixer::parts opened;
    offer made = open_locally(here_, opened);
    here_.fabric.loopback = near.is_loopback() || here_.size == 1;
    if (wanted[topology_of(net).site_of(here_.rank)]) open_fabric(here_.fabric, made, opened);
    auto door = here_.size > 1 ? tcp::open_door(*loop, at_, near) : nullptr;
    tcp::field_writer out;
    out.put(door ? door->where().port() : 0);
    out.put(encoded(made));
    const std::string all = share_with_all(running, here_.rank, std::move(out.bytes));
    tcp::field_reader in(all);
    for (tcp::member& one : job_.members) {
      one.listener.port(static_cast<std::uint16_t>(in.number()));
      one.offer = in.text();
    }
    ++job_.job;
    running.replace_transport(
        mix_transports(std::move(loop), std::move(door), std::move(opened), net));
  }

  environment here_ = read_environment();
  survey_wishes wishes_ = read_survey_wishes();
  tcp::meeting at_{here_.rank,
                   here_.size,
                   here_.master_address,
                   here_.master_port,
                   here_.settings.engine.timeout,
                   here_.where,
                   chosen_address()};
  tcp::roster job_;
  std::vector<location> ranks_;
  list<offer> offers_;
  bool one_host_ = true;
};

inline communicator connect_from_environment() {
  try {
    return starter().start();
  } catch (const error& why) {
    throw error(static_cast<errc>(why.code().value()), concat({"connect: ", why.what()}),
                why.rank());
  } catch (const boost::system::system_error& why) {
    fail(errc::system, {"connect: ", why.what()});
  }
}

}  // namespace coppice::detail
