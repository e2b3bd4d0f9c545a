#include "overlap.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <vector>

#include "attributes.hpp"
#include "claim.hpp"
#include "cursor.hpp"
#include "own_files.hpp"
#include "sharing.hpp"

namespace cp {
namespace {

/// The claims that rank 0 found in its source.
struct sightings {
  claimant at_top;
  std::vector<claimant> beneath;
  bool reliable = true;

  void share(coppice::communicator& comm) {
    comm.broadcast(at_top, 0);
    share_all(comm, beneath);
    comm.broadcast(reliable, 0);
  }
};

sightings search(source& from, std::uint64_t token) {
  sightings found;
  for (std::size_t index = 0; index < from.tree().size(); ++index) {
    if (index > 0 && from.tree()[index].kind != entry_kind::directory) continue;
    try {
      const auto [directory, name] = from.location_of(index);
      const std::optional<claimant> who = read_claim(directory, claim_name(name, token));
      if (who && index == 0) found.at_top = *who;
      if (who && index > 0) found.beneath.push_back(*who);
    } catch (const file_error& failure) {
      // What is gone or closed is not copied.
      if (failure.number() != ENOENT && failure.number() != EACCES) found.reliable = false;
    }
  }
  std::ranges::sort(found.beneath);
  return found;
}

/// Examines the directories that a destination has already. Its claims last as long as it does.
class inspection {
 public:
  inspection(destination& place, std::span<const identity> source, std::uint64_t token, int rank)
      : place_(place),
        tree_(place.tree()),
        top_(source.front()),
        token_(token),
        rank_(rank),
        cursor_(place.existing_directories()) {
    for (const identity& each : source) {
      by_inode_.emplace(each.inode, each);
      source_is_indirect_ = source_is_indirect_ || each.indirect != 0;
    }
  }
  inspection(const inspection&) = delete;
  inspection& operator=(const inspection&) = delete;

  ~inspection() {
    for (const probe& each : probes_ | std::views::reverse) remove(each);
  }

  /// Returns whether rank 0 has to look for claims.
  bool examine() {
    std::vector<bool> present(tree_.size());
    for (std::size_t index = 0; index < tree_.size() && !place_.is_source(); ++index) {
      const bool is_directory = tree_[index].kind == entry_kind::directory;
      if (index > 0 && (!is_directory || !present[tree_.parent_of(index)])) continue;
      try {
        present[index] = index == 0 ? examine_top() : examine_directory(index);
      } catch (const file_error& failure) {
        place_.refuse(index, failure);
      }
    }
    return !probes_.empty();
  }

  void judge(const sightings& seen) {
    for (const probe& each : probes_) {
      try {
        const std::optional<claimant> first = read_claim(directory_of(each), each.claim);
        if (!first || !seen.reliable) throw file_error("refused: it may be a part of the source");
        const bool is_top = *first == seen.at_top;
        if (is_top && each.index == 0 && !each.stands_in) return place_.mark_as_source();
        if (is_top || std::ranges::binary_search(seen.beneath, *first)) refuse(each.index, is_top);
      } catch (const file_error& failure) {
        place_.refuse(each.index, failure);
      }
    }
  }

 private:
  struct probe {
    std::size_t index = 0;
    bool outside = false;    // it lies beside the top
    bool stands_in = false;  // for a top that is yet to be made
    std::string claim{};
    file_status before{};
    bool unlocked = false;
    std::uint64_t claimed_at = 0;
  };

  [[noreturn]] static void refuse(std::size_t index, bool is_top) {
    if (index == 0) throw file_error("lies inside the source");
    throw file_error(is_top ? "refused: it is the source" : "refused: it lies inside the source");
  }

  bool seems_in_source(const identity& here) const {
    const auto [first, last] = by_inode_.equal_range(here.inode);
    return std::any_of(first, last,
                       [&](const auto& each) { return here.seems_to_be(each.second); });
  }

  bool is_apart(const identity& here) const {
    return here.indirect == 0 && !source_is_indirect_ && !by_inode_.contains(here.inode);
  }

  int parent_of(std::size_t index) { return place_.parent_of(index, cursor_); }

  int directory_of(const probe& one) {
    return one.outside ? place_.outside() : cursor_.enter(one.index);
  }

