#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/engine/operation.hpp>
#include <coppice/detail/job/buffer_fitting.hpp>
#include <coppice/detail/job/fewer_copies.hpp>
#include <coppice/detail/job/settings.hpp>
#include <coppice/planners/any_planner.hpp>
#include <coppice/planners/detail/chooser.hpp>
#include <coppice/planners/planner.hpp>
#include <coppice/schedule/detail/compile.hpp>
#include <coppice/steering/detail/steered_part.hpp>

#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Plans this rank's part of calls, and keeps those used last.
class plan_cache {
 public:
  plan_cache(int rank, const network& net, planning_defaults defaults)
      : rank_(rank),
        net_(net),
        defaults_(std::move(defaults)),
        chooser_(net, {}, defaults_.segment),
        usual_budget_(window_budget_of(topology_of(net))) {}

  /// `group` is empty, or the ranks of a multicast in increasing order, or the two of a send.
  const std::shared_ptr<const prepared>& find(const checked_call& made, const any_planner& how,
                                              std::span<const int> group) {
    const call& what = made.what;
    std::uint64_t hash = mix(mix(static_cast<std::uint64_t>(what.kind), what.count), what.root);
    for (const int member : group) hash = mix(hash, member);
    for (const std::uint64_t count : what.counts) hash = mix(hash, count);
    for (std::size_t slot = 0; slot < entries_.size(); ++slot) {
      if (hashes_[slot] != hash) continue;
      entry& known = entries_[slot];
      if (known.serves(made, how, group)) {
        known.last_use = ++uses_;
        return known.plan;
      }
    }
    entry fresh{made, how, {group.begin(), group.end()}, prepare(made, how, group), ++uses_};
    fresh.own_counts();
    if (entries_.size() < hashes_.size()) entries_.emplace_back();
    const auto older = [](const entry& a, const entry& b) { return a.last_use < b.last_use; };
    const auto oldest = std::min_element(entries_.begin(), entries_.end(), older);
    hashes_[oldest - entries_.begin()] = hash;
    return (*oldest = std::move(fresh)).plan;
  }

 private:
  struct entry {
    checked_call made{};
    any_planner how{};
    std::vector<int> group{};
    std::shared_ptr<const prepared> plan{};
    std::uint64_t last_use = 0;
    std::vector<std::uint64_t> counts{};  // what the spans of `made` refer to

    void own_counts() {
      counts.insert(counts.end(), made.what.counts.begin(), made.what.counts.end());
      counts.insert(counts.end(), made.receive_counts.begin(), made.receive_counts.end());
      made.what.counts = std::span(counts).first(made.what.counts.size());
      made.receive_counts = std::span(counts).last(made.receive_counts.size());
    }

    bool serves(const checked_call& other, const any_planner& asked,
                std::span<const int> members) const {
      return made.what == other.what && made.in_place == other.in_place &&
             made.buffers == other.buffers && made.folds == other.folds &&
             made.sends == other.sends && made.steer == other.steer && how == asked &&
             std::equal(members.begin(), members.end(), group.begin(), group.end()) &&
             std::equal(made.receive_counts.begin(), made.receive_counts.end(),
                        other.receive_counts.begin(), other.receive_counts.end());
    }
  };

  /// Windows must cover a few round trips, and are quickest while they fit in the cache.
  static std::uint64_t window_budget_of(const topology& net) {
    duration latency{0};
    for (const place& home : net.places())
      latency = std::max(latency, home.latency.value_or(latency));
    for (const network_link& link : net.graph().links()) latency = std::max(latency, link.latency);
    const rate port = net.resources()[net.port_of(0)].capacity;
    return std::clamp<std::uint64_t>(bytes_in(times(16, latency), port), 2U << 20U, 24U << 20U);
  }

  /// A job may ask for more than usual on behalf of its wires, which says nothing of shared memory.
  std::uint64_t window_budget_for(const rank_schedule& mine) const {
    if (defaults_.window_budget == 0) return usual_budget_;
    return stays_in(mine, &topology::host_of) ? std::min(defaults_.window_budget, usual_budget_)
                                              : defaults_.window_budget;
  }

