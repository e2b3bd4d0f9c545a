// Links over TCP, directly or through gateways. Only the dialling differs.
#pragma once

#include <coppice/detail/io/listener.hpp>
#include <coppice/detail/link/detours.hpp>
#include <coppice/detail/link/notices.hpp>
#include <coppice/detail/link/remotes.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

/// A peer is lost only when it is known to have ended. One that cannot be reached is dialled for as
/// long as this lives, and until it is forsaken, reached by a detour if there is one. All its work
/// is done in the loop, whoever runs that.
class tcp_transport final : public coppice::transport {
 public:
  std::function<void(std::string_view)> on_notice;  // what another rank passed to `notify`
  std::function<void(int peer)> on_parting;         // before the loss of one that closed in order

  /// Without a listener it has no peers, and without a gateway only direct ones.
  tcp_transport(io::context with, job_facts job, std::unique_ptr<io::listener> listener,
                std::unique_ptr<gateways::client> gateway = nullptr)
      : context_(std::move(with)),
        peers_(context_, std::move(job), shared_, gateway.get()),
        listener_(std::move(listener)),
        gateway_(std::move(gateway)) {
    peers_.on_change = [this](int peer) { review(peer); };
  }

  std::string address() override {
    return peer_address{listener_->where(),
                        gateway_ ? gateway_->address() : gateways::member_address{}}
        .encoded();
  }

  void start(int rank, std::span<const std::string> addresses, transport_events& events) override {
    shared_.events = &events;
    shared_.on_symptoms = [this](int peer, const symptoms& seen) { blame_host(peer, seen); };
    peers_.start(rank, addresses);
    if (listener_) {
      listener_->on_error = [this](const io::error_code& why) { give_up(why); };
      listener_->start([this](auto fresh, io::message& heard) { greet(std::move(fresh), heard); });
    }
    if (!gateway_) return;
    gateway_->on_silence = [this] { note_silent_gateways(); };
    gateway_->on_stall = [this](const auto& to, std::uint64_t chain) { note_stall(to, chain); };
    gateway_->start(
        [this](auto chain, gateways::message& call) { take_call(std::move(chain), call); },
        [this](std::string_view notice) { io::call_if_set(on_notice, notice); });
  }

  void open(int peer) override {
    if (peers_[peer].stream || peers_[peer].lost) return;
    peers_.link_to(peer);
    review(peer);
  }

  bool write(int peer, std::span<const const_bytes> pieces) override {
    return !peers_.empty() && peers_[peer].stream && peers_[peer].stream->write(pieces);
  }

  /// It is still dialled, which finds its death, and tells it that it was expelled once a cut
  /// heals.
  void forsake(int peer, bool /*dead*/) override {
    if (peers_.empty()) return;
    peers_[peer].forsaken = true;
    if (peers_[peer].stream) detours_.review(peer);
  }

  bool poll() override { return !peers_.empty() && context_.loop->poll(); }
  int descriptor() override { return context_.loop->descriptor(); }
  bool arm() override { return context_.loop->is_idle(); }
  duration longest_sleep() override { return forever; }
  bool let_go(int /*peer*/) override { return true; }  // it points to nothing between calls
  std::string describe() override { return "tcp"; }

  /// The gateway hears first, so that it sends nothing to the sockets that are closed next.
  void close() override {
    peers_.forget_gateway();
    gateway_.reset();
    listener_.reset();
    notices_.clear();
    detours_.clear();
    peers_.clear();
  }

  /// Before `close`, if the job has ended well. It runs the loop while others need this rank.
  void part() {
    if (gateway_ && !detours_.is_relaying()) gateway_->leave(gateways::verdict::closed);
    for (const remote& other : peers_) {
      if (other.stream) other.stream->part();
    }
    if (!detours_.is_relaying()) return;
    on_notice = nullptr;
    listener_.reset();
    notices_.clear();
    detours_.finish_relaying();
    if (gateway_) gateway_->leave(gateways::verdict::closed);
  }

  void use_network(const network& net) { peers_.use_network(net); }

