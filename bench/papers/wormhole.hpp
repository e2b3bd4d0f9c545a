// A wormhole-routed network of crossbar switches, as in Jacunski, Sadayappan and Panda.
#pragma once

#include <coppice/schedulers/routes.hpp>
#include <coppice/schedulers/switch_graph.hpp>
#include <coppice/schedulers/validate.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <deque>
#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

namespace papers {

/// A message claims the channels of its up*/down* route in order, waiting for each, and holds them
/// all until it has ended. A node spends `overhead` on each send and each receive, one at a time.
/// It sends in the order of the steps, as soon as it has the blocks and has received what has
/// arrived from earlier steps.
class wormhole {
 public:
  using duration = coppice::duration;
  static constexpr duration per_block{4'096};
  static constexpr duration per_switch{548};

  /// When the last node has received its last message.
  static duration run(const coppice::switch_graph& graph,
                      const std::vector<coppice::block_transfer>& transfers, duration overhead) {
    coppice::schedulers::validate(graph, transfers);
    return wormhole(graph, transfers, overhead).finish();
  }

 private:
  enum class event { sent, switched, arrived, received };

  struct message {
    const coppice::block_transfer* transfer = nullptr;
    std::vector<int> channels;
    std::size_t claimed = 0;
  };

  struct node {
    std::deque<int> to_send;
    std::deque<int> to_receive;
    std::vector<bool> holds;
    bool busy = false;
  };

  wormhole(const coppice::switch_graph& graph,
           const std::vector<coppice::block_transfer>& transfers, duration overhead)
      : overhead_(overhead),
        nodes_(graph.nodes()),
        claims_(2 * graph.nodes() + graph.switches * graph.switches) {
    using namespace coppice::schedulers;
    const switch_routes routes(graph, switch_routing::up_down);
    for (const coppice::block_transfer& transfer : transfers) {
      const std::vector<int> way =
          routes.between(graph.switch_of[transfer.from], graph.switch_of[transfer.to]);
      std::vector<int> channels{2 * transfer.from};
      for (std::size_t hop = 1; hop < way.size(); ++hop) {
        channels.push_back(2 * graph.nodes() + way[hop - 1] * graph.switches + way[hop]);
      }
      channels.push_back(2 * transfer.to + 1);
      nodes_[transfer.from].to_send.push_back(static_cast<int>(messages_.size()));
      messages_.push_back({&transfer, std::move(channels)});
    }
    for (int id = 0; id < graph.nodes(); ++id) {
      nodes_[id].holds.resize(graph.nodes());
      nodes_[id].holds[id] = true;
    }
  }

  duration finish() {
    for (node& each : nodes_) work(each);
    std::size_t received = 0;
    while (!events_.empty()) {
      const auto next = events_.extract(events_.begin());
      const auto [what, id] = next.mapped();
      now_ = next.key();
      handle(what, id);
      if (what == event::received) ++received;
    }
    if (received != messages_.size()) throw std::logic_error("the wormhole network deadlocked");
    return now_;
  }

  void handle(event what, int id) {
    const coppice::block_transfer& transfer = *messages_[id].transfer;
    node& sender = nodes_[transfer.from];
    node& receiver = nodes_[transfer.to];
    switch (what) {
      case event::sent:
        claim_next(id);
        sender.busy = false;
        work(sender);
        break;
      case event::switched:
        claim_next(id);
        break;
      case event::arrived:
        for (const int channel : messages_[id].channels) release(channel);
        receiver.to_receive.push_back(id);
        work(receiver);
        break;
      case event::received:
        for (const int block : transfer.blocks) receiver.holds[block] = true;
        receiver.busy = false;
        work(receiver);
        break;
    }
  }

  bool sends_next(const node& at) const {
    if (at.to_send.empty()) return false;
    const coppice::block_transfer& next = *messages_[at.to_send.front()].transfer;
    return std::ranges::all_of(next.blocks, [&](int block) { return at.holds[block]; }) &&
           (at.to_receive.empty() || next.step <= messages_[at.to_receive.front()].transfer->step);
  }

  void work(node& at) {
    if (at.busy) return;
    const bool sends = sends_next(at);
    std::deque<int>& queue = sends ? at.to_send : at.to_receive;
    if (queue.empty()) return;
    at.busy = true;
    after(overhead_, sends ? event::sent : event::received, queue.front());
    queue.pop_front();
  }

  void claim_next(int id) {
    std::deque<int>& claims = claims_[messages_[id].channels[messages_[id].claimed]];
    claims.push_back(id);
    if (claims.size() == 1) grant(id);
  }

  void release(int channel) {
    claims_[channel].pop_front();
    if (!claims_[channel].empty()) grant(claims_[channel].front());
  }

  void grant(int id) {
    message& worm = messages_[id];
    if (++worm.claimed < worm.channels.size()) {
      after(per_switch, event::switched, id);
    } else {
      after(per_block * std::ssize(worm.transfer->blocks), event::arrived, id);
    }
  }

  void after(duration delay, event what, int id) {
    events_.emplace(now_ + delay, std::pair{what, id});
  }

  duration overhead_;
  duration now_{0};
  std::vector<node> nodes_;
  std::vector<message> messages_;
  std::vector<std::deque<int>> claims_;  // by channel: its holder, and then those that wait
  std::multimap<duration, std::pair<event, int>> events_;  // equal times keep their order
};

}  // namespace papers
