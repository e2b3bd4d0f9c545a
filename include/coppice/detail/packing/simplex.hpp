// The master problem: the shares of given slices that make the largest load least.
#pragma once

#include <coppice/detail/packing/problem.hpp>

#include <utility>
#include <vector>

namespace coppice::detail::packer {

/// A revised simplex for: minimise the peak, with load + slack = peak on each resource, and shares
/// that sum to 1 for each demand.
///
/// Only a kernel of the basis is inverted. Slack resources have no row in it. Nor have demands:
/// each has a key slice that takes whatever share the others leave (Dantzig and Van Slyke). So a
/// pivot costs the square of the number of tight resources, however large the problem.
class simplex {
 public:
  /// `start` must cover every demand. Each demand's heaviest slice makes the first basis.
  [[gnu::noinline]] simplex(const problem& in, const plan& start)
      : in_(in),
        key_(in.demand_count(), none),
        row_of_(in.resources, none),
        slack_(in.resources),
        change_(in.resources),
        prices_(in.resources) {
    for (int c = 0; c < std::ssize(start); ++c) {
      int& key = key_[start[c].demand];
      if (key == none || start[c].share > start[key].share) key = c;
    }
    if (const real peak = in.peak_of(start); peak > 0) unit_ = 1 / peak;
    for (const slice& part : start) add(part);
    for (const int key : key_) {
      columns_[key].share = 1;
      columns_[key].basic = true;
      scatter(key, 1, slack_);
    }
    if (largest(slack_) == 0) return;
    // Tiny unequal loads on all resources break the ties that would make pivots cycle.
    for (int r = 0; r < in.resources; ++r) slack_[r] += real(1 + r * 7919LL % 10007) * 1e-13;
    peak_ = largest(slack_);
    for (int r = 0; r < in.resources; ++r) {
      if (slack_[r] == peak_) tight_ = ints(1, r);
      slack_[r] = peak_ - slack_[r];
    }
    row_of_[tight_[0]] = 0;
    basic_.push_back(none);
    inverse_.emplace_back(1, -1);
  }

  [[gnu::noinline]] void add(const slice& part) {
    columns_.push_back({part});
    column& added = columns_.back();
    std::fill(change_.begin(), change_.end(), 0);
    in_.add_load(part, unit_, change_);
    for (int r = 0; r < in_.resources; ++r) {
      if (change_[r] == 0) continue;
      added.rows.push_back(r);
      added.loads.push_back(change_[r]);
    }
    in_.work += in_.resources + 400;
  }

  /// Pivots to the optimum, or until the problem's work reaches `deadline`.
  [[gnu::noinline]] void solve(std::int64_t deadline) {
    while (!tight_.empty()) {
      const variable entering = price();
      if (entering.index == none || in_.work >= deadline || !pivot(entering)) return;
    }
  }

  /// Forgets the slices that have long been out of the basis.
  [[gnu::noinline]] void forget_idle() {
    for (int c = static_cast<int>(columns_.size()) - 1; c >= 0; --c) {
      columns_[c].idle = columns_[c].basic ? 0 : columns_[c].idle + 1;
      if (columns_[c].idle <= 8) continue;
      const int last = static_cast<int>(columns_.size()) - 1;
      std::swap(columns_[c], columns_[last]);
      std::replace(basic_.begin(), basic_.end(), last, c);
      if (int& key = key_[columns_[c].part.demand]; key == last) key = c;
      columns_.pop_back();
    }
  }

  real peak() const { return peak_ / unit_; }

  /// The duals, which sum to 1 at the optimum.
  const reals& prices() const { return prices_; }

  /// A slice improves the solution if it costs less than this one at the duals.
  const slice& key(int d) const { return columns_[key_[d]].part; }

  /// A slice of the basis. Successive turns go through them all.
  const slice& basic(int turn) const {
    const int i = turn % static_cast<int>(key_.size() + basic_.size() - 1);
    return i < std::ssize(key_) ? key(i) : columns_[basic_[i - key_.size() + 1]].part;
  }

  real load(int r) const { return greater(0, 1 - slack_[r] / peak_); }

  [[gnu::noinline]] plan solution() const {
    plan result;
    reals sums(key_.size());
    for (int c = 0; c < std::ssize(columns_); ++c) {
      const column& each = columns_[c];
      if (!each.basic || (each.share < 1e-7 && c != key_[each.part.demand])) continue;
      result.push_back(each.part);
      sums[each.part.demand] += result.back().share = greater(each.share, 1e-12);
    }
    for (slice& part : result) part.share = part.share / sums[part.demand];
    return result;
  }

