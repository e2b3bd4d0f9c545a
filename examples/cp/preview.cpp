#include "preview.hpp"

#include <fcntl.h>

#include <vector>

#include "attributes.hpp"
#include "link_maker.hpp"

namespace cp {
namespace {

class previewer {
 public:
  previewer(const destination& place, const holdings& held, std::size_t most_listed)
      : place_(place),
        tree_(place.tree()),
        held_(held),
        most_listed_(most_listed),
        cursor_(place.existing_directories()),
        states_(tree_.size()) {}

  void add_losses(const surplus& lost) {
    const std::vector<bool> goes = lost.removable();
    for (std::size_t index = 0; index < goes.size(); ++index) {
      if (goes[index]) note("delete", lost.tree(), index);
    }
  }

  void add_entries(problem_list& problems) {
    for (std::size_t index = 0; index < tree_.size(); ++index) {
      if (index > 0 && states_[tree_.parent_of(index)] == state::refused) continue;
      try {
        states_[index] = state_of(index);
      } catch (const file_error& failure) {
        problems.add(tree_.path_of(index), failure.what());
        continue;
      }
      if (states_[index] == state::absent) note("create", tree_, index);
      if (states_[index] == state::other_contents) note("replace", tree_, index);
      if (states_[index] == state::other_attributes) note("adjust", tree_, index);
      result.bytes += held_.bytes_lacking(index);
    }
  }

  preview result;

 private:
  enum class state : std::uint8_t { refused, absent, other_contents, other_attributes, same };

  void note(const char* action, const manifest& tree, std::size_t index) {
    if (++result.count > most_listed_) return;
    const char* slash = tree[index].kind == entry_kind::directory ? "/" : "";
    result.first.push_back({action, printable(tree.path_of(index)) + slash});
  }

  state state_of(std::size_t index) {
    const entry& wanted = tree_[index];
    place_.check_not_refused(index);
    if (place_.is_to_be_cleared(index)) return state::absent;
    if (index > 0 && states_[tree_.parent_of(index)] == state::absent) return state::absent;
    const int directory = place_.parent_of(index, cursor_);
    const std::string& name = place_.name_of(index);
    const std::optional<file_status> found = status_at(directory, name);
    if (!found) return state::absent;
    check_may_replace(wanted, *found);
    if (!has_contents(directory, index)) return state::other_contents;
    if (wanted.kind == entry_kind::link) {
      return has_time(*found, wanted) ? state::same : state::other_attributes;
    }
    const descriptor file = try_open(directory, name, O_RDONLY);
    return file && has_attributes(file.get(), wanted) ? state::same : state::other_attributes;
  }

  bool has_contents(int directory, std::size_t index) const {
    const entry& wanted = tree_[index];
    if (wanted.kind == entry_kind::link) return has_link(directory, wanted.name, wanted);
    if (wanted.kind == entry_kind::hard_link) {
      return held_.has_whole(wanted.same_as) &&
             held_.of(index).old_file == held_.of(wanted.same_as).old_file;
    }
    return wanted.kind == entry_kind::directory || held_.has_whole(index);
  }

  const destination& place_;
  const manifest& tree_;
  const holdings& held_;
  std::size_t most_listed_;
  cursor cursor_;
  std::vector<state> states_;
};

}  // namespace

void preview_copy(const destination& place, const holdings& held, const surplus* lost,
                  std::size_t most_listed, rank_report& report) {
  previewer changes(place, held, most_listed);
  if (lost) changes.add_losses(*lost);
  changes.add_entries(report.problems);
  report.would = std::move(changes.result);
}

}  // namespace cp
