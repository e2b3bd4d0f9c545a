// A group and those who wait at its door start a new job. The members open fresh endpoints and tell
// each other of them over the group, and its rank 0 answers the joiners as a rendezvous would.
#pragma once

#include <coppice/detail/bootstrap/doorkeeper.hpp>
#include <coppice/detail/bootstrap/job_builder.hpp>
#include <coppice/detail/bootstrap/known_network.hpp>
#include <coppice/detail/job/entrance.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// For each step of a growth that all are known to be ready for. The old job is not driven
/// meanwhile, so it is well below the timeout.
inline duration patience_in_growth(const bootstrap::participant& me) {
  return std::min<duration>(me.timeout / 2, std::chrono::seconds(10));
}

/// Of a job that is running at this rank. Null for `keeper` makes one.
inline void open_entrance(job_group& running, rank_setup setup, const job_builder& builder,
                          std::shared_ptr<bootstrap::doorkeeper> keeper);

/// At members and joiners alike. `before` and `keeper` are null at the joiners.
inline std::shared_ptr<job_group> start_grown_job(rank_setup& setup, endpoints& opened,
                                                  const bootstrap::roster& job, job_group* before,
                                                  std::shared_ptr<bootstrap::doorkeeper> keeper) {
  const duration patience = patience_in_growth(setup.here.me);
  setup.here.me.size = job.launch_size;
  job_builder builder(setup);
  job_group::tentative grown(builder.build(opened, job, network_of(job)));
  const invocation barrier;
  grown.get()->run({&barrier, 1}, {.deadline = clock::now() + patience});
  builder.explore(*grown.get());
  grown.get()->inherit_links(before, clock::now() + patience);
  open_entrance(*grown.get(), setup, builder, std::move(keeper));
  return grown.keep();
}

/// One member's part in one growth.
class admission {
 public:
  admission(job_group& among, rank_setup setup, const bootstrap::roster& job,
            std::shared_ptr<bootstrap::doorkeeper> keeper)
      : among_(among), setup_(std::move(setup)), next_(job), keeper_(std::move(keeper)) {
    next_.members.clear();
    next_.joiners.clear();
    for (const int member : among.members()) next_.members.push_back(job.members[member]);
  }

  std::shared_ptr<job_group> run() && {
    if (leads()) choose_joiners();
    if (!share_network()) return nullptr;
    std::optional<endpoints> opened;
    const std::string entries = share(open(opened));
    bootstrap::roster told = next_;
    if (!take_entries(entries, told) || !opened) return nullptr;
    const bootstrap::join_reply reply{io::message::from(share(leads() ? announce(told) : ""))};
    told = reply.read(me_, "rank 0");
    restore_addresses(told);
    try {
      if (leads()) keeper_->answer(told.joiners, reply);
      return start_grown_job(setup_, *opened, told, &among_, keeper_);
    } catch (const std::exception& why) {
      among_.warn(concat({"grow: nobody is let in this time: ", why.what()}));
      return nullptr;
    }
  }

 private:
  bool leads() const { return among_.rank() == 0; }
  std::string share(std::string mine) {
    return share_with_all(among_, among_.rank(), std::move(mine));
  }

  /// One that does not fit is told why, and keeps nobody else out.
  void choose_joiners() {
    for (const bootstrap::join_request& request : keeper_->waiting()) {
      try {
        next_ = with_joiner(request);
      } catch (const error& why) {
        among_.warn(concat(
            {"grow: a process on host ", request.who.where.host, " is refused: ", why.what()}));
        keeper_->answer({&request.nonce, 1}, bootstrap::join_reply::of(why));
      }
    }
  }

  bootstrap::roster with_joiner(const bootstrap::join_request& request) const {
    bootstrap::roster job = next_;
    bootstrap::member& joiner = job.members.emplace_back(request.who);
    joiner.launch_rank = job.launch_size++;
    job.joiners.push_back(request.nonce);
    if (!job.network_name.empty()) place(joiner.where, job);
    const network net = network_of(job);
    const std::vector<location> ranks = locations_of(job);
    const std::vector<capabilities> offers = offers_of(job);
    router(net, ranks, offers).check_wishes();
    check_fully_routed("joining", net);
    return job;
  }

  /// The job takes the file as it is now if only that has a place for the joiner.
  void place(location& joiner, bootstrap::roster& job) const {
    try {
      joiner.place = place_of_joiner(parse_network(job.network_text, job.network_name), joiner);
    } catch (const error&) {
      std::optional<imported_network> file = setup_.reread_network();
      if (!file) throw;
      joiner.place = place_of_joiner(file->description, joiner);
      job.network_text = std::move(file->text);
    }
  }

  /// Returns whether any joiner is left. Members need the sites before they attach to gateways.
  bool share_network() {
    const std::string said =
        share(next_.joiners.empty() ? "" : io::encoder().text(next_.network_text).bytes);
    if (said.empty()) return false;
    const std::string text = io::decoder(said).text();
    if (setup_.with_gateways && text != first_text_)
      setup_.with_gateways = parse_network(text, next_.network_name);
    return true;
  }

