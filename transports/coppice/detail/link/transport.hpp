// Links over TCP, directly or through gateways. Only the dialling differs.
#pragma once

#include <coppice/detail/gateway/client.hpp>
#include <coppice/detail/io/dialler.hpp>
#include <coppice/detail/io/listener.hpp>
#include <coppice/detail/link/link.hpp>
#include <coppice/detail/link/notices.hpp>
#include <coppice/detail/link/peer_address.hpp>
#include <coppice/detail/link/privacy.hpp>
#include <coppice/detail/link/relay.hpp>
#include <coppice/detail/link/relay_choice.hpp>
#include <coppice/log.hpp>
#include <coppice/network/network.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

struct job_facts {
  std::uint64_t id = 0;
  network net;
  std::vector<location> ranks{};
  bool one_host = false;     // the ranks really share a host, whatever the network says
  bool sites_known = false;  // the network's sites are no mere guess, which discovery will correct
  duration timeout{0};
  log_sink log{};
  std::shared_ptr<bool> has_blamed_host = std::make_shared<bool>();  // in the log, in this job
};

/// A peer is lost only when it is known to have ended. One that cannot be reached is dialled for as
/// long as this lives, and meanwhile reached by a detour if there is one. All its work is done in
/// the loop, whoever runs that.
class tcp_transport final : public coppice::transport, private switchboard {
 public:
  std::function<void(std::string_view)> on_notice;  // what another rank passed to `notify`
  std::function<void(int peer)> on_parting;         // before the loss of one that closed in order

  /// Without a listener it has no peers, and without a gateway only direct ones.
  tcp_transport(io::context with, job_facts job, std::unique_ptr<io::listener> listener,
                std::unique_ptr<gateways::client> gateway = nullptr)
      : context_(std::move(with)),
        job_(std::move(job)),
        listener_(std::move(listener)),
        gateway_(std::move(gateway)) {}

  std::string address() override {
    return peer_address{listener_->where(),
                        gateway_ ? gateway_->address() : gateways::member_address{}}
        .encoded();
  }

  void start(int rank, std::span<const std::string> addresses, transport_events& events) override {
    rank_ = rank;
    shared_.events = &events;
    shared_.on_symptoms = [this](int peer, const symptoms& seen) { blame_host(peer, seen); };
    privacy_ = std::make_unique<privacy>(context_, rank, job_.ranks, job_.net, job_.sites_known);
    peers_ = std::vector<remote>(addresses.size());
    for (std::size_t peer = 0; peer < peers_.size(); ++peer)
      peers_[peer].address = peer_address::from(addresses[peer]);
    if (listener_) {
      listener_->on_error = [this](const io::error_code& why) { give_up(why); };
      listener_->start([this](auto fresh, io::message& heard) { greet(std::move(fresh), heard); });
    }
    if (!gateway_) return;
    gateway_->on_silence = [this] { note_silent_gateways(); };
    gateway_->start(
        [this](auto chain, gateways::message& call) { take_call(std::move(chain), call); },
        [this](std::string_view notice) { io::call_if_set(on_notice, notice); });
  }

  void open(int peer) override {
    if (peers_[peer].stream || peers_[peer].lost) return;
    link_to(peer);
    review(peer);
  }

  bool write(int peer, std::span<const const_bytes> pieces) override {
    return !peers_.empty() && peers_[peer].stream && peers_[peer].stream->write(pieces);
  }

  bool poll() override { return !peers_.empty() && context_.loop->poll(); }
  int descriptor() override { return context_.loop->descriptor(); }
  bool arm() override { return context_.loop->is_idle(); }
  duration longest_sleep() override { return forever; }
  bool let_go(int /*peer*/) override { return true; }  // it points to nothing between calls
  std::string describe() override { return "tcp"; }

  /// The gateway hears first, so that it sends nothing to the sockets that are closed next.
  void close() override {
    gateway_.reset();
    listener_.reset();
    notices_.clear();
    relay_.clear();
    peers_.clear();
  }

  /// Before `close`, if the job has ended well. It runs the loop while others need this rank.
  void part() {
    if (gateway_ && !relay_.is_in_use()) gateway_->leave(gateways::verdict::closed);
    for (const remote& other : peers_) {
      if (other.stream) other.stream->part();
    }
    if (!relay_.is_in_use()) return;
    finish_relaying();
    if (gateway_) gateway_->leave(gateways::verdict::closed);
  }

