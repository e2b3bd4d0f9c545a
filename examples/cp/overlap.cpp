#include "overlap.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <ranges>
#include <vector>

#include "attributes.hpp"
#include "claim.hpp"
#include "cursor.hpp"
#include "own_files.hpp"
#include "wire.hpp"

namespace cp {
namespace {

/// The claims that rank 0 found in its source.
struct sightings {
  claimant at_top{};
  std::vector<claimant> beneath{};
  std::vector<claimant> by_targets{};  // of followed links
  std::vector<std::int64_t> askers{};  // only whose claims were sure to be there
  bool reliable = true;
};

template <class Step>
void look(sightings& found, Step step) {
  try {
    step();
  } catch (const file_error& failure) {
    // What is gone or closed is not copied.
    if (failure.number() != ENOENT && failure.number() != EACCES) found.reliable = false;
  }
}

sightings search(source& from, std::uint64_t token) {
  sightings found;
  for (std::size_t index = 0; index < from.tree().size(); ++index) {
    if (index > 0 && from.tree()[index].kind != entry_kind::directory) continue;
    look(found, [&] {
      const auto [directory, name] = from.location_of(index);
      const std::optional<claimant> who = read_claim(directory, claim_name(name, token));
      if (who && index == 0) found.at_top = *who;
      if (who && index > 0) found.beneath.push_back(*who);
    });
  }
  for (const source::outlier& each : from.outliers()) {
    const auto look_in = [&](int directory) {
      look(found, [&] {
        checked(::faccessat(directory, ".", X_OK, AT_EACCESS), "read it");
        const std::optional<claimant> who = read_claim(directory, claim_name(".", token));
        if (who) (each.holds_target ? found.by_targets : found.beneath).push_back(*who);
      });
    };
    look(found, [&] {
      const descriptor top = from.open_outlier(each);
      look_in(top.get());
      if (each.is_subtree) for_directories_beneath(top.get(), look_in);
    });
  }
  std::ranges::sort(found.beneath);
  std::ranges::sort(found.by_targets);
  return found;
}

/// The source's directories, as another rank knows them.
class source_parts {
 public:
  explicit source_parts(std::span<const identity> parts) : top_(parts.front()) {
    for (const identity& each : parts) {
      by_inode_.emplace(each.inode, each);
      is_indirect_ = is_indirect_ || each.indirect != 0;
    }
  }

  bool seems_top(const identity& here) const { return here.seems_to_be(top_); }

  bool seems_among(const identity& here, bool holders_of_targets = false) const {
    const auto [first, last] = by_inode_.equal_range(here.inode);
    return std::any_of(first, last, [&](const auto& each) {
      return (each.second.holds_target != 0) == holders_of_targets && here.seems_to_be(each.second);
    });
  }

  bool is_apart(const identity& here) const {
    return here.indirect == 0 && !is_indirect_ && !by_inode_.contains(here.inode);
  }

 private:
  identity top_;
  std::multimap<std::uint64_t, identity> by_inode_;
  bool is_indirect_ = false;
};

/// Examines the directories that a destination has already. Its claims last as long as it does.
class inspection {
 public:
  /// `next_claim` is counted up.
  inspection(destination& place, const source_parts& source, leeway may, std::uint64_t token,
             claimant& next_claim)
      : place_(place),
        tree_(place.tree()),
        source_(source),
        may_(may),
        token_(token),
        next_claim_(next_claim),
        cursor_(place.existing_directories()) {}
  inspection(const inspection&) = delete;
  inspection& operator=(const inspection&) = delete;

  ~inspection() {
    for (const probe& each : probes_ | std::views::reverse) remove(each);
  }

  /// Returns whether rank 0 has to look for claims. If the place is that of `extra`, the
  /// directories that it shares with its copy have been examined with that.
  bool examine(const surplus* extra = nullptr) {
    std::vector<bool> present(tree_.size());
    for (std::size_t index = 0; index < tree_.size() && !place_.is_source(); ++index) {
      const bool is_directory = tree_[index].kind == entry_kind::directory;
      if (index > 0 && (!is_directory || !present[tree_.parent_of(index)])) continue;
      if (extra && (extra->is_refused(index) || (*extra)[index].what == surplus::role::shared)) {
        present[index] = !extra->is_refused(index);
        continue;
      }
      try {
        present[index] = index == 0 ? examine_top() : examine_directory(index);
      } catch (const file_error& failure) {
        place_.refuse(index, failure);
      }
    }
    return !probes_.empty();
  }

  /// Ranks that share a directory share a claim, and a late one may make or remove that at any
  /// time.
  bool is_covered_by(const sightings& seen) {
    return std::ranges::all_of(probes_, [&](const probe& each) {
      try {
        const std::optional<claimant> first = read_claim(directory_of(each), each.claim);
        return first && std::ranges::count(seen.askers, first->rank) > 0;
      } catch (const file_error&) {
        return true;  // judging refuses it
      }
    });
  }