  std::shared_ptr<const prepared> prepare(const checked_call& made, const any_planner& how,
                                          std::span<const int> group) {
    const bool is_multicast = !group.empty() && made.what.kind != collective::send_receive;
    const network members = is_multicast ? multicast_among(group).members : net_;
    if (auto steered = prepare_steered(made, how, members, group)) return steered;
    const bool own_counts = !made.receive_counts.empty();
    planned part = own_counts ? plan_alltoallv(made, how) : plan_call(made, how, members, group);
    rank_schedule& mine = part.plan.ranks.front();
    const bool near = stays_in(mine, &topology::site_of);  // only then does the processor count
    if (near) copy_remover(mine, made.in_place).run();
    const buffer_sizes sizes =
        own_counts ? own_sizes(made) : sizes_of(made.what, rank_, net_.size());
    program code = buffer_fitting(mine, made)
                       .compile({rank_, net_.size(), made.in_place, window_budget_for(mine), &sizes,
                                 made.what.kind == collective::send_receive});
    const auto binds = [](const program::link& link) { return link.binding; };
    const bool free = std::none_of(code.links.begin(), code.links.end(), binds);
    std::vector<short_step> short_form =  // which knows no pace
        near && free ? short_form_of(code, part.plan.segment) : std::vector<short_step>{};
    call what = made.what;
    what.counts = {};  // they are the caller's, and in the fingerprint
    return std::make_shared<prepared>(prepared{what, part.fingerprint,
                                               std::move(part.plan.algorithm), part.plan.segment,
                                               std::move(code), std::move(short_form)});
  }

  /// Null if the call is to follow a plan.
  std::shared_ptr<const prepared> prepare_steered(const checked_call& made,
                                                  const any_planner& asked, const network& members,
                                                  std::span<const int> group) const {
    if (made.steer == steer_when::never || made.what.kind == collective::send_receive ||
        planner_for(made.what, asked) || defaults_.segment > 0) {
      return nullptr;
    }
    const bool forced = made.steer == steer_when::possible;
    std::optional<steered_part> part =
        group.empty()
            ? plan_steered(net_, made.what, rank_, forced)
            : plan_steered(members, within(group, made.what), index_in(group, rank_), forced);
    if (!part) return nullptr;
    if (!group.empty()) {
      renumber(part->steps, group);
      for (int& leader : part->other_leaders) leader = group[leader];
    }
    const compile_options how{
        rank_,   net_.size(), made.in_place,      window_budget_for(part->steps),
        nullptr, false,       part->other_leaders};
    program code = buffer_fitting(part->steps, made).compile(how);
    call what = made.what;
    what.counts = {};
    return std::make_shared<prepared>(
        prepared{.what = what,
                 .fingerprint = part->fingerprint,
                 .algorithm = "steered",
                 .segment = site_steps::segment,
                 .code = std::move(code),
                 .among_sites = std::make_shared<site_call>(std::move(part->among_sites)),
                 .site = part->site});
  }

  bool stays_in(const rank_schedule& mine, int (topology::*home_of)(int) const) const {
    const topology& model = topology_of(net_);
    for (const step& next : mine.steps) {
      if (next.peer >= net_.size()) return false;
      if (next.peer >= 0 && (model.*home_of)(next.peer) != (model.*home_of)(rank_)) return false;
    }
    return true;
  }

  any_planner planner_for(const call& what, const any_planner& asked) const {
    const auto kind = static_cast<unsigned>(planned_as(what.kind));
    const bool forced = (defaults_.forced_for >> kind & 1U) != 0;
    return forced && !asked && what.order == operand_order::any ? defaults_.forced : asked;
  }

  planned plan_call(const checked_call& made, const any_planner& asked, const network& members,
                    std::span<const int> group) {
    const call& what = made.what;
    if (what.kind == collective::send_receive) return plan_pair(what, group, made.sends);
    return group.empty() ? plan_all(what, asked) : plan_group(what, asked, members, group);
  }