  /// See transport_set::notify.
  void notify(std::span<const int> peers, std::string_view text) {
    constexpr std::size_t longest = 8192;
    text = text.substr(0, longest);
    std::vector<gateways::member_address> behind_gateways;
    for (const int peer : peers) {
      const peer_address& to = peers_[peer].address;
      if (to.has_gateway()) behind_gateways.push_back(to.member);
      if (!to.has_gateway()) notices_.send(to.listener, peers_.job().id, peers_.own_rank(), text);
    }
    if (behind_gateways.empty()) return;
    gateway_->post(gateways::subject::notice, behind_gateways, std::string(text));
    gateway_->ask_for_confirmation();
  }

  bool notifying() const {
    return notices_.are_unsent() || (gateway_ && !gateway_->is_confirmed());
  }

  /// See transport_set::confirm_delivery.
  bool confirm_delivery(int peer) {
    return !peers_[peer].stream || peers_[peer].stream->confirm_delivery();
  }

  duration timeout() const { return peers_.job().timeout; }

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
    return peers_.is_relayed(peer) ? gateway_->gateways_to(peers_[peer].address.member) : "";
  }

  /// See transport_set::trouble_with.
  std::string trouble_with(int peer) {
    if (peers_.empty()) return {};
    const remote& other = peers_[peer];
    const std::string silent =
        peers_.is_relayed(peer) ? gateway_->trouble_with(other.address.member) : "";
    return silent.empty() ? other.obstacle : silent;
  }

 private:
  static constexpr const char* vanished = "went away without saying goodbye";
  static constexpr const char* replaced = "is gone, and another program has its port";

  void blame_host(int peer, const symptoms& seen) {
    if (!peers_.job().log || *peers_.job().has_blamed_host) return;
    if (!host_) host_ = host_settings::read();
    const std::string setting = limiting_setting(seen, *host_);
    if (setting.empty()) return;
    *peers_.job().has_blamed_host = true;
    peers_.log(log_level::warning, peer, {" is limited by ", setting});
  }

  /// Dials what is missing; or reports the loss, once the peer's last bytes have been read.
  void review(int peer) {
    remote& other = peers_[peer];
    const link& stream = *other.stream;
    other.parted |= stream.has_parted();
    if (other.fate.empty() && other.parted) other.fate = "has left the job";
    // A rank resets the connections that it drops, but a gateway also closes them.
    if (other.fate.empty() && stream.has_hung_up() && !peers_.is_relayed(peer))
      other.fate = vanished;
    const std::size_t wanted = other.fate.empty() ? stream.missing() : 0;
    // The peer may have accepted an attempt that is in touch, and written to it.
    std::size_t hopeful = std::ranges::count_if(
        other.diallers, [&](const io::dialler& one) { return !peers_.has_stalled(one); });
    for (auto at = other.diallers.begin(); at != other.diallers.end();) {
      const bool needless = hopeful > wanted && !at->is_in_touch();
      hopeful -= needless ? 1 : 0;
      at = needless ? other.diallers.erase(at) : std::next(at);
    }
    for (; hopeful < wanted; ++hopeful) dial(peer);
    detours_.review(peer);
    if (other.fate.empty() || stream.pool().working() > 0 || stream.pool().has_unread()) return;
    other.lost = true;
    other.diallers.clear();
    other.stream.reset();
    if (other.parted) io::call_if_set(on_parting, peer);
    shared_.events->lost(peer, other.fate);
  }

  need need_of(int peer) {
    const link& stream = *peers_[peer].stream;
    if (!stream.has_opened()) return need::first;
    return stream.pool().working_directly() == 0 ? need::resumption : need::growth;
  }

  void dial(int peer) {
    io::dialler& dialler = peers_[peer].diallers.emplace_back(*context_.loop);
    peers_.aim(dialler, peer,
               [this, peer] { return peers_.greeting(io::purpose::link, peer, need_of(peer)); });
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
    if (peers_.is_relayed(peer)) return;  // the gateway's client knows what is wrong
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

  void hear_answer(int peer, io::dialler& dialler, std::unique_ptr<io::connection> fresh,
                   const io::message& answer) {
    remote& other = peers_[peer];
    if (peers_.is_relayed(peer) && answer.why == io::purpose::gateway) {
      dialler.retry(other.pause_after_refusal(clock::now()));
      return hear_refusal(other, gateways::unwrap(answer));
    }
    dialler.retry();
    if (!peers_.knows_sender_of(answer) || answer.rank != peer) {
      other.fate = replaced;
    } else if (answer.why == io::purpose::accepted) {
      other.diallers.remove_if([&](const io::dialler& one) { return &one == &dialler; });
      peers_.is_relayed(peer) ? gateways::probe_often(*fresh) : fresh->keep_tls(answer.encrypt);
      peers_.admit(peer, std::move(fresh), true, answer.body);
    } else if (other.stream->pool().working_directly() > 0 && other.stream->missing() > 0) {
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

  void greet(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    const bool known = peers_.knows_sender_of(heard);
    const bool direct = known && !peers_.is_relayed(heard.rank);
    if (heard.why == io::purpose::notice) {
      if (!known) return;
      if (const auto text = notices_.take(heard)) io::call_if_set(on_notice, *text);
    } else if (direct && heard.why == io::purpose::link) {
      answer(std::move(fresh), heard);
    } else if (direct && heard.why == io::purpose::detour) {
      fresh->keep_tls(true);
      detours_.take(std::move(fresh), heard);
    } else if (heard.has_magic) {
      fresh->send({.why = io::purpose::refusal});  // so that a rank of another job stops dialling
    }
  }

  void take_call(std::unique_ptr<io::connection> chain, const gateways::message& call) {
    const io::message heard = io::message::from(call.body);
    if (!peers_.knows_sender_of(heard) || call.from.id == 0 ||
        peers_[heard.rank].address.member != call.from)
      return say(*chain, refusal_of(gateways::verdict::never, "it is in another job"));
    if (heard.why == io::purpose::detour) return detours_.take(std::move(chain), heard);
    answer(std::move(chain), heard);
  }

  /// When two ranks dial each other at once, the lower one's call is kept.
  bool is_wanted(int peer, need reason) {
    const remote& other = peers_[peer];
    const link& stream = peers_.link_to(peer);
    if (reason == need::growth) return stream.pool().has_room();
    if (reason == need::first && stream.pool().has_dialled_one()) return false;
    const auto will_do = [&](const io::dialler& one) {
      return one.is_in_touch() && !peers_.has_stalled(one) &&
             (reason == need::first || !one.is_overdue());
    };
    return peers_.own_rank() > peer || stream.pool().working_directly() > 0 ||
           std::none_of(other.diallers.begin(), other.diallers.end(), will_do);
  }

  /// A direct connection stays encrypted if either end says so.
  void answer(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    const int peer = heard.rank;
    if (peers_[peer].lost) return;
    if (!is_wanted(peer, static_cast<need>(io::decoder(heard.body).number(1))))
      return fresh->send(peers_.greeting(io::purpose::declined, peer));
    io::message welcome = peers_.greeting(io::purpose::accepted, peer);
    welcome.encrypt |= heard.encrypt;
    fresh->send(welcome);
    if (!peers_.is_relayed(peer)) fresh->keep_tls(welcome.encrypt);
    peers_.admit(peer, std::move(fresh), false, heard.body);
    review(peer);
  }

  void note_stall(const gateways::member_address& to, std::uint64_t chain) {
    for (int peer = 0; peer < peers_.size(); ++peer) {
      if (!peers_[peer].stream || peers_[peer].address.member.id != to.id) continue;
      peers_[peer].stream->note_stall(chain);
      review(peer);
    }
  }

  void note_silent_gateways() {
    for (int peer = 0; peer < peers_.size(); ++peer) {
      if (peers_[peer].stream && peers_.is_behind_silent_gateway(peer))
        peers_[peer].stream->note_silent_gateway();
    }
  }

  io::context context_;
  std::optional<host_settings> host_;
  link_resources shared_{*context_.loop};
  remotes peers_;
  direct_notices notices_{context_};
  detours detours_{*context_.loop, peers_};
  std::unique_ptr<io::listener> listener_;
  std::unique_ptr<gateways::client> gateway_;  // last, so that it goes first, as in `close`
};

}  // namespace coppice::detail::tcp
