// Puts a communicator together: the environment, the rendezvous, the network and the transport.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/bootstrap/client.hpp>
#include <coppice/detail/bootstrap/environment.hpp>
#include <coppice/detail/bootstrap/gateway_joining.hpp>
#include <coppice/detail/bootstrap/open_transports.hpp>
#include <coppice/detail/bootstrap/relayed.hpp>
#include <coppice/detail/bootstrap/select.hpp>
#include <coppice/detail/bootstrap/server.hpp>
#include <coppice/detail/bootstrap/survey.hpp>
#include <coppice/detail/gateway/rendezvous_store.hpp>
#include <coppice/detail/job/job_group.hpp>
#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/mux/transport_table.hpp>
#include <coppice/formats/any_network.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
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

class starter {
 public:
  explicit starter(const connect_options& given) : given_(given) {}

  communicator start() && try {
    endpoints opened(key_.security());
    capabilities made = open_locally(here_, opened.parts);
    attach_to_gateways(opened, made);
    me_.offer = encoded(made);
    bootstrap::join_result admitted = opened.gateway ? meet_through(opened) : meet(opened.context);
    to_root_ = std::move(admitted.to_root);
    opened.listener = std::move(admitted.listener);
    if (opened.listener) listener_address_ = opened.listener->where().address();
    const network net = take_roster(std::move(admitted.job));
    auto pipes = make_table(opened, net);
    const auto running = job_group::of_job(rank_, net, here_.settings, std::move(pipes));
    communicator comm(running);
    survey(*running, wishes_, ranks_, !job_.network_name.empty());
    sites_known_ = true;
    move_to_fabrics(*running);
    if (here_.settings.progress_thread) comm.use_progress_thread();
    return comm;
  } catch (const error& why) {
    if (std::string_view(why.what()).find("key (COPPICE_KEY)") == std::string_view::npos) throw;
    throw error(static_cast<errc>(why.code().value()), why.what() + key_.advice(), why.rank());
  }

 private:
  /// What a rank opens before it knows its peers. The loop is among the parts.
  struct endpoints {
    explicit endpoints(const io::security& wishes) : context(*parts.loop, wishes) {}

    transport_table::parts parts;
    io::context context;
    std::unique_ptr<io::listener> listener;
    std::unique_ptr<gateways::client> gateway;
  };

  void attach_to_gateways(endpoints& opened, capabilities& made) {
    if (!gateways_) return;
    key_.settle(opened.context, {});
    opened.gateway = std::make_unique<gateways::client>(
        opened.context, *gateways_,
        gateways::identity{gateways::job_name(given_, here_), me_.rank, me_.where, me_.timeout});
    made.gateway_address = opened.gateway->address().encoded();
  }

  void hear_posts(gateways::client& gateway) {
    gateway.on_post = [kept = store_](const gateways::message& post) { kept->hear(post); };
  }

  bootstrap::join_result meet_through(endpoints& opened) {
    // The table lasts as long as the client, so that a rank whose answer was lost can be told
    // again.
    store_ = std::make_shared<gateways::rendezvous_store>(*opened.gateway);
    hear_posts(*opened.gateway);
    gateways::rendezvous_store& table = *store_;
    const bootstrap::address near = opened.gateway->local_address();
    try {
      if (me_.rank != 0) return bootstrap::join_relayed(opened.context, me_, table, near);
      bootstrap::relayed_server host(opened.context, me_, table, near);
      bootstrap::join_result admitted = hold(&host);
      table.judge_claim = bootstrap::relayed_claims::judge(std::move(host).take_ranks());
      return admitted;
    } catch (const error& why) {
      const std::string trouble = table.trouble();
      if (why.code() != errc::timed_out || trouble.empty()) throw;
      throw error(errc::timed_out, concat({why.what(), ": ", trouble}), why.rank());
    }
  }

  bootstrap::join_result meet(io::context& with) try {
    if (me_.size == 1) return hold(nullptr);
    std::shared_ptr<bootstrap::rendezvous> way =
        bootstrap::select_rendezvous(given_, here_.launch, me_);
    bootstrap::held_port::release(way->shared_resource());
    if (me_.rank != me_.root_rank)
      return bootstrap::rendezvous_client(with, me_, key_, *way).join();
    bootstrap::rendezvous_server server(with, me_, key_, std::move(way));
    bootstrap::join_result admitted = hold(&server);
    held_port_ = std::move(server).hold_port();
    return admitted;
  } catch (const error& why) {
    if (network_flaw_.empty() || why.code() == errc::invalid_network) throw;
    // The file may have named the gateways through which the others are waiting.
    throw error(static_cast<errc>(why.code().value()),
                concat({why.what(), "; and at this rank: ", network_flaw_}), why.rank());
  }