  void judge(const sightings& seen) {
    for (const probe& each : probes_) {
      try {
        const std::optional<claimant> first = read_claim(directory_of(each), each.claim);
        if (!first || !seen.reliable || std::ranges::count(seen.askers, first->rank) == 0)
          throw file_error("refused: it may be a part of the source");
        const bool is_top = *first == seen.at_top;
        if (is_top && each.index == 0 && !each.stands_in) return place_.mark_as_source();
        if (is_top || std::ranges::binary_search(seen.beneath, *first)) refuse(each.index, is_top);
        if (!each.stands_in && std::ranges::binary_search(seen.by_targets, *first)) refuse_holder();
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

  [[noreturn]] static void refuse_holder() {
    throw file_error("refused: it holds a file that a link of the source leads to");
  }

  int parent_of(std::size_t index) { return place_.parent_of(index, cursor_); }

  int directory_of(const probe& one) {
    return one.outside ? place_.outside() : cursor_.enter(one.index);
  }

  /// Returns whether there are directories beneath it to examine.
  bool examine_top() {
    const descriptor top = try_open(place_.outside(), place_.name_of(0), O_PATH);
    if (!top && errno != ENOENT) cannot("examine it");
    const bool seems_so = top && source_.seems_top(identity::of(top.get()));
    if (seems_so && looks_like_source()) {
      place_.mark_as_source();
      return false;
    }
    if (seems_so && may_ == leeway::read) {
      throw file_error("seems to be the source, which has changed since it was listed");
    }
    if (tree_[0].kind == entry_kind::file) {
      if (top && (seems_so || !place_.is_refused(0)) &&
          !source_.is_apart(identity::of(top.get()))) {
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
    if (!source_.is_apart(identity::of(place_.outside()))) {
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
    for (const identity& each : lineage_of(place_.outside())) {
      if (source_.seems_among(each)) refuse(0, false);
    }
  }

  bool examine_directory(std::size_t index) {
    const std::optional<file_status> found = status_at(parent_of(index), place_.name_of(index));
    if (!found || !S_ISDIR(found->st_mode)) return false;
    const identity here = identity::of(cursor_.enter(index));
    if (source_.seems_among(here)) refuse(index, source_.seems_top(here));
    if (source_.seems_among(here, true)) refuse_holder();
    if (!source_.is_apart(here)) {
      plant({.index = index, .claim = claim_name(".", token_)});
    } else if (may_ == leeway::write) {
      unlock_directory(parent_of(index), place_.name_of(index), *found);
    }
    return true;
  }

  void plant(probe next) {
    if (may_ == leeway::read) return;
    next.before = status_of(directory_of(next));
    next.unlocked = !next.outside && unlock_directory(parent_of(next.index),
                                                      place_.name_of(next.index), next.before);
    probe& one = probes_.emplace_back(std::move(next));
    ++next_claim_.index;
    make_claim(directory_of(one), one.claim, next_claim_);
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
  const source_parts& source_;
  leeway may_;
  std::uint64_t token_;
  claimant& next_claim_;
  cursor cursor_;
  std::vector<probe> probes_;
};

/// Returns whether there are claims.
bool inspect(std::list<inspection>& mine, const source_parts& parts,
             std::span<const suspect> suspects, leeway may, std::uint64_t token,
             claimant& next_claim) {
  bool has_claims = false;
  for (const auto& [place, extra] : suspects) {
    if (mine.emplace_back(*place, parts, may, token, next_claim).examine()) has_claims = true;
    if (place->is_source()) break;
    if (!extra) continue;
    inspection& next =
        mine.emplace_back(extra->place(), parts, std::min(may, leeway::claim), token, next_claim);
    if (next.examine(extra)) has_claims = true;
  }
  return has_claims;
}

sightings sightings_in(const answer& given) {
  sightings seen{.reliable = false};
  if (given.what != ruling::sighted) return seen;
  unpack(given.text, seen.at_top, seen.beneath, seen.by_targets, seen.askers, seen.reliable);
  return seen;
}

}  // namespace

std::string search_source(source& from, std::uint64_t token,
                          const std::vector<std::int64_t>& askers) {
  const sightings seen = search(from, token);
  return packed(seen.at_top, seen.beneath, seen.by_targets, askers, seen.reliable);
}

void find_overlap(chair_line& chair, std::span<const identity> parts,
                  std::span<const suspect> suspects, leeway may, std::uint64_t token, int number) {
  constexpr int most_tries = 4;
  const source_parts known(parts);
  claimant next_claim{.rank = number};
  for (int tries = 1;; ++tries) {
    const bool is_alone = chair.is_late;
    if (is_alone) token = new_token();
    std::list<inspection> mine;
    const bool has_claims = inspect(mine, known, suspects, may, token, next_claim);
    if (is_alone && !has_claims) return;
    const answer given = is_alone ? chair.ask({query::search, token})
                                  : chair.pass(query::inspected, has_claims ? 1 : 0);
    if (!has_claims && given.what != ruling::sighted) return;
    const sightings seen = sightings_in(given);
    const auto is_covered = [&](inspection& each) { return each.is_covered_by(seen); };
    if (tries < most_tries && !std::ranges::all_of(mine, is_covered)) {
      chair.is_late = true;
      continue;
    }
    for (inspection& each : mine) each.judge(seen);
    chair.pass(query::judged);  // ranks that share a directory have all read its claim
    mine.clear();
    chair.pass(query::tidied);  // and have all put back its mode
    return;
  }
}

}  // namespace cp