  planned plan_all(const call& what, const any_planner& asked) {
    const any_planner how = planner_for(what, asked);
    if (!how) return chooser_.plan(normalized(what, net_.size()), rank_);
    planned part;
    plan_with(how, net_, normalized(what, net_.size()), rank_, part);
    return part;
  }

  static buffer_sizes own_sizes(checked_call made) {
    const std::uint64_t input = whole_bytes(made.what, 1);
    made.what.counts = made.receive_counts;
    return {input, whole_bytes(made.what, 1)};
  }

  planned plan_alltoallv(const checked_call& made, const any_planner& asked) const {
    if (asked) {
      fail(errc::unsupported,
           {name_of(made.what.kind), " takes no planner, since ",
            has_root(made.what.kind) ? "only the root knows" : "no rank knows all", " the counts"});
    }
    const own_parcels direct(topology_of(net_), made.what.element_size, defaults_.segment);
    return {{made.what,
             "direct",
             direct.segment(),
             {direct.part_of(rank_, made.what.counts, made.receive_counts)}}};
  }

  // A multicast is planned among its members alone, numbered from 0.

  struct multicast_group {
    std::vector<int> ranks;
    network members;
    chooser planner;
  };

  /// The groups that were used last keep their choices and packings for other sizes.
  multicast_group& multicast_among(std::span<const int> group) {
    constexpr std::size_t most_groups = 32;
    const auto known = std::find_if(multicasts_.begin(), multicasts_.end(), [&](const auto& one) {
      return std::equal(group.begin(), group.end(), one.ranks.begin(), one.ranks.end());
    });
    if (known != multicasts_.end()) {
      multicasts_.splice(multicasts_.begin(), multicasts_, known);
    } else {
      const network members = net_.among(group);
      multicasts_.push_front(
          {{group.begin(), group.end()}, members, chooser(members, {}, defaults_.segment)});
      if (multicasts_.size() > most_groups) multicasts_.pop_back();
    }
    return multicasts_.front();
  }

  static int index_in(std::span<const int> group, int rank) {
    return static_cast<int>(std::find(group.begin(), group.end(), rank) - group.begin());
  }

  static call within(std::span<const int> group, call what) {
    what.root = index_in(group, what.root);
    return what;
  }

  static void renumber(rank_schedule& mine, std::span<const int> group) {
    for (step& next : mine.steps) {
      if (next.peer >= 0) next.peer = group[next.peer];
    }
    for (rank_schedule::pace& pace : mine.paces) pace.peer = group[pace.peer];
  }

  planned plan_group(const call& given, const any_planner& asked, const network& among,
                     std::span<const int> group) {
    const call what = within(group, given);
    planned part;
    try {
      if (const any_planner how = planner_for(what, asked)) {
        plan_with(how, among, what, index_in(group, rank_), part);
      } else {
        part = multicast_among(group).planner.plan(what, index_in(group, rank_));
      }
    } catch (const error& why) {
      fail(static_cast<errc>(why.code().value()),
           {"among the multicast's ", group.size(), " ranks alone, numbered from 0: ", why.what()});
    }
    renumber(part.plan.ranks.front(), group);
    return part;
  }

  /// One stream, with no relay: no other rank takes part in the call.
  planned plan_pair(const call& what, std::span<const int> ends, bool sends) const {
    const range_list data{{byte_range::output, 0, what.bytes()}};
    rank_schedule mine;
    if (what.count > 0) {
      mine.steps.push_back(sends ? step{action::send, ends[1], data}
                                 : step{action::receive, ends[0], {}, data});
    }
    const rate limit =
        ends[0] == ends[1] ? rate{} : limit_between(topology_of(net_), ends[0], ends[1]);
    if (sends && limit.limited()) mine.paces.push_back({ends[1], limit, true});
    return {{what, "direct", what.bytes(), {std::move(mine)}}};
  }

  int rank_;
  network net_;
  planning_defaults defaults_;
  chooser chooser_;
  std::list<multicast_group> multicasts_;
  std::uint64_t usual_budget_;
  std::array<std::uint64_t, 128> hashes_{};
  std::vector<entry> entries_;
  std::uint64_t uses_ = 0;
};

}  // namespace coppice::detail
