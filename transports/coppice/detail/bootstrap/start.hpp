// Puts a communicator together: the environment, the meeting, the network and the transport.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/bootstrap/choice.hpp>
#include <coppice/detail/bootstrap/direct_guest.hpp>
#include <coppice/detail/bootstrap/direct_host.hpp>
#include <coppice/detail/bootstrap/environment.hpp>
#include <coppice/detail/bootstrap/gateway_joining.hpp>
#include <coppice/detail/bootstrap/offers.hpp>
#include <coppice/detail/bootstrap/relayed.hpp>
#include <coppice/detail/bootstrap/survey.hpp>
#include <coppice/detail/job/session.hpp>
#include <coppice/detail/link/transport.hpp>
#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/mux/mixer.hpp>
#include <coppice/formats/any_network.hpp>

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

/// A file's ranks are those at launch, whoever is missing.
inline network network_of(const tcp::roster& job) {
  std::vector<location> ranks = locations_of(job);
  if (job.network_name.empty()) return assumed_network(std::move(ranks));
  const network_description described = parse_network(job.network_text, job.network_name);
  if (job.members.back().launch_rank >= std::ssize(ranks)) {
    const place_graph places(described);
    const membership listed(described, places);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const int id = listed.place_of(job.members[rank].launch_rank, ranks[rank]);
      ranks[rank].place = places.nodes()[id].name;
    }
  }
  return {described, ranks};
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
  explicit starter(const connect_options& given) : given_(given) {}

  communicator start() && {
    auto loop = new_reactor();
    mixer::parts opened;
    offer made = open_locally(here_, opened);
    attach_to_gateways(*loop, made, opened);
    me_.offer = encoded(made);
    meeting::admission admitted =
        opened.gateway ? meet_through(*opened.gateway, *loop) : meet(*loop);
    if (admitted.door) door_address_ = admitted.door->where().address();
    const network net = take_roster(std::move(admitted.job));
    auto pipes = mix_transports(std::move(loop), std::move(admitted.door), std::move(opened), net);
    auto* const running = new session(rank_, net, here_.settings, std::move(pipes));
    communicator comm(rank_, net.size(), std::unique_ptr<backend>(running));
    survey(comm, wishes_, ranks_, !job_.network_name.empty());
    sites_known_ = true;
    move_to_fabrics(*running);
    if (here_.settings.progress_thread) comm.use_progress_thread();
    return comm;
  }

 private:
  std::unique_ptr<tcp::reactor> new_reactor() const {
    auto loop = std::make_unique<tcp::reactor>();
    loop->secure(here_.security);
    return loop;
  }

  void attach_to_gateways(tcp::reactor& loop, offer& made, mixer::parts& opened) const {
    if (!gateways_) return;
    opened.gateway = std::make_unique<gateways::transport>(
        loop, *gateways_,
        gateways::identity{gateways::job_name(given_, here_), me_.rank, me_.where, me_.timeout});
    made.gateway_address = opened.gateway->link().address();
  }

  meeting::admission meet_through(gateways::transport& gateway, tcp::reactor& loop) {
    gateways::meeting_table& table = gateway.open_meeting();
    const meeting::address near = gateway.link().local_address();
    try {
      if (me_.rank != 0) return meeting::join_relayed(loop, me_, table, near);
      meeting::relayed_host host(loop, me_, table, near);
      return hold(&host);
    } catch (const error& why) {
      const std::string trouble = table.trouble();
      if (why.code() != errc::timed_out || trouble.empty()) throw;
      throw error(errc::timed_out, concat({why.what(), ": ", trouble}), why.rank());
    }
  }

  meeting::admission meet(tcp::reactor& loop) try {
    if (me_.size == 1) return hold(nullptr);
    std::shared_ptr<meeting::point> way = meeting::choose_point(given_, here_.launch, me_);
    if (me_.rank != me_.host_rank) return meeting::direct_guest(loop, me_, *way).join();
    meeting::direct_host host(loop, me_, std::move(way));
    meeting::admission admitted = hold(&host);
    porter_ = host.leave_porter();
    return admitted;
  } catch (const error& why) {
    if (network_flaw_.empty() || why.code() == errc::invalid_network) throw;
    // The file may have named the gateways through which the others are waiting.
    throw error(static_cast<errc>(why.code().value()),
                concat({why.what(), "; and at this rank: ", network_flaw_}), why.rank());
  }

  /// The host's network is the one that counts, and it is checked before any rank is let in.
  meeting::admission hold(meeting::host* host) {
    tcp::roster job{meeting::random_number(), {{me_.where, {}, me_.offer}}};
    job.survey.assign(reinterpret_cast<const char*>(&wishes_), sizeof wishes_);
    job.checked = here_.settings.checked;
    job.trace_file = here_.settings.trace_file;
    try {
      read_network(job);
      if (host) job.members = host->gather();
      net_ = network_of(job);
    } catch (const error& why) {
      if (host) host->refuse(why);
      throw;
    }
    return host ? host->admit(std::move(job)) : meeting::admission{std::move(job)};
  }

  void read_network(tcp::roster& job) const {
    if (given_.network) {
      const std::string& source = given_.network->source;
      job.network_name = source.empty() ? "the option network" : source;
      job.network_text = write_network(*given_.network);
    } else if (!here_.network_file.empty() && !wishes_.measure) {
      imported_network file = read_any_network(here_.network_file);
      job.network_name = here_.network_file;
      job.network_text = std::move(file.text);
      for (const std::string& assumption : file.assumptions) {
        const std::string line = concat({here_.network_file, ": ", assumption});
        if (given_.log) given_.log(log_level::warning, line);
        if (!given_.log) std::fprintf(stderr, "coppice: %s\n", line.c_str());
      }
    }
  }

  network take_roster(tcp::roster job) {
    job_ = std::move(job);
    job_.survey.copy(reinterpret_cast<char*>(&wishes_), sizeof wishes_);  // the host's count
    network net = net_ ? *net_ : network_of(job_);
    sites_known_ = !job_.network_name.empty();
    ranks_ = locations_of(job_);
    std::vector<int> launch_ranks;
    for (const tcp::member& one : job_.members) {
      if (one.launch_rank == me_.rank) rank_ = static_cast<int>(launch_ranks.size());
      launch_ranks.push_back(one.launch_rank);
      one_host_ &= one.where.machine == me_.where.machine && one.where.host == me_.where.host;
    }
    session_settings& settings = here_.settings;
    // These take every rank, and a launcher may pass its variables to only some.
    settings.checked = job_.checked;
    settings.trace_file = job_.trace_file;
    // On one host, the links that a file describes are not there.
    settings.engine.pacing &= !one_host_;
    settings.engine.spin = spin_for(job_, me_.where);
    here_.fabric.size = net.size();
    if (net.size() == me_.size) return net;
    if (given_.log) {
      given_.log(log_level::warning, concat({"the job starts with ", net.size(), " of ", me_.size,
                                             " ranks: ", fold_ranks(launch_ranks)}));
    }
    settings.launch_ranks = std::move(launch_ranks);
    settings.launch_size = me_.size;
    return net;
  }

  std::unique_ptr<transport_set> mix_transports(std::unique_ptr<tcp::reactor> loop,
                                                std::shared_ptr<tcp::doorman> door,
                                                mixer::parts opened, const network& net) {
    if (porter_) porter_->serve(*loop);
    opened.tcp = std::make_unique<tcp::transport>(std::move(loop), rank_, job_, std::move(door),
                                                  net, one_host_, sites_known_);
    offers_ = offers_of(job_);
    router(net, ranks_, offers_).check_wishes();
    return std::unique_ptr<transport_set>(
        new mixer(std::move(opened), rank_, net, ranks_, offers_));
  }

  /// A fabric is loaded only once the sites are known, since it must not be used between them. The
  /// job then starts over with new pipes, so that no stream changes its carrier midway.
  void move_to_fabrics(session& running) {
    const network& net = running.job_network();
    const std::vector<bool> wanted = router(net, ranks_, offers_).sites_with_fabric();
    if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) return;
    auto loop = new_reactor();
    mixer::parts opened;
    offer made = open_locally(here_, opened);
    attach_to_gateways(*loop, made, opened);
    here_.fabric.loopback = net.size() == 1 || (one_host_ && own_address().is_loopback());
    if (made.wish == carrier::user) {
      open_users_transport(given_, made, opened);
    } else if (wanted[topology_of(net).site_of(rank_)]) {
      open_fabric(here_.fabric, made, opened);
    }
    auto door = net.size() > 1 ? meeting::open_door(*loop, me_, door_address_) : nullptr;
    tcp::field_writer out;
    out.put(door ? door->where().port() : 0);
    out.put(encoded(made));
    const std::string all = share_with_all(running, rank_, std::move(out.bytes));
    tcp::field_reader in(all);
    for (tcp::member& one : job_.members) {
      one.listener.port(static_cast<std::uint16_t>(in.number()));
      one.offer = in.text();
    }
    ++job_.job;
    running.replace_transport(
        mix_transports(std::move(loop), std::move(door), std::move(opened), net));
  }

  meeting::address own_address() const { return job_.members[rank_].listener.address(); }

  const connect_options& given_;
  environment here_ = read_environment(given_);
  meeting::attendee& me_ = here_.me;
  survey_wishes wishes_ = read_survey_wishes(here_.network_file == "measure",
                                             here_.launch.by != meeting::launcher::options);
  std::string network_flaw_;
  std::optional<network_description> gateways_ =
      gateways::network_to_join(given_, here_, network_flaw_);
  std::optional<meeting::porter> porter_;
  meeting::address door_address_;
  tcp::roster job_;
  std::optional<network> net_;  // at the host, which has checked it
  int rank_ = 0;                // among those who came
  std::vector<location> ranks_;
  std::vector<offer> offers_;
  bool one_host_ = true;
  bool sites_known_ = false;
};

/// What the user's own store or allgather throws passes through unchanged.
inline communicator start_job(const connect_options& given) {
  try {
    return starter(given).start();
  } catch (const error& why) {
    throw error(static_cast<errc>(why.code().value()), concat({"connect: ", why.what()}),
                why.rank());
  } catch (const boost::system::system_error& why) {
    const bool starved = why.code() == boost::asio::error::no_descriptors;
    fail(errc::system, {"connect: ", starved ? system_cause(EMFILE) : why.what()});
  }
}

}  // namespace coppice::detail
