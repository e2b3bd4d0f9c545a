// The bytes of one steered call at a site's leader. It cuts chunks from the flows that start here,
// passes on those that come, adds up the parts of sums, and writes what is for this site.
//
// Chunks are copies, so no transport is lent the user's memory. None is sent twice, since
// links deliver all that they are given.
#pragma once

#include <coppice/detail/engine/operation.hpp>
#include <coppice/detail/engine/steering_messages.hpp>
#include <coppice/steering/detail/site_call.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class chunk_exchange {
 public:
  using chunk = std::shared_ptr<std::string>;

  chunk_exchange(operation& op, std::function<void(int site, const chunk&)> send)
      : op_(op), call_(*op.plan->among_sites), site_(op.plan->site), send_(std::move(send)) {
    auto source = op.code().border.sends.begin();
    auto sink = op.code().border.receives.begin();
    for (int flow = 0; flow < std::ssize(call_.flows); ++flow) {
      if (call_.flows[flow].starts_at(site_)) sources_[flow].task = *source++;
      if (call_.flows[flow].ends_at(site_)) sinks_[flow].task = *sink++;
    }
  }

  /// The bytes that wait here for other bytes.
  std::uint64_t held() const { return held_; }

  std::size_t payload_of(const std::string& one) const { return one.size() - trailer_size(); }

  bool is_finished() const {
    const auto is_done = [&](const auto& end) {
      return op_.done[end.second.task] == call_.flows[end.first].bytes;
    };
    return arrived_.empty() && sums_.empty() && std::ranges::all_of(sources_, is_done) &&
           std::ranges::all_of(sinks_, is_done);
  }

  /// They may come twice, and in any order. Returns whether they are well formed.
  bool take_orders(std::string_view text) {
    const std::size_t sites = call_.sites.size();
    while (text.size() >= sizeof(order_label) + 2 * sites) {
      const auto label = take_plain<order_label>(text);
      const auto found = sources_.find(label.flow);
      const std::string_view trees = text.substr(0, 2 * sites);
      if (found == sources_.end() || !fits(label.flow, label.offset, label.bytes, trees))
        return false;
      if (label.offset >= op_.done[found->second.task])
        found->second.orders.try_emplace(label.offset,
                                         order{label.offset, label.bytes, std::string(trees)});
      text.remove_prefix(trees.size());
    }
    return text.empty();
  }

  /// One that is `early` will come again. Returns the size of its payload, which is 0 the second
  /// time, or nothing if it is not well formed.
  std::optional<std::uint64_t> take_chunk(std::string& text, bool early) {
    if (text.size() <= trailer_size()) return std::nullopt;
    const view one = view_of(text);
    if (one.label.flow >= call_.flows.size() ||
        !fits(one.label.flow, one.label.offset, one.bytes.size(), one.parents) ||
        (one.label.part != chunk_label::whole &&
         (one.label.part >= call_.sites.size() || !call_.flows[one.label.flow].is_sum()))) {
      return std::nullopt;
    }
    const auto name = std::bit_cast<std::uint64_t>(one.label);
    if (early ? !previewed_.insert(name).second : previewed_.erase(name) > 0) return 0;
    arrived_.push_back(std::make_shared<std::string>(std::exchange(text, {})));
    return one.bytes.size();
  }

  /// Cuts new chunks only while `has_room()`, and returns whether that held it up. It calls the
  /// user's operator, which may throw.
  template <class Room>
  bool run(Room has_room) {
    for (const chunk& one : std::exchange(arrived_, {})) route(one);
    bool held_up = false;
    for (auto& [flow, source] : sources_) {
      while (!source.orders.empty() && !(held_up = held_up || !has_room()) && cut(flow, source)) {
        source.orders.erase(source.orders.begin());
      }
    }
    for (auto& [flow, sink] : sinks_) write_in_order(sink);
    return held_up;
  }

 private:
  struct order {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::string trees;
    std::string text{};  // as far as it has been read
  };

  struct source_end {
    int task = 0;
    std::map<std::uint64_t, order> orders{};  // by offset
  };

  struct sink_end {
    struct piece {
      std::uint64_t bytes = 0;
      chunk unwritten{};
    };

    int task = 0;
    std::map<std::uint64_t, piece> ahead{};  // of the task, by offset
  };

  struct sum {
    std::map<int, chunk> parts{};  // by site
    std::string tree_out{};
  };

  struct view {
    std::string_view bytes;
    std::string_view parents;
    chunk_label label;
  };

  std::size_t trailer_size() const { return call_.sites.size() + sizeof(chunk_label); }

  view view_of(std::string_view text) const {
    std::string_view label = text.substr(text.size() - sizeof(chunk_label));
    const std::size_t size = text.size() - trailer_size();
    return {text.substr(0, size), text.substr(size, call_.sites.size()),
            take_plain<chunk_label>(label)};
  }

  static void label(std::string& text, std::string_view parents, int flow, std::uint64_t offset,
                    int part) {
    text += parents;
    append_plain(text,
                 chunk_label{offset & (site_call::longest_flow - 1), flow & 0x3ffU, part & 0xffU});
  }

  bool fits(std::size_t flow, std::uint64_t offset, std::uint64_t bytes,
            std::string_view parents) const {
    for (std::size_t at = 0; at < parents.size(); ++at) {
      const std::size_t parent = static_cast<unsigned char>(parents[at]);
      if (parents[at] != no_parent && (parent >= call_.sites.size() || parent == at % call_.size()))
        return false;
    }
    return bytes > 0 && bytes <= site_call::longest_chunk && bytes % call_.grain == 0 &&
           offset + bytes <= call_.flows[flow].bytes;
  }

  /// Returns whether the first order's bytes were all there.
  bool cut(int flow, source_end& source) {
    order& next = source.orders.begin()->second;
    if (next.offset + next.text.size() != op_.done[source.task]) return false;
    const task& work = op_.task_at(source.task);
    const std::uint64_t end = next.offset + next.bytes;
    const std::uint64_t limit = std::min(reach(work, op_.done), end);
    if (op_.done[source.task] < limit) next.text.reserve(next.bytes + trailer_size());
    while (op_.done[source.task] < limit) {
      const std::uint64_t at = op_.done[source.task];
      const const_bytes run = op_.readable(work.left, at, limit - at);
      next.text.append(reinterpret_cast<const char*>(run.data()), run.size());
      op_.advance(source.task, run.size());
    }
    if (op_.done[source.task] < end) return false;
    const std::string_view in = std::string_view(next.trees).substr(0, call_.size());
    const std::string_view out = std::string_view(next.trees).substr(call_.size());
    const bool is_sum = call_.flows[flow].is_sum();
    if (is_sum && in[site_] == no_parent) sums_[{flow, next.offset}].tree_out = out;
    label(next.text, is_sum ? in : out, flow, next.offset, is_sum ? site_ : chunk_label::whole);
    route(std::make_shared<std::string>(std::move(next.text)));
    return true;
  }

  void route(const chunk& one) {
    const view seen = view_of(*one);
    if (seen.label.part != chunk_label::whole)
      return seen.parents[site_] == no_parent ? add(one) : send_(seen.parents[site_], one);
    for (int site = 0; site < call_.size(); ++site) {
      if (seen.parents[site] == site_) send_(site, one);
    }
    const auto found = sinks_.find(seen.label.flow);
    if (found == sinks_.end()) return;
    sink_end& sink = found->second;
    const std::uint64_t end = seen.label.offset + seen.bytes.size();
    const bool has_place = end <= reach(op_.task_at(sink.task), op_.done);
    has_place ? write(sink, seen, seen.label.offset, end) : void(held_ += seen.bytes.size());
    sink.ahead[seen.label.offset] = {seen.bytes.size(), has_place ? nullptr : one};
  }

  /// In the order of the sites, whoever adds them and whichever came first, so that floats keep
  /// their bits.
  void add(const chunk& part) {
    const view seen = view_of(*part);
    const std::size_t size = seen.bytes.size();
    const auto entry = sums_.try_emplace({seen.label.flow, seen.label.offset}).first;
    std::map<int, chunk>& parts = entry->second.parts;
    if (!parts.empty() && parts.begin()->second->size() != part->size())
      fail(errc::protocol, {"the parts of a steered sum differ in size"});
    parts[seen.label.part] = part;
    held_ += size;
    if (std::ssize(parts) < call_.size() || entry->second.tree_out.empty()) return;
    const chunk total = parts.begin()->second;
    auto* const out = reinterpret_cast<std::byte*>(total->data());
    combine(parts, out, size);
    total->resize(size);
    label(*total, entry->second.tree_out, seen.label.flow, seen.label.offset, chunk_label::whole);
    held_ -= size * parts.size();
    sums_.erase(entry);
    route(total);
  }

  /// `out` is the first of them.
  void combine(const std::map<int, chunk>& parts, std::byte* out, std::size_t size) const {
    std::vector<term> terms;
    terms.reserve(parts.size());
    for (const auto& [site, part] : parts)
      terms.push_back({reinterpret_cast<const std::byte*>(part->data()), call_.sites[site].ranks});
    const reducer& how = op_.data.reduction;
    if (how.folds) return op_.on_floats().fold(terms, out, size);
    for (const term& next : std::span(terms).subspan(1))
      how.apply(how.state, out, next.data, out, size);
  }

  void write(const sink_end& sink, const view& from, std::uint64_t begin, std::uint64_t end) {
    while (begin < end) {
      const std::span<std::byte> to = op_.room_at(sink.task, begin, end - begin);
      std::memcpy(to.data(), &from.bytes[begin - from.label.offset], to.size());
      begin += to.size();
    }
  }

  void write_in_order(sink_end& sink) {
    const std::uint64_t& done = op_.done[sink.task];
    for (auto next = sink.ahead.begin(); next != sink.ahead.end() && next->first <= done;) {
      const auto& [bytes, unwritten] = next->second;
      const std::uint64_t end = next->first + bytes;
      const std::uint64_t limit = std::min(end, reach(op_.task_at(sink.task), op_.done));
      if (limit > done && unwritten) write(sink, view_of(*unwritten), done, limit);
      if (limit > done) op_.advance(sink.task, limit - done);
      if (done < end) return;
      held_ -= unwritten ? bytes : 0;
      next = sink.ahead.erase(next);
    }
  }

  operation& op_;
  const site_call& call_;
  int site_;
  std::function<void(int site, const chunk&)> send_;
  std::map<int, source_end> sources_;  // by flow
  std::map<int, sink_end> sinks_;
  std::map<std::pair<int, std::uint64_t>, sum> sums_;  // by flow and offset
  std::vector<chunk> arrived_;
  std::set<std::uint64_t> previewed_;  // labels
  std::uint64_t held_ = 0;
};

}  // namespace coppice::detail
