// Makes a running job of a roster: its network, its transports and its engine.
#pragma once

#include <coppice/detail/bootstrap/late_joins.hpp>
#include <coppice/detail/bootstrap/open_transports.hpp>
#include <coppice/detail/bootstrap/rank_setup.hpp>
#include <coppice/detail/bootstrap/relayed.hpp>
#include <coppice/detail/bootstrap/survey.hpp>
#include <coppice/detail/gateway/rendezvous_store.hpp>
#include <coppice/detail/job/job_group.hpp>
#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/mux/transport_table.hpp>
#include <coppice/formats/any_network.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail {

inline std::vector<location> locations_of(const bootstrap::roster& job) {
  std::vector<location> ranks;
  ranks.reserve(job.members.size());
  for (const bootstrap::member& one : job.members) ranks.push_back(one.where);
  return ranks;
}

/// A file's ranks are those at launch, whoever is missing.
inline network network_of(const bootstrap::roster& job) {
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

/// What a rank opens before it knows its peers. The loop is among the parts.
struct endpoints {
  explicit endpoints(const io::security& wishes) : context(*parts.loop, wishes) {}

  transport_table::parts parts;
  io::context context;
  std::unique_ptr<io::listener> listener;
  std::unique_ptr<gateways::client> gateway;
};

/// What goes on answering for the rendezvous, in the job's loop.
struct meeting_remains {
  std::shared_ptr<bootstrap::held_port> held_port;    // at the root
  owned_descriptor to_root;                           // at the others
  std::shared_ptr<gateways::rendezvous_store> store;  // if the job meets through gateways

  void hear_posts(gateways::client& gateway) const {
    gateway.on_post = [kept = store](const gateways::message& post) { kept->hear(post); };
  }
};

class job_builder {
 public:
  /// It notes in `setup` what later jobs need.
  explicit job_builder(rank_setup& setup) : setup_(setup) {}

  meeting_remains remains;

  /// Opens all that needs no peers, but for the listener. `patience` is for the gateways.
  capabilities open(endpoints& opened, duration patience) {
    capabilities made = open_locally(setup_.here, opened.parts);
    if (setup_.with_gateways && me_.size != 1) {
      opened.gateway = setup_.attach(opened.context, *setup_.with_gateways, me_.rank, patience);
      made.gateway_address = opened.gateway->address().encoded();
    }
    return made;
  }

  /// `net` is the roster's. It sends nothing yet.
  std::shared_ptr<job_group> build(endpoints& opened, bootstrap::roster job, const network& net) {
    if (opened.listener) setup_.listener_address = opened.listener->where().address();
    job_ = std::move(job);
    job_settings settings = take_roster();
    for (int rank = 0; sites_known_ && rank < net.size(); ++rank)
      job_.members[rank].where.place = net.place_of(rank);
    auto pipes = make_table(opened, net);
    if (offers_[rank_].may_use_rdma()) settings.planning.window_budget = fabric::long_piece;
    return job_group::of_job(rank_, net, settings, std::move(pipes));
  }

  /// All ranks call it.
  void explore(job_group& running) {
    survey(running, setup_.wishes, ranks_, !job_.network_name.empty(), job_.known_network);
    sites_known_ = true;
    move_to_fabrics(running);
  }

  /// With the addresses as this rank dials them, and the places that a file has given.
  const bootstrap::roster& roster() const { return job_; }
  int rank() const { return rank_; }

 private:
  job_settings take_roster() {
    job_.survey.copy(reinterpret_cast<char*>(&setup_.wishes), sizeof setup_.wishes);  // the root's
    sites_known_ = !job_.network_name.empty();
    ranks_ = locations_of(job_);
    std::vector<int> launch_ranks;
    for (const bootstrap::member& one : job_.members) {
      if (one.launch_rank == me_.rank) rank_ = static_cast<int>(launch_ranks.size());
      launch_ranks.push_back(one.launch_rank);
      one_host_ &= one.where.machine == me_.where.machine && one.where.host == me_.where.host;
    }
    job_settings settings = setup_.here.settings;
    // These take every rank, and a launcher may pass its variables to only some.
    settings.checked = job_.checked;
    settings.trace_file = job_.trace_file;
    // On one host, the links that a file describes are not there.
    settings.engine.pacing &= !one_host_;
    settings.engine.when_idle = when_idle_ = bootstrap::waiting_of(job_, rank_, one_host_);
    const int size = setup_.here.fabric.size = static_cast<int>(ranks_.size());
    const bool has_grown = !job_.joiners.empty();
    if (has_grown && !job_.trace_file.empty()) settings.trace_file += concat({".", me_.size});
    if (size == me_.size && !has_grown) return settings;
    if (setup_.given.log && !has_grown) {
      setup_.given.log(log_level::warning, concat({"the job starts with ", size, " of ", me_.size,
                                                   " ranks: ", fold_ranks(launch_ranks)}));
    }
    settings.engine.launch_ranks = std::move(launch_ranks);
    settings.launch_size = me_.size;
    return settings;
  }

  std::unique_ptr<transport_set> make_table(endpoints& opened, const network& net) {
    offers_ = offers_of(job_);
    router(net, ranks_, offers_).check_wishes();
    drop_unreachable_shm(rank_, router(net, ranks_, offers_), offers_);
    transport_table::parts& parts = opened.parts;
    if (parts.shm && when_idle_ != waiting::spins) parts.shm->share_processors();
    if (remains.held_port)
      parts.rendezvous =
          std::make_unique<bootstrap::late_join_server>(opened.context, remains.held_port);
    if (remains.store)
      parts.rendezvous = std::make_unique<bootstrap::relayed_claims>(remains.store);
    if (remains.to_root)
      parts.rendezvous = std::make_unique<bootstrap::presence>(*parts.loop, remains.to_root);
    parts.tcp = std::make_unique<tcp::tcp_transport>(
        opened.context,
        tcp::job_facts{job_.job, net, ranks_, one_host_, sites_known_, me_.timeout,
                       setup_.given.log, setup_.has_blamed_host},
        std::move(opened.listener), std::move(opened.gateway));
    std::vector<io::endpoint> listeners;
    listeners.reserve(job_.members.size());
    for (const bootstrap::member& one : job_.members) listeners.push_back(one.listener);
    return std::make_unique<transport_table>(std::move(parts), rank_, net, ranks_, offers_,
                                             listeners);
  }

  /// A fabric is loaded only once the sites are known, since it must not be used between them. The
  /// job then starts over with new pipes, so that no stream changes its transport midway.
  void move_to_fabrics(job_group& running) {
    const network& net = running.job_network();
    const std::vector<bool> wanted = router(net, ranks_, offers_).sites_with_fabric();
    if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) return;
    const fabric_trials::verdict tried = try_fabrics(running, net);
    endpoints opened(setup_.key.security());
    capabilities made = open(opened, me_.timeout);
    if (made.wish == transport_kind::user) {
      open_users_transport(setup_.given, made, opened.parts);
    } else {
      open_fabric(setup_.here.fabric, tried, made, opened.parts);
    }
    if (net.size() > 1)
      opened.listener = bootstrap::open_listener(opened.context, me_, setup_.listener_address);
    io::encoder out;
    out.number(opened.listener ? opened.listener->where().port() : 0);
    out.text(encoded(made));
    const std::string all = share_with_all(running, rank_, std::move(out.bytes));
    io::decoder in(all);
    for (bootstrap::member& one : job_.members) {
      one.listener.port(static_cast<std::uint16_t>(in.number()));
      one.offer = in.text();
    }
    ++job_.job;
    gateways::client* const gateway = opened.gateway.get();
    running.replace_transport(make_table(opened, net));
    if (gateway && remains.store) move_store_to(*gateway);
  }

  fabric_trials::verdict try_fabrics(job_group& running, const network& net) {
    fabric_wishes& fabric = setup_.here.fabric;
    fabric.loopback = net.size() == 1 || (one_host_ && own_address().is_loopback());
    fabric.rdma_only = offers_[rank_].wish == transport_kind::automatic;
    const router routes(net, ranks_, offers_);
    fabric.local_rank = 0;
    for (int other = 0; other < rank_; ++other)
      fabric.local_rank += routes.share_host(other, rank_) ? 1 : 0;
    // The other sites wait meanwhile, and must not give up on this one.
    const duration patience =
        std::min<duration>(setup_.here.settings.engine.timeout / 4, std::chrono::seconds(15));
    fabric_trials::verdict tried =
        fabric_trials(rank_, net, ranks_, offers_)
            .run({[&](const fabric_choice& choice) { return open_choice(fabric, choice); },
                  [&](std::string mine) { return share_with_all(running, rank_, std::move(mine)); },
                  patience});
    if (setup_.given.log && !tried.failures.empty() && fabric.local_rank == 0)
      setup_.given.log(log_level::warning, concat({"a fabric was passed over: ", tried.failures}));
    return tried;
  }

  void move_store_to(gateways::client& gateway) {
    remains.store->move_to(gateway);
    remains.hear_posts(gateway);
    for (std::size_t rank = 0; rank < offers_.size(); ++rank) {
      io::decoder in(offers_[rank].gateway_address);
      remains.store->note_address(job_.members[rank].launch_rank,
                                  gateways::member_address::from(in));
    }
  }

  bootstrap::address own_address() const { return job_.members[rank_].listener.address(); }

  rank_setup& setup_;
  const bootstrap::participant& me_ = setup_.here.me;
  bootstrap::roster job_;
  int rank_ = 0;  // among those who came
  std::vector<location> ranks_;
  std::vector<capabilities> offers_;
  waiting when_idle_ = waiting::spins;
  bool one_host_ = true;
  bool sites_known_ = false;
};

}  // namespace coppice::detail