  /// The root's network is the one that counts, and it is checked before any rank is let in.
  bootstrap::join_result hold(bootstrap::root_role* root) {
    bootstrap::roster job{bootstrap::random_number(), {me_.as_member()}};
    job.survey.assign(reinterpret_cast<const char*>(&wishes_), sizeof wishes_);
    job.checked = here_.settings.checked;
    job.trace_file = here_.settings.trace_file;
    try {
      read_network(job);
      if (root) job.members = root->gather();
      net_ = network_of(job);
    } catch (const error& why) {
      if (root) root->refuse(why);
      throw;
    }
    return root ? root->admit(std::move(job)) : bootstrap::join_result{std::move(job)};
  }

  void read_network(bootstrap::roster& job) const {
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

  network take_roster(bootstrap::roster job) {
    job_ = std::move(job);
    job_.survey.copy(reinterpret_cast<char*>(&wishes_), sizeof wishes_);  // the root's count
    network net = net_ ? *net_ : network_of(job_);
    sites_known_ = !job_.network_name.empty();
    ranks_ = locations_of(job_);
    std::vector<int> launch_ranks;
    for (const bootstrap::member& one : job_.members) {
      if (one.launch_rank == me_.rank) rank_ = static_cast<int>(launch_ranks.size());
      launch_ranks.push_back(one.launch_rank);
      one_host_ &= one.where.machine == me_.where.machine && one.where.host == me_.where.host;
    }
    job_settings& settings = here_.settings;
    // These take every rank, and a launcher may pass its variables to only some.
    settings.checked = job_.checked;
    settings.trace_file = job_.trace_file;
    // On one host, the links that a file describes are not there.
    settings.engine.pacing &= !one_host_;
    settings.engine.spin = std::chrono::microseconds(bootstrap::can_spin(job_, rank_) ? 100 : 0);
    here_.fabric.size = net.size();
    if (net.size() == me_.size) return net;
    if (given_.log) {
      given_.log(log_level::warning, concat({"the job starts with ", net.size(), " of ", me_.size,
                                             " ranks: ", fold_ranks(launch_ranks)}));
    }
    settings.engine.launch_ranks = std::move(launch_ranks);
    settings.launch_size = me_.size;
    return net;
  }

  std::unique_ptr<transport_set> make_table(endpoints& opened, const network& net) {
    offers_ = offers_of(job_);
    router(net, ranks_, offers_).check_wishes();
    drop_unreachable_shm(rank_, router(net, ranks_, offers_), offers_);
    transport_table::parts& parts = opened.parts;
    if (held_port_)
      parts.rendezvous = std::make_unique<bootstrap::late_join_server>(opened.context, held_port_);
    if (store_) parts.rendezvous = std::make_unique<bootstrap::relayed_claims>(store_);
    if (to_root_) parts.rendezvous = std::make_unique<bootstrap::presence>(*parts.loop, to_root_);
    parts.tcp = std::make_unique<tcp::tcp_transport>(
        opened.context,
        tcp::job_facts{job_.job, net, ranks_, one_host_, sites_known_, me_.timeout, given_.log,
                       has_blamed_host_},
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
    endpoints opened(key_.security());
    capabilities made = open_locally(here_, opened.parts);
    attach_to_gateways(opened, made);
    here_.fabric.loopback = net.size() == 1 || (one_host_ && own_address().is_loopback());
    if (made.wish == transport_kind::user) {
      open_users_transport(given_, made, opened.parts);
    } else if (wanted[topology_of(net).site_of(rank_)]) {
      open_fabric(here_.fabric, made, opened.parts);
    }
    if (net.size() > 1)
      opened.listener = bootstrap::open_listener(opened.context, me_, listener_address_);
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
    if (gateway) move_store_to(*gateway);
  }

  void move_store_to(gateways::client& gateway) {
    store_->move_to(gateway);
    hear_posts(gateway);
    for (std::size_t rank = 0; rank < offers_.size(); ++rank) {
      io::decoder in(offers_[rank].gateway_address);
      store_->note_address(job_.members[rank].launch_rank, gateways::member_address::from(in));
    }
  }

  bootstrap::address own_address() const { return job_.members[rank_].listener.address(); }

  const connect_options& given_;
  environment here_ = read_environment(given_);
  bootstrap::participant& me_ = here_.me;
  survey_wishes wishes_ = read_survey_wishes(here_.network_file == "measure",
                                             here_.launch.by != bootstrap::launcher::options);
  std::string network_flaw_;
  std::optional<network_description> gateways_ =
      gateways::network_to_join(given_, here_, network_flaw_);
  bootstrap::job_key key_{here_.security};
  std::shared_ptr<bootstrap::held_port> held_port_;    // at the root
  owned_descriptor to_root_;                           // at the others
  std::shared_ptr<gateways::rendezvous_store> store_;  // if the job meets through gateways
  bootstrap::address listener_address_;
  bootstrap::roster job_;
  std::optional<network> net_;  // at the root, which has checked it
  int rank_ = 0;                // among those who came
  std::vector<location> ranks_;
  std::vector<capabilities> offers_;
  bool one_host_ = true;
  bool sites_known_ = false;
  std::shared_ptr<bool> has_blamed_host_ = std::make_shared<bool>();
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