  /// Returns this rank's entry, which says so if it has failed.
  std::string open(std::optional<endpoints>& opened) {
    io::encoder out;
    const auto refusal = [&](errc code, const char* cause) {
      const std::string text =
          concat({bootstrap::name_of(me_.as_member()), " cannot let anyone in: ", cause});
      return out.number(static_cast<std::uint64_t>(code)).text(text).bytes;
    };
    try {
      if (me_.size == 1) {  // so it has never listened
        const bootstrap::address near = keeper_->near();
        if (near.is_loopback()) setup_.listener_address = near;
        next_.members.front().listener.address(near);
        me_.size = next_.launch_size;
      }
      endpoints& mine = opened.emplace(setup_.key.security());
      setup_.key.settle_alone(mine.context);
      const capabilities made = job_builder(setup_).open(mine, patience_in_growth(me_));
      mine.listener = bootstrap::open_listener(mine.context, me_, setup_.listener_address);
      const io::endpoint where = mine.listener->where();
      return out.number(0)
          .text(encoded(made))
          .text(where.address().to_string())
          .number(where.port())
          .bytes;
    } catch (const error& why) {
      return refusal(static_cast<errc>(why.code().value()), why.what());
    } catch (const std::exception& why) {
      return refusal(errc::system, why.what());
    }
  }

  /// Returns whether all members are ready. Their addresses become those that joiners are to dial.
  bool take_entries(const std::string& entries, bootstrap::roster& told) {
    io::decoder in(entries);
    for (int rank = 0; rank < among_.size(); ++rank) {
      const auto code = static_cast<int>(in.number());
      std::string text = in.text();
      if (code != 0) {
        among_.warn("grow: " + text);
        if (leads())
          keeper_->answer(told.joiners,
                          bootstrap::join_reply::of(error(static_cast<errc>(code), text)));
        return false;
      }
      bootstrap::member& one = told.members[rank];
      one.offer = std::move(text);
      // One that listens everywhere on this host is dialled wherever the joiner has reached it.
      const bootstrap::address bound = tcp::read_address(in);
      if (!bound.is_unspecified() || one.listener.address().is_loopback())
        one.listener.address(bound);
      one.listener.port(static_cast<std::uint16_t>(in.number()));
    }
    return true;
  }

  std::string announce(bootstrap::roster& told) {
    const auto [net, steers] = among_.premises();
    survey_wishes wishes = setup_.wishes;
    wishes.adapt = steers;
    told.job = bootstrap::random_number();
    told.survey.assign(reinterpret_cast<const char*>(&wishes), sizeof wishes);
    told.known_network = as_known_network(net);
    return bootstrap::join_reply::of(told).said.encoded();
  }

  /// Members go on dialling each other by the routes that have worked.
  void restore_addresses(bootstrap::roster& told) const {
    for (int rank = 0; rank < among_.size(); ++rank) {
      const bootstrap::address before = next_.members[rank].listener.address();
      if (!before.is_unspecified()) told.members[rank].listener.address(before);
    }
    const bootstrap::address first = told.members.front().listener.address();
    settle_addresses(told, first.is_unspecified() ? io::asio::ip::address_v4::loopback() : first);
  }

  job_group& among_;
  rank_setup setup_;
  bootstrap::participant& me_ = setup_.here.me;
  bootstrap::roster next_;  // with the joiners only at rank 0
  std::string first_text_ = next_.network_text;
  std::shared_ptr<bootstrap::doorkeeper> keeper_;
};

class job_entrance final : public entrance {
 public:
  job_entrance(rank_setup setup, bootstrap::roster job,
               std::shared_ptr<bootstrap::doorkeeper> keeper)
      : setup_(std::move(setup)), job_(std::move(job)), keeper_(std::move(keeper)) {}

  bool has_callers(job_group& among) override {
    if (among.rank() != 0) return keeper_->stand_down(), false;
    const bootstrap::doorkeeper::finding found = keeper_->look();
    if (!found.obstacle.empty()) {
      const std::string line = "grow: nobody can join for now: " + found.obstacle;
      among.warn(line);
      if (!setup_.given.log) std::fprintf(stderr, "coppice: %s\n", line.c_str());
    }
    return found.has_callers;
  }

  std::shared_ptr<job_group> admit(job_group& among) override {
    return admission(among, setup_, job_, keeper_).run();
  }

 private:
  rank_setup setup_;
  bootstrap::roster job_;
  std::shared_ptr<bootstrap::doorkeeper> keeper_;
};

inline void open_entrance(job_group& running, rank_setup setup, const job_builder& builder,
                          std::shared_ptr<bootstrap::doorkeeper> keeper) {
  setup.here.me.where = builder.roster().members[builder.rank()].where;
  if (!keeper) keeper = std::make_shared<bootstrap::doorkeeper>(setup, builder.remains.held_port);
  running.use_entrance(
      std::make_shared<job_entrance>(std::move(setup), builder.roster(), std::move(keeper)));
}

}  // namespace coppice::detail