 private:
  static constexpr real negligible = 1e-11;
  static constexpr real least_pivot = 1e-8;

  struct column {
    slice part;
    ints rows{};
    reals loads{};
    real share = 0;
    bool basic = false;
    int idle = 0;
  };

  /// A column's share, or a resource's slack.
  struct variable {
    int index = none;
    bool is_slack = false;
  };

  // Skipping tiny factors saves time, and keeps denormals from ever forming.
  static bool matters(real value) { return greater(value, 0 - value) > negligible; }

  int size() const { return static_cast<int>(tight_.size()); }
  int demand_of(int c) const { return columns_[c].part.demand; }

  [[gnu::noinline]] void scatter(int c, real factor, reals& into) const {
    if (!matters(factor)) return;
    const column& each = columns_[c];
    for (std::size_t i = 0; i < each.rows.size(); ++i) into[each.rows[i]] += factor * each.loads[i];
    in_.work += std::ssize(each.rows) + 4;
  }

  [[gnu::noinline]] void add_row(const reals& row, real factor, reals& into) const {
    if (!matters(factor)) return;
    const real* const from = row.data();
    real* const to = into.data();
    for (std::size_t i = 0, end = row.size(); i < end; ++i) to[i] += factor * from[i];
    in_.work += std::ssize(row) / 2;
  }

  [[gnu::noinline]] real cost_of(int c) const {
    const column& each = columns_[c];
    real sum = 0;
    for (std::size_t i = 0; i < each.rows.size(); ++i) sum += prices_[each.rows[i]] * each.loads[i];
    in_.work += std::ssize(each.rows) + 4;
    return sum;
  }

  real load_on(int c, int r) const {
    const ints& rows = columns_[c].rows;
    const auto found = std::lower_bound(rows.begin(), rows.end(), r);
    return found != rows.end() && *found == r ? columns_[c].loads[found - rows.begin()] : 0;
  }

  /// Updates the duals, and picks the variable that lowers the peak fastest.
  variable price() {
    variable best;
    real steepest = -1e-9;
    std::fill(prices_.begin(), prices_.end(), 0);
    for (int i = 0; i < size(); ++i) {
      const real dual = prices_[tight_[i]] = 0 - inverse_[0][i];
      if (dual >= steepest) continue;
      steepest = dual;
      best = {tight_[i], true};
    }
    if (best.index != none) return best;
    reals to_beat(key_.size(), unreachable);
    for (int c = 0; c < std::ssize(columns_); ++c) {
      if (columns_[c].basic) continue;
      const int d = demand_of(c);
      if (to_beat[d] == unreachable) to_beat[d] = cost_of(key_[d]);
      const real reduced = cost_of(c) - to_beat[d];
      if (reduced >= steepest) continue;
      steepest = reduced;
      best = {c, false};
    }
    return best;
  }

  /// How fast the kernel's variables, the keys' shares and the slacks fall as `entering` rises.
  void find_direction(variable entering) {
    std::fill(change_.begin(), change_.end(), 0);
    key_fall_ = reals(key_.size());
    if (entering.is_slack) {
      change_[entering.index] = 1;
    } else {
      scatter(entering.index, 1, change_);
      scatter(key_[demand_of(entering.index)], -1, change_);
    }
    fall_ = reals(size());
    entries_.clear();
    for (int i = 0; i < size(); ++i) {
      if (change_[tight_[i]] != 0) entries_.emplace_back(i, change_[tight_[i]]);
    }
    for (int j = 0; j < size(); ++j) {
      real sum = 0;
      for (const auto& [i, entry] : entries_) sum += inverse_[j][i] * entry;
      fall_[j] = sum;
    }
    in_.work += size() * std::ssize(entries_);
    for (int j = 1; j < size(); ++j) {
      scatter(basic_[j], 0 - fall_[j], change_);
      key_fall_[demand_of(basic_[j])] -= fall_[j];
    }
    for (int d = 0; d < std::ssize(key_); ++d) scatter(key_[d], 0 - key_fall_[d], change_);
    if (!entering.is_slack) key_fall_[demand_of(entering.index)] += 1;
    for (real& change : change_) change += fall_[0];
    in_.work += 5 * in_.resources + 6 * std::ssize(key_) + 30 * size();
  }