  /// Returns whether there are directories beneath it to examine.
  bool examine_top() {
    const descriptor top = try_open(place_.outside(), place_.name_of(0), O_PATH);
    if (!top && errno != ENOENT) cannot("examine it");
    const bool seems_so = top && identity::of(top.get()).seems_to_be(top_);
    if (seems_so && looks_like_source()) {
      place_.mark_as_source();
      return false;
    }
    if (tree_[0].kind == entry_kind::file) {
      if (top && (seems_so || !place_.is_refused(0)) && !is_apart(identity::of(top.get()))) {
        plant({.outside = true, .claim = claim_name(place_.name_of(0), token_)});
      }
      return false;
    }
    if (seems_so) {
      plant({.claim = claim_name(".", token_)});
      return !place_.is_refused(0);
    }
    place_.check_not_refused(0);
    check_ancestors();
    if (top) return examine_directory(0);
    if (!is_apart(identity::of(place_.outside()))) {
      plant({.outside = true, .stands_in = true, .claim = claim_name(".", token_)});
    }
    return false;
  }

  /// A clone of the source's disk or machine has its identity, but may since have gone its own way.
  bool looks_like_source() {
    try {
      for (std::size_t index = 0; index < tree_.size(); ++index) {
        const entry& wanted = tree_[index];
        const std::optional<file_status> found = status_at(parent_of(index), place_.name_of(index));
        if (!found) return false;
        if (wanted.kind == entry_kind::directory) continue;
        if (!has_time(*found, wanted)) return false;
        if (wanted.kind == entry_kind::file && stamp::of(*found).size != wanted.size) return false;
      }
      return true;
    } catch (const file_error&) {
      return false;
    }
  }

  void check_ancestors() const {
    descriptor above = try_open(place_.outside(), ".", O_PATH);
    for (identity below; above; above = try_open(above.get(), "..", O_PATH)) {
      const identity here = identity::of(above.get());
      if (seems_in_source(here)) refuse(0, false);
      if (here.device == below.device && here.inode == below.inode) return;
      below = here;
    }
  }

  bool examine_directory(std::size_t index) {
    const std::optional<file_status> found = status_at(parent_of(index), place_.name_of(index));
    if (!found || !S_ISDIR(found->st_mode)) return false;
    const identity here = identity::of(cursor_.enter(index));
    if (seems_in_source(here)) refuse(index, here.seems_to_be(top_));
    if (is_apart(here)) {
      unlock_directory(parent_of(index), place_.name_of(index), *found);
    } else {
      plant({.index = index, .claim = claim_name(".", token_)});
    }
    return true;
  }

  void plant(probe next) {
    next.before = status_of(directory_of(next));
    next.unlocked = !next.outside && unlock_directory(parent_of(next.index),
                                                      place_.name_of(next.index), next.before);
    probe& one = probes_.emplace_back(std::move(next));
    make_claim(directory_of(one), one.claim, {rank_, one.index});
    one.claimed_at = stamp::of(status_of(directory_of(one))).modified;
  }

  /// Leaves the directory as it was, since it may be the source's.
  void remove(const probe& one) try {
    const int directory = directory_of(one);
    const bool quiet = stamp::of(status_of(directory)).modified == one.claimed_at;
    const std::array times{timespec{0, UTIME_OMIT}, one.before.st_mtim};
    if (::unlinkat(directory, one.claim.c_str(), 0) == 0 && quiet) {
      ::utimensat(directory, ".", times.data(), 0);
    }
    if (one.unlocked) ::fchmodat(directory, ".", one.before.st_mode & ALLPERMS, 0);
  } catch (const file_error&) {
    return;  // the directory is gone
  }

  destination& place_;
  const manifest& tree_;
  identity top_;
  std::multimap<std::uint64_t, identity> by_inode_;
  bool source_is_indirect_ = false;
  std::uint64_t token_;
  int rank_;
  cursor cursor_;
  std::vector<probe> probes_;
};

bool at_any_rank(coppice::communicator& comm, bool here) {
  unsigned any = here ? 1 : 0;
  comm.allreduce(any, std::bit_or{});
  return any != 0;
}

}  // namespace

void look_for_overlap(coppice::communicator& comm, source& from, std::uint64_t token) {
  std::vector<identity> parts = from.identities();
  share_all(comm, parts);
  if (!at_any_rank(comm, false)) return;
  search(from, token).share(comm);
  comm.barrier();
  comm.barrier();
}

void find_overlap(coppice::communicator& comm, destination* place, std::uint64_t token) {
  std::vector<identity> parts;
  share_all(comm, parts);
  std::optional<inspection> mine;
  if (place) mine.emplace(*place, parts, token, comm.job_rank(comm.rank()));
  if (!at_any_rank(comm, mine && mine->examine())) return;
  sightings seen;
  seen.share(comm);
  if (mine) mine->judge(seen);
  comm.barrier();  // ranks that share a directory have all read its claim
  mine.reset();
  comm.barrier();  // and have all put back its mode
}

}  // namespace cp
