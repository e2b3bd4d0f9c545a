// Decides which place each rank of a job belongs to.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/model/place_graph.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>

#include <map>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

inline constexpr int most_ranks = 1 << 22;

/// The place that lists each rank and each host. If a place and one inside it both do, the inner.
class membership {
 public:
  membership(const network_description& in, const place_graph& places) : in_(in), places_(places) {
    for (const place& entry : in.places) {
      const int id = places.find(entry.name);
      for (const int rank : entry.ranks) {
        if (rank < 0 || rank >= most_ranks) {
          reject(in, entry.line, {"rank ", rank, " is not between 0 and ", most_ranks - 1});
        }
        if (rank >= listed_ranks()) of_rank_.resize(rank + 1, place_graph::world);
        claim(of_rank_[rank], id, entry, "rank ", rank);
      }
      for (const std::string& host : entry.hosts) {
        claim(of_host_[lower_case(host)], id, entry, "host ", host);
      }
      check_slots(entry);
    }
  }

  int place_of(int rank, const location& where) const {
    if (!where.place.empty()) {
      const int id = places_.find(where.place);
      if (id < 0) reject(in_, 0, {"rank ", rank, " is in the unknown place \"", where.place, "\""});
      return id;
    }
    if (rank < listed_ranks() && of_rank_[rank] != place_graph::world) return of_rank_[rank];
    if (const int id = place_of_host(lower_case(where.host)); id >= 0) return id;
    if (const int id = places_.find(in_.default_place); id >= 0) return id;
    reject(in_, 0,
           {"no place lists rank ", rank, " or its host \"", where.host,
            "\"; name its place in COPPICE_PLACE"});
  }

  /// A job that fills the description. Hosts of places that list no ranks take the free numbers.
  std::vector<location> imagine_job(int ranks_per_host) const {
    std::vector<location> job(of_rank_.size());
    std::size_t next = 0;
    for (const place& entry : in_.places) {
      if (!entry.ranks.empty()) {
        deal_ranks(entry, ranks_per_host, job);
        continue;
      }
      const int id = places_.find(entry.name);
      const bool has_inner_places = !places_.nodes()[id].children.empty();
      for (std::size_t i = 0; i < entry.hosts.size(); ++i) {
        const std::string& host = entry.hosts[i];
        if (has_inner_places && of_host_.at(lower_case(host)) != id) continue;
        const int slots = slots_of(entry, i, ranks_per_host);
        for (int slot = 0; slot < slots; ++slot, ++next) {
          while (next < of_rank_.size() && of_rank_[next] != place_graph::world) ++next;
          if (next >= most_ranks) reject(in_, 0, {"more than ", most_ranks, " ranks"});
          if (next == job.size()) job.emplace_back();
          job[next] = {.host = host, .place = entry.name};
        }
      }
    }
    if (job.empty()) reject(in_, 0, {"no place has ranks or hosts"});
    for (std::size_t rank = 0; rank < job.size(); ++rank) {
      if (job[rank].place.empty()) reject(in_, 0, {"no place lists rank ", rank});
    }
    return job;
  }

 private:
  int listed_ranks() const { return static_cast<int>(of_rank_.size()); }

  static int slots_of(const place& entry, std::size_t host, int otherwise) {
    return entry.slots.empty() ? otherwise : entry.slots[host % entry.slots.size()];
  }

  /// A name with a domain matches one without, either way round, unless two places would.
  int place_of_host(const std::string& host) const {
    for (const std::string& name : {host, host.substr(0, host.find('.'))}) {
      if (const auto found = of_host_.find(name); found != of_host_.end()) return found->second;
    }
    const std::string start = host + '.';
    int id = -1;
    for (auto at = of_host_.lower_bound(start);
         at != of_host_.end() && at->first.starts_with(start); ++at) {
      if (id >= 0 && id != at->second) return -1;
      id = at->second;
    }
    return id;
  }

  void check_slots(const place& entry) const {
    if (entry.slots.empty()) return;
    if (!entry.ranks.empty() || entry.hosts.empty()) {
      reject(in_, entry.line, {"\"", entry.name, "\" has slots, so it needs hosts and no ranks"});
    }
    if (entry.slots.size() != 1 && entry.slots.size() != entry.hosts.size()) {
      reject(in_, entry.line,
             {"\"", entry.name, "\" has ", entry.slots.size(), " counts of slots for ",
              entry.hosts.size(), " hosts"});
    }
  }

  void claim(int& owner, int id, const place& entry, const char* kind, text_piece member) const {
    if (owner == id) {
      reject(in_, entry.line, {"\"", entry.name, "\" lists ", kind, member, " twice"});
    }
    if (places_.contains(owner, id)) {
      owner = id;
    } else if (!places_.contains(id, owner)) {
      reject(in_, entry.line,
             {kind, member, " is in two places, \"", places_.nodes()[owner].name, "\" and \"",
              entry.name, "\""});
    }
  }

  void deal_ranks(const place& entry, int ranks_per_host, std::vector<location>& job) const {
    const int id = places_.find(entry.name);
    for (std::size_t i = 0; i < entry.ranks.size(); ++i) {
      if (of_rank_[entry.ranks[i]] != id) continue;
      job[entry.ranks[i]] = {.host = entry.hosts.empty()
                                         ? concat({entry.name, "-", i / ranks_per_host})
                                         : entry.hosts[i * entry.hosts.size() / entry.ranks.size()],
                             .place = entry.name};
    }
  }

  const network_description& in_;
  const place_graph& places_;
  std::vector<int> of_rank_;
  std::map<std::string, int> of_host_;
};

}  // namespace coppice::detail