  /// The variable that reaches 0 first, and the step that takes it there.
  variable ratio_test(real& step) const {
    variable leaving;
    real least = 0x1p100;
    const auto consider = [&](real value, real fall, variable which) {
      // The margin favours large pivots among near ties.
      if (fall <= least_pivot || greater(value, 0) + 1e-14 >= least * fall) return;
      least = (greater(value, 0) + 1e-14) / fall;
      step = greater(value, 0) / fall;
      leaving = which;
    };
    for (int j = 1; j < size(); ++j) consider(columns_[basic_[j]].share, fall_[j], {basic_[j]});
    for (int d = 0; d < std::ssize(key_); ++d) {
      consider(columns_[key_[d]].share, key_fall_[d], {key_[d]});
    }
    for (int r = 0; r < in_.resources; ++r) {
      if (row_of_[r] == none) consider(slack_[r], change_[r], {r, true});
    }
    return leaving;
  }

  bool pivot(variable entering) {
    find_direction(entering);
    real step = 0;
    const variable leaving = ratio_test(step);
    if (leaving.index == none) return false;
    if (step < 1e-30) step = 0;
    peak_ -= step * fall_[0];
    for (int j = 1; j < size(); ++j) columns_[basic_[j]].share -= step * fall_[j];
    for (int d = 0; d < std::ssize(key_); ++d) columns_[key_[d]].share -= step * key_fall_[d];
    for (int r = 0; r < in_.resources; ++r) {
      slack_[r] = row_of_[r] == none ? slack_[r] - step * change_[r] : 0;
    }
    if (entering.is_slack) {
      slack_[entering.index] = step;
    } else {
      columns_[entering.index].share = step;
      columns_[entering.index].basic = true;
    }
    const int at = leaving.is_slack ? tighten(leaving.index) : release(leaving.index);
    if (at == none) {
      key_[demand_of(entering.index)] = entering.index;
      return true;
    }
    const real scale = 1 / fall_[at];
    for (real& entry : inverse_[at]) entry = matters(entry * scale) ? entry * scale : 0;
    for (int j = 0; j < size(); ++j) {
      if (j != at) add_row(inverse_[at], 0 - fall_[j], inverse_[j]);
    }
    basic_[at] = entering.index;
    if (entering.is_slack) loosen(entering.index, at);
    return true;
  }

  /// Borders the kernel with resource `r` and its slack. Returns the slack's position.
  int tighten(int r) {
    reals row = inverse_[0];
    for (int j = 1; j < size(); ++j) {
      add_row(inverse_[j], load_on(key_[demand_of(basic_[j])], r) - load_on(basic_[j], r), row);
    }
    for (reals& each : inverse_) each.emplace_back(0);
    row.emplace_back(1);
    inverse_.push_back(std::move(row));
    fall_.push_back(change_[r]);
    basic_.push_back(none);
    row_of_[r] = size();
    tight_.push_back(r);
    return size() - 1;
  }

  /// Takes resource `r`, and its slack at position `at`, out of the kernel.
  void loosen(int r, int at) {
    const int row = row_of_[r];
    inverse_[at].swap(inverse_.back());
    inverse_.pop_back();
    basic_[at] = basic_.back();
    basic_.pop_back();
    for (reals& each : inverse_) {
      each[row] = each.back();
      each.pop_back();
    }
    row_of_[tight_[row] = tight_.back()] = row;
    tight_.pop_back();
    row_of_[r] = none;
  }

  /// The position that column `c` gives up. A key first trades places with another slice of its
  /// demand, and has no position if there is no other.
  int release(int c) {
    columns_[c].basic = false;
    const int d = demand_of(c);
    int at = none;
    reals row(size());
    for (int j = 1; j < size(); ++j) {
      if (basic_[j] == c) return j;
      if (key_[d] != c || demand_of(basic_[j]) != d) continue;
      add_row(inverse_[j], -1, row);
      at = j;
    }
    if (at == none) return none;
    inverse_[at].swap(row);
    fall_[at] = key_fall_[d];
    key_[d] = basic_[at];
    return at;
  }

  const problem& in_;
  real unit_ = 1;  // scales loads to about 1, which the tolerances assume
  real peak_ = 0;
  std::vector<column> columns_;
  ints key_;                    // by demand
  ints basic_;                  // by position; the peak itself is at 0
  ints tight_;                  // by kernel row
  ints row_of_;                 // by resource
  std::vector<reals> inverse_;  // by position and kernel row
  reals slack_;
  reals change_;
  reals prices_;
  reals fall_;
  reals key_fall_;
  std::vector<std::pair<int, real>> entries_;  // of `change_` in the kernel's rows, but for zeros
};

}  // namespace coppice::detail::packer
