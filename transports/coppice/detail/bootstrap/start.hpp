// What `connect` does: it meets the other ranks, or waits until a running job lets it in.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/bootstrap/client.hpp>
#include <coppice/detail/bootstrap/growth.hpp>
#include <coppice/detail/bootstrap/job_builder.hpp>
#include <coppice/detail/bootstrap/relayed.hpp>
#include <coppice/detail/bootstrap/relayed_door.hpp>
#include <coppice/detail/bootstrap/select.hpp>
#include <coppice/detail/bootstrap/server.hpp>
#include <coppice/detail/gateway/rendezvous_store.hpp>
#include <coppice/formats/any_network.hpp>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail {

class starter {
 public:
  explicit starter(const connect_options& given) : setup_(given) {
    me_.joins_if_late = given.join_if_late;
  }

  communicator start() && try {
    communicator comm = me_.joins() ? join() : launch_or_join();
    if (here_.settings.progress_thread) comm.use_progress_thread();
    return comm;
  } catch (const error& why) {
    if (std::string_view(why.what()).find("key (COPPICE_KEY)") == std::string_view::npos) throw;
    throw error(static_cast<errc>(why.code().value()), why.what() + key_.advice(), why.rank());
  }

 private:
  communicator launch_or_join() {
    try {
      return launch();
    } catch (const error& why) {
      if (!me_.joins_if_late ||
          std::string_view(why.what()) != bootstrap::too_late(me_.rank).what())
        throw;
    }
    me_.rank = bootstrap::no_rank;
    me_.size = 0;
    me_.begun = clock::now();
    if (here_.launch.by != bootstrap::launcher::options)
      setup_.here.launch = {bootstrap::launcher::plain, me_.rank, me_.size};
    return join();
  }

  communicator launch() {
    endpoints opened(key_.security());
    me_.offer = encoded(builder_.open(opened, me_.timeout));
    bootstrap::join_result admitted = opened.gateway ? meet_through(opened) : meet(opened.context);
    builder_.remains.to_root = std::move(admitted.to_root);
    opened.listener = std::move(admitted.listener);
    const network net = net_ ? *net_ : network_of(admitted.job);
    const auto running = builder_.build(opened, std::move(admitted.job), net);
    communicator comm(running);
    builder_.explore(*running);
    open_entrance(*running, setup_, builder_, nullptr);
    return comm;
  }

  /// An attempt may fail through the loss of the door's holder, or of another joiner.
  communicator join() {
    for (io::backoff pause;;) {
      try {
        return try_to_join();
      } catch (const error& why) {
        const bool may_pass = why.code() == errc::peer_failed || why.code() == errc::timed_out ||
                              why.code() == errc::cancelled;
        if (!may_pass || !pause.sleep(me_.deadline())) throw;
      }
    }
  }

  communicator try_to_join() {
    me_.nonce = bootstrap::random_number();
    endpoints opened(key_.security());
    me_.offer = encoded(builder_.open(opened, me_.timeout));
    bootstrap::join_result admitted = opened.gateway
                                          ? knock_at_door(opened.context, me_, *opened.gateway)
                                          : call_at_door(opened.context);
    opened.listener = std::move(admitted.listener);
    const bootstrap::roster& job = admitted.job;
    const auto from_end = job.joiners.end() - std::ranges::find(job.joiners, me_.nonce);
    const bootstrap::member& mine = *(job.members.end() - from_end);
    rank_setup as_member = setup_;
    as_member.here.me.rank = mine.launch_rank;
    as_member.here.me.where = mine.where;
    job_group::tentative grown(start_grown_job(as_member, opened, job, nullptr, nullptr));
    const invocation barrier;  // to which the members come once they have all agreed
    grown.get()->run({&barrier, 1}, {});
    return communicator(grown.keep());
  }

  bootstrap::join_result call_at_door(io::context& with) try {
    const auto way = bootstrap::select_door(given_, here_.launch, me_);
    return bootstrap::rendezvous_client(with, me_, key_, *way).join();
  } catch (const error& why) {
    rethrow_with_flaw(why);
  }

  bootstrap::join_result meet_through(endpoints& opened) {
    // The table lasts as long as the client, so that a rank whose answer was lost can be told
    // again.
    builder_.remains.store = std::make_shared<gateways::rendezvous_store>(*opened.gateway);
    builder_.remains.hear_posts(*opened.gateway);
    gateways::rendezvous_store& table = *builder_.remains.store;
    const bootstrap::address near = opened.gateway->local_address();
    try {
      if (me_.rank != 0) return bootstrap::join_relayed(opened.context, me_, table, near);
      bootstrap::relayed_server host(opened.context, me_, table, near);
      bootstrap::join_result admitted = hold(&host);
      table.judge_claim = bootstrap::relayed_claims::judge(std::move(host).take_ranks());
      return admitted;
    } catch (const error& why) {
      const std::string trouble = gateways::trouble_of(*opened.gateway);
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
    builder_.remains.held_port = std::move(server).hold_port();
    return admitted;
  } catch (const error& why) {
    rethrow_with_flaw(why);
  }

  /// This rank's file may have named the gateways through which the others are waiting.
  [[noreturn]] void rethrow_with_flaw(const error& why) const {
    if (setup_.network_flaw.empty() || why.code() == errc::invalid_network || me_.size == 1) throw;
    throw error(static_cast<errc>(why.code().value()),
                concat({why.what(), "; and at this rank: ", setup_.network_flaw}), why.rank());
  }

  /// The root's network is the one that counts, and it is checked before any rank is let in.
  bootstrap::join_result hold(bootstrap::root_role* root) {
    bootstrap::roster job{bootstrap::random_number(), {me_.as_member()}};
    job.survey.assign(reinterpret_cast<const char*>(&setup_.wishes), sizeof setup_.wishes);
    job.checked = here_.settings.checked;
    job.trace_file = here_.settings.trace_file;
    job.launch_size = me_.size;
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
    } else if (!here_.network_file.empty() && !setup_.wishes.measure) {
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

  rank_setup setup_;
  const connect_options& given_ = setup_.given;
  const environment& here_ = setup_.here;
  bootstrap::participant& me_ = setup_.here.me;
  bootstrap::job_key& key_ = setup_.key;
  job_builder builder_{setup_};
  std::optional<network> net_;  // at the root, which has checked it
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