  /// It fails, and changes nothing, if the network would make a plain link one between sites.
  void use_network(const network& net) {
    privacy_->check(net);
    job_.net = net;
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if (peers_[peer].stream) peers_[peer].stream->follow(hint_for(peer));
    }
  }

  /// See transport_set::notify.
  void notify(std::span<const int> peers, std::string_view text) {
    constexpr std::size_t longest = 8192;
    text = text.substr(0, longest);
    std::vector<gateways::member_address> behind_gateways;
    for (const int peer : peers) {
      const peer_address& to = peers_[peer].address;
      if (to.has_gateway()) behind_gateways.push_back(to.member);
      if (!to.has_gateway()) notices_.send(to.listener, job_.id, rank_, text);
    }
    if (behind_gateways.empty()) return;
    gateway_->post(gateways::subject::notice, behind_gateways, std::string(text));
    gateway_->ask_for_confirmation();
  }

  bool notifying() const {
    return notices_.are_unsent() || (gateway_ && !gateway_->is_confirmed());
  }

  duration timeout() const { return job_.timeout; }

  /// See transport_set::links.
  std::vector<link_reading> links() const {
    std::vector<link_reading> all;
    for (const remote& other : peers_) {
      if (other.stream && other.stream->has_opened()) all.push_back(other.stream->reading());
    }
    return all;
  }

  /// Empty for a direct link.
  std::string gateways_to(int peer) {
    return is_relayed(peer) ? gateway_->gateways_to(peers_[peer].address.member) : "";
  }

  /// See transport_set::trouble_with.
  std::string trouble_with(int peer) {
    if (peers_.empty()) return {};
    const remote& other = peers_[peer];
    const std::string silent = is_relayed(peer) ? gateway_->trouble_with(other.address.member) : "";
    return silent.empty() ? other.obstacle : silent;
  }

 private:
  /// Why a connection is dialled.
  enum class need : std::uint8_t { first, resumption, growth };

  struct remote {
    peer_address address{};
    std::unique_ptr<link> stream{};
    std::list<io::dialler> diallers{};
    std::unique_ptr<detour_search> search{};
    std::string obstacle{};   // why the last attempt failed, if none has succeeded since
    std::string_view fate{};  // how it ended, once that is known
    std::string wording{};    // of a fate that is no fixed text
    bool parted = false;
    bool lost = false;
    bool detoured = false;  // by the log's last word
  };

  static constexpr const char* vanished = "went away without saying goodbye";
  static constexpr const char* replaced = "is gone, and another program has its port";

  bool is_relayed(int peer) const { return gateway_ && peers_[peer].address.has_gateway(); }

  void log(log_level level, std::initializer_list<text_piece> line) const {
    try {
      if (job_.log) job_.log(level, concat(line));
    } catch (...) {  // NOLINT(bugprone-empty-catch): a log that fails must not fail the job
    }
  }

  void blame_host(int peer, const symptoms& seen) {
    if (!job_.log || *job_.has_blamed_host) return;
    if (!host_) host_ = host_settings::read();
    const std::string setting = limiting_setting(seen, *host_);
    if (setting.empty()) return;
    *job_.has_blamed_host = true;
    log(log_level::warning,
        {"the link from rank ", rank_, " to rank ", peer, " is limited by ", setting});
  }

  /// A socket carries about 3 MB per round trip under Linux's default limits, and less after a
  /// loss.
  route_hint hint_for(int peer) const {
    const network& net = job_.net;
    if ((job_.one_host && !is_relayed(peer)) || !net.reaches(rank_, peer)) return {};
    const duration round_trip = 2 * net.latency(rank_, peer);
    const bool apart = topology_of(net).site_of(peer) != topology_of(net).site_of(rank_) ||
                       round_trip >= io::milliseconds(2);
    const rate speed = net.bandwidth(rank_, peer);
    const std::uint64_t extra = apart ? bytes_in(round_trip, speed) >> 20U : 0;
    const std::uint64_t connections = 1 + std::min<std::uint64_t>(extra, 15);
    return {apart, round_trip, connections,
            std::min<std::uint64_t>(bytes_in(io::milliseconds(4), speed),
                                    connections * send_window::per_connection),
            is_relayed(peer)};
  }

  link& link_to(int peer) {
    remote& other = peers_[peer];
    if (other.stream) return *other.stream;
    if (is_relayed(peer)) gateway_->watch(other.address.member);
    other.stream = std::make_unique<link>(shared_, peer, hint_for(peer));
    other.stream->on_change = [this, peer] { review(peer); };
    return *other.stream;
  }

  /// Dials what is missing; or reports the loss, once the peer's last bytes have been read.
  void review(int peer) {
    remote& other = peers_[peer];
    const link& stream = *other.stream;
    other.parted |= stream.has_parted();
    if (other.fate.empty() && other.parted) other.fate = "has left the job";
    // A rank resets the connections that it drops, but a gateway also closes them.
    if (other.fate.empty() && stream.has_hung_up() && !is_relayed(peer)) other.fate = vanished;
    const std::size_t wanted = other.fate.empty() ? stream.missing() : 0;
    // The peer may have accepted an attempt that is in touch, and written to it.
    for (auto at = other.diallers.begin(); at != other.diallers.end();) {
      const bool needless = other.diallers.size() > wanted && !at->is_in_touch();
      at = needless ? other.diallers.erase(at) : std::next(at);
    }
    while (other.diallers.size() < wanted) dial(peer);
    review_detour(peer);
    if (other.fate.empty() || stream.working() > 0 || stream.has_unread()) return;
    other.lost = true;
    other.diallers.clear();
    other.stream.reset();
    if (other.parted) io::call_if_set(on_parting, peer);
    shared_.events->lost(peer, other.fate);
  }

  io::message greeting(io::purpose why, int peer, need reason = need::first) {
    io::encoder body;
    body.number(static_cast<std::uint8_t>(reason), 1).number(link_to(peer).delivered());
    return {why, privacy_->encrypts(peer, job_.net), job_.id, rank_, std::move(body.bytes)};
  }

  need need_of(int peer) const {
    const link& stream = *peers_[peer].stream;
    if (!stream.has_opened()) return need::first;
    return stream.working_directly() == 0 ? need::resumption : need::growth;
  }

  void aim(io::dialler& dialler, int peer, std::function<io::message()> hello) {
    dialler.connect = [this, peer] {
      const peer_address& to = peers_[peer].address;
      if (is_relayed(peer)) return gateway_->connect_towards(to.member);
      return std::make_unique<io::connection>(context_, to.listener);
    };
    dialler.on_open = [this, peer, said = std::move(hello)](io::connection& fresh) {
      if (!is_relayed(peer)) return fresh.send(said());
      gateway_->call(fresh, peers_[peer].address.member, said().encoded());
    };
  }

  void dial(int peer) {
    io::dialler& dialler = peers_[peer].diallers.emplace_back(*context_.loop);
    aim(dialler, peer, [this, peer] { return greeting(io::purpose::link, peer, need_of(peer)); });
    dialler.on_answer = [this, peer, &dialler](auto fresh, io::message& answer) {
      hear_answer(peer, dialler, std::move(fresh), answer);
      review(peer);
    };
    dialler.on_failure = [this, peer](const io::error_code& why) {
      note_failure(peer, why);
      review(peer);
    };
    dialler.start();
  }

  void note_failure(int peer, const io::error_code& why) {
    remote& other = peers_[peer];
    if (why == io::asio::error::no_descriptors) {
      if (listener_->make_room() || listener_->waiting() > 0) return;
      return other.stream->has_opened() ? other.stream->starve() : give_up(why);
    }
    if (is_relayed(peer)) return;  // the gateway's client knows what is wrong
    const std::string unreachable =
        concat({"cannot be reached at ", io::text_of(other.address.listener), ": ", why.message()});
    other.obstacle = concat({"rank ", peer, " ", unreachable});
    if (io::is_refusal(why))
      other.fate = other.wording = concat({replaced, ", which ", why.message()});
    if (why == io::asio::error::connection_refused)
      other.fate = other.wording = other.stream->has_opened() ? vanished : unreachable;
  }

  void give_up(const io::error_code& why) const {
    shared_.events->broken("cannot open another connection: " + io::text_of(why));
  }

  bool is_from_peer(const io::message& heard) const {
    return heard.incompatibility().empty() && heard.job == job_.id && heard.rank >= 0 &&
           heard.rank < std::ssize(peers_) && heard.rank != rank_;
  }

  void hear_answer(int peer, io::dialler& dialler, std::unique_ptr<io::connection> fresh,
                   const io::message& answer) {
    remote& other = peers_[peer];
    dialler.retry();
    if (is_relayed(peer) && answer.why == io::purpose::gateway)
      return hear_refusal(other, gateways::unwrap(answer));
    if (!is_from_peer(answer) || answer.rank != peer) {
      other.fate = replaced;
    } else if (answer.why == io::purpose::accepted) {
      other.diallers.remove_if([&](const io::dialler& one) { return &one == &dialler; });
      is_relayed(peer) ? gateways::probe_often(*fresh) : fresh->keep_tls(answer.encrypt);
      admit(peer, std::move(fresh), true, answer.body);
    } else if (other.stream->working_directly() > 0 && other.stream->missing() > 0) {
      other.stream->stop_growing();
    }
  }

  static void hear_refusal(remote& other, const gateways::message& refusal) {
    using gateways::verdict;
    const verdict why = verdict_of(refusal);
    other.obstacle = refusal.body;
    other.parted |= why == verdict::closed;
    if (why == verdict::died) other.fate = vanished;
    if (why == verdict::gave_up) other.fate = "has left the job";
  }

  void admit(int peer, std::unique_ptr<io::connection> fresh, bool dialled, std::string_view said,
             int through = link::no_relay) {
    io::decoder body(said);
    const bool resumes = static_cast<need>(body.number(1)) == need::resumption ||
                         through != link::no_relay || link_to(peer).is_dark();
    peers_[peer].obstacle.clear();
    link_to(peer).add(std::move(fresh), dialled, resumes, body.number(), through);
  }

  void greet(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    if (heard.why == io::purpose::notice) {
      if (!is_from_peer(heard)) return;
      if (const auto text = notices_.take(heard)) io::call_if_set(on_notice, *text);
    } else if (is_from_peer(heard) && heard.why == io::purpose::link && !is_relayed(heard.rank)) {
      answer(std::move(fresh), heard);
    } else if (is_from_peer(heard) && heard.why == io::purpose::detour && !is_relayed(heard.rank)) {
      fresh->keep_tls(true);
      take_detour(std::move(fresh), heard);
    } else if (heard.has_magic) {
      fresh->send({.why = io::purpose::refusal});  // so that a rank of another job stops dialling
    }
  }

  void take_call(std::unique_ptr<io::connection> chain, const gateways::message& call) {
    const io::message heard = io::message::from(call.body);
    if (!is_from_peer(heard) || call.from.id == 0 || peers_[heard.rank].address.member != call.from)
      return say(*chain, refusal_of(gateways::verdict::never, "it is in another job"));
    if (heard.why == io::purpose::detour) return take_detour(std::move(chain), heard);
    answer(std::move(chain), heard);
  }

  /// When two ranks dial each other at once, the lower one's call is kept.
  bool is_wanted(int peer, need reason) {
    const remote& other = peers_[peer];
    const link& stream = link_to(peer);
    if (reason == need::growth) return stream.has_room();
    if (reason == need::first && stream.has_dialled_one()) return false;
    return rank_ > peer || stream.working_directly() > 0 ||
           std::none_of(other.diallers.begin(), other.diallers.end(),
                        [](const io::dialler& one) { return one.is_in_touch(); });
  }

  /// A direct connection stays encrypted if either end says so.
  void answer(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    const int peer = heard.rank;
    if (peers_[peer].lost) return;
    if (!is_wanted(peer, static_cast<need>(io::decoder(heard.body).number(1))))
      return fresh->send(greeting(io::purpose::declined, peer));
    io::message welcome = greeting(io::purpose::accepted, peer);
    welcome.encrypt |= heard.encrypt;
    fresh->send(welcome);
    if (!is_relayed(peer)) fresh->keep_tls(welcome.encrypt);
    admit(peer, std::move(fresh), false, heard.body);
    review(peer);
  }

  // Detours. Each leg stays encrypted, so that no rank need ask where the others are.

  void aim(io::dialler& dialler, int rank, const detour_request& request) override {
    if (is_relayed(rank)) gateway_->watch(peers_[rank].address.member);
    aim(dialler, rank, [this, body = request.encoded()] {
      return io::message{io::purpose::detour, true, job_.id, rank_, body};
    });
  }

  reply take_reply(int rank, io::connection& fresh, const io::message& said) override {
    if (is_relayed(rank) && said.why == io::purpose::gateway) {
      const bool passing = verdict_of(gateways::unwrap(said)) == gateways::verdict::try_again;
      return passing ? reply::try_again : reply::refused;
    }
    if (!is_from_peer(said) || said.rank != rank || said.why != io::purpose::accepted)
      return reply::refused;
    is_relayed(rank) ? gateways::probe_often(fresh) : fresh.keep_tls(true);
    return reply::accepted;
  }

  bool gets_through(int rank, const io::dialler& dialler) override {
    return dialler.is_connected() && !is_behind_silent_gateway(rank);
  }

  std::vector<int> relays_to(int target) override {
    const link* const stalled = peers_[target].stream.get();
    std::vector<int> ranks;
    std::vector<int> doubtful;
    for (const int rank : relays_between(job_.net, rank_, target)) {
      const bool fails = is_dark(rank) || (stalled != nullptr && stalled->has_detour_through(rank));
      if (peers_[rank].fate.empty()) (fails ? doubtful : ranks).push_back(rank);
    }
    ranks.insert(ranks.end(), doubtful.begin(), doubtful.end());
    return ranks;
  }

  bool is_behind_silent_gateway(int peer) {
    return is_relayed(peer) && gateway_->is_dark(peers_[peer].address.member);
  }

  bool is_dark(int peer) {
    return (peers_[peer].stream && peers_[peer].stream->is_dark()) ||
           is_behind_silent_gateway(peer);
  }

  void note_silent_gateways() {
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if (peers_[peer].stream && is_behind_silent_gateway(peer))
        peers_[peer].stream->note_silent_gateway();
    }
  }

  void review_detour(int peer) {
    remote& other = peers_[peer];
    const link& stream = *other.stream;
    if (stream.detour() != link::no_relay && !std::exchange(other.detoured, true)) {
      log(log_level::info, {"the link from rank ", rank_, " to rank ", peer,
                            " is dark, and goes by way of rank ", stream.detour()});
    } else if (stream.working_directly() > 0 && std::exchange(other.detoured, false)) {
      log(log_level::info, {"the link from rank ", rank_, " to rank ", peer, " is direct again"});
    }
    if (stream.working_directly() > 0 || !other.fate.empty()) return other.search.reset();
    if (stream.working() > 0) return other.search ? other.search->wind_down() : void();
    if (other.search && !other.search->is_winding_down()) return;
    const duration doubt = detour_search::benefit_of_doubt + hint_for(peer).round_trip;
    other.search = std::make_unique<detour_search>(
        *context_.loop, static_cast<switchboard&>(*this),
        detour_request{peer, {rank_}, greeting(io::purpose::link, peer).body},
        other.detoured || is_dark(peer) ? duration{0} : doubt);
    other.search->is_needed = [this, peer, &other] {
      return std::none_of(other.diallers.begin(), other.diallers.end(),
                          [&](const io::dialler& one) { return gets_through(peer, one); });
    };
    other.search->on_found = [this, peer](auto fresh, int through, const io::message& said) {
      peers_[peer].search.reset();
      admit(peer, std::move(fresh), true, said.body, through);
      review(peer);
    };
  }

  void take_detour(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    detour_request request = detour_request::from(heard.body, peers_.size());
    if (request.path.empty() || request.path.back() != heard.rank || request.has_passed(rank_))
      return;
    if (request.target != rank_) {
      if (!peers_[request.target].fate.empty() || request.path.size() > detour_request::most_relays)
        return;
      using enum relay::outlook;
      const relay::outlook way = is_dark(request.target) ? dark : fair;
      request.path.push_back(rank_);
      return relay_.take(std::move(fresh), request,
                         may_carry_detour(job_.net, rank_, request.target) ? way : forbidden);
    }
    const int peer = request.path.front();
    if (peers_[peer].lost) return;
    if (link_to(peer).has_just_connected())
      return fresh->send(greeting(io::purpose::declined, peer));
    fresh->send(greeting(io::purpose::accepted, peer));
    admit(peer, std::move(fresh), false, request.greeting, heard.rank);
    review(peer);
  }

  /// The ends of a detour may have no other way to finish. Ranks that wait ask after each other
  /// every second, so a longer silence means that they do not.
  void finish_relaying() {
    on_notice = nullptr;
    listener_.reset();
    notices_.clear();
    relay_.hang_up();
    peers_.clear();
    const instant deadline = clock::now() + job_.timeout;
    std::uint64_t forwarded = relay_.bytes_forwarded();
    for (instant moved = clock::now(); relay_.is_in_use();) {
      const instant until = std::min(deadline, moved + io::seconds(3));
      if (clock::now() >= until) return;
      context_.loop->wait(until);
      if (std::exchange(forwarded, relay_.bytes_forwarded()) != relay_.bytes_forwarded())
        moved = clock::now();
    }
  }

  io::context context_;
  job_facts job_;
  int rank_ = 0;
  std::unique_ptr<privacy> privacy_;
  std::optional<host_settings> host_;
  link_resources shared_{*context_.loop};
  std::vector<remote> peers_;
  direct_notices notices_{context_};
  relay relay_{*context_.loop, *this};
  std::unique_ptr<io::listener> listener_;
  std::unique_ptr<gateways::client> gateway_;  // last, so that it goes first, as in `close`
};

}  // namespace coppice::detail::tcp
