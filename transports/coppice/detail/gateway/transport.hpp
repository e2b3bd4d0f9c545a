#pragma once

#include <coppice/detail/gateway/client.hpp>
#include <coppice/detail/gateway/meeting_table.hpp>
#include <coppice/detail/gateway/pipe.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// A rank's meeting, pipes and notices through gateways. All its work is done in the reactor, which
/// must outlast it.
class transport {
 public:
  transport(tcp::reactor& loop, const network_description& description, const identity& who)
      : link_(loop, description, who), courier_(loop, [this] { deliver_notices(); }) {
    link_.on_post = [this](message& post) {
      if (post.number == static_cast<std::uint64_t>(subject::notice)) {
        notices_.push_back(std::move(post.body));
        deliver_notices();
      } else if (table_) {
        table_->hear(post);
      }
    };
  }

  const client& link() const { return link_; }

  /// It lasts, so that a rank whose answer was lost can be told again.
  meeting_table& open_meeting() { return table_.emplace(link_); }

  /// `addresses` has those of the ranks that are reached through gateways. It refers to `net`.
  void start(int rank, const network& net, std::span<const std::string> addresses,
             engine_events& events) {
    shared_.rank = rank;
    shared_.events = &events;
    net_ = &net;
    for (const std::string& address : addresses) peers_.push_back({unpacker(address).address()});
    link_.take_calls(
        [this](owned<line> chain, message& call) { take_call(std::move(chain), call); },
        [this] { check(); });
    courier_.set(clock::now());
  }

  void follow_network() {
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if (peers_[peer].stream) limit_unsent(peer);
    }
  }

  void open(int peer) { pipe_to(peer); }
  bool write(int peer, std::span<const const_bytes> pieces) { return pipe_to(peer).write(pieces); }

  void notify(std::span<const int> peers, std::string_view notice) {
    std::vector<member_address> recipients;
    for (const int peer : peers) recipients.push_back(peers_[peer].address);
    link_.post(subject::notice, recipients, std::string(notice.substr(0, 8192)));
    link_.ask_for_confirmation();
  }

  bool notifying() const { return !link_.is_confirmed(); }

  std::string trouble_with(int peer) {
    const std::string silent = link_.trouble_with(site_of(peer));
    return silent.empty() && peers_[peer].stream ? peers_[peer].stream->obstacle() : silent;
  }

  std::string describe(int peer) {
    site_map& map = link_.map();
    std::string names;
    for (const int site : map.gateways_between(link_.site(), site_of(peer)))
      names += (names.empty() ? "gateway: through " : ", ") + map.at(site).name;
    return names;
  }

  /// The gateway hears first, so that it sends nothing to the sockets that are closed next.
  void shut_down(bool in_order) {
    link_.leave(in_order ? verdict::closed : verdict::gave_up);
    for (const remote& other : peers_) {
      if (other.stream) other.stream->close(in_order);
    }
    shared_.events = nullptr;
  }

 private:
  struct remote {
    member_address address;
    std::unique_ptr<pipe> stream{};
  };

  int site_of(int peer) { return link_.map().site_of(peers_[peer].address.place); }

  pipe& pipe_to(int peer) {
    remote& other = peers_[peer];
    if (other.stream) return *other.stream;
    link_.watch(site_of(peer));
    other.stream = std::make_unique<pipe>(shared_, peer, other.address, lanes_for(peer));
    limit_unsent(peer);
    return *other.stream;
  }

  /// As for a direct pipe: one for each MiB in flight, and rationed.
  int lanes_for(int peer) {
    if (!net_->reaches(shared_.rank, peer)) return 1;
    const std::uint64_t in_flight =
        bytes_in(2 * net_->latency(shared_.rank, peer), net_->bandwidth(shared_.rank, peer));
    const auto extra = std::min<std::uint64_t>(
        {in_flight >> 20U, tcp::striping::most_lanes - 1, spare_lanes_ / 4});
    spare_lanes_ -= extra;
    return 1 + static_cast<int>(extra);
  }

  void limit_unsent(int peer) {
    peers_[peer].stream->limit_unsent(
        bytes_in(milliseconds(4), net_->bandwidth(shared_.rank, peer)));
  }

  void take_call(owned<line> chain, const message& call) {
    const lane_note note = lane_note::from(call.body);
    if (note.rank >= peers_.size() || call.from.id == 0 || peers_[note.rank].address != call.from)
      return chain->send(refusal_of(verdict::never, "it is in another job"));
    pipe_to(static_cast<int>(note.rank)).take_call(std::move(chain), note);
  }

  void check() {
    for (const remote& other : peers_) {
      if (other.stream) other.stream->check();
    }
  }

  void deliver_notices() {
    if (!shared_.events) return;
    for (const std::string& notice : std::exchange(notices_, {})) shared_.events->notified(notice);
  }

  client link_;
  std::optional<meeting_table> table_;
  pipe::commons shared_{link_};
  const network* net_ = nullptr;
  std::vector<remote> peers_;
  std::uint64_t spare_lanes_ = 64;
  std::vector<std::string> notices_;  // that came before the engine
  alarm courier_;
};

}  // namespace coppice::detail::gateways
