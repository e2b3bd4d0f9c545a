#include "tree_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <functional>
#include <tuple>

#include "attributes.hpp"
#include "own_files.hpp"
#include "text.hpp"

namespace cp {
namespace {

bool dooms_all_writes(const file_error& failure) {
  return failure.number() == ENOSPC || failure.number() == EDQUOT || failure.number() == EROFS;
}

bool has_link(int directory, const std::string& name, const entry& wanted) {
  const std::optional<file_status> found = status_at(directory, name);
  return found && S_ISLNK(found->st_mode) && link_target(directory, name) == wanted.target;
}

void make_link(int directory, const std::string& name, const entry& wanted) {
  if (const std::optional<file_status> found = status_at(directory, name)) {
    check_may_replace(wanted, *found);
    if (has_time(*found, wanted) && has_link(directory, name, wanted)) {
      if (found->st_nlink == 1) set_link_attributes(directory, name, wanted);
      return;
    }
  }
  const std::string partial = partial_name(name);
  ::unlinkat(directory, partial.c_str(), 0);
  checked(::symlinkat(wanted.target.c_str(), directory, partial.c_str()), "create it");
  try {
    set_link_attributes(directory, partial, wanted);
    checked(::renameat(directory, partial.c_str(), directory, name.c_str()), "put it in place");
  } catch (const file_error&) {
    ::unlinkat(directory, partial.c_str(), 0);
    throw;
  }
}

}  // namespace

descriptor make_directory(const destination& place, int parent, std::size_t index) {
  place.check_not_refused(index);
  if (index == 0) parent = place.outside();
  const std::string& name = place.name_of(index);
  // It is private until it has its own mode. Ranks that share the top may race to make it.
  if (!status_at(parent, name) && ::mkdirat(parent, name.c_str(), S_IRWXU) < 0 && errno != EEXIST) {
    cannot("create it");
  }
  const descriptor found = try_open(parent, name, O_PATH);
  if (!found) cannot("open it");
  const file_status status = status_of(found.get());
  check_may_replace(place.tree()[index], status);
  unlock_directory(parent, name, status);
  descriptor result = try_open(found.get(), ".", O_RDONLY | O_DIRECTORY);
  if (!result) cannot("open it");
  narrow_directory(result.get(), place.tree()[index]);
  return result;
}

tree_writer::tree_writer(const destination& place, const holdings& held, bool sync,
                         rank_report& report)
    : place_(place),
      tree_(place.tree()),
      held_(held),
      sync_(sync),
      report_(report),
      cursor_(tree_, [&place](int parent,
                              std::size_t index) { return make_directory(place, parent, index); }),
      made_(tree_.size()),
      placed_(tree_.size()),
      signs_(tree_.size()),
      pointers_(tree_),
      to_markers_(place.existing_directories()),
      gaps_(tree_) {
  for (std::size_t index = 0; index < tree_.size(); ++index) {
    signs_[index] = sign_of(tree_[index]);
    const stamp& old = held.of(index).old_file;
    const bool was_data = tree_[index].size == 0 && old.size > 0;
    if (index > 0 && signs_[index] == sign::marker && old.inode != 0 && !was_data) {
      old_markers_.emplace(tree_.parent_of(index), index);
    }
  }
}

template <class Step>
bool tree_writer::attempt(Step step) {
  try {
    step();
    return true;
  } catch (const file_error& failure) {
    file_.reset();
    gaps_.add(index_);
    report_.problems.add(tree_.path_of(index_), failure.what());
    if (dooms_all_writes(failure) && report_.error.empty()) {
      report_.error = failure.what();
      say(report_.host + ": " + report_.path + ": " + report_.error +
          "; only relaying from now on");
    }
    return false;
  }
}

bool tree_writer::is_wanted(std::size_t index) const {
  return report_.error.empty() && (index == 0 || made_[tree_.parent_of(index)]);
}

void tree_writer::begin(std::size_t index) {
  index_ = index;
  const entry& wanted = tree_[index];
  if (!is_wanted(index) || signs_[index] != sign::none) return;
  if (wanted.kind == entry_kind::directory) {
    made_[index] = attempt([&] { note_disk(cursor_.enter(index)); });
    return;
  }
  attempt([&] {
    file_.emplace(place_.parent_of(index, cursor_), place_.name_of(index), wanted, held_.of(index));
  });
}

void tree_writer::add_sent_block(std::span<const std::byte> data, const digest& hash) {
  attempt([&] {
    if (!file_ && signs_[index_] == sign::none) return;
    if (!matches(digest_of(data), hash)) {
      signs_[index_] = sign::none;  // so that it is never put in place
      throw file_error("was damaged on its way here");
    }
    if (file_ && !pointers_.is_pointer(index_, data)) return file_->add(data);
    if (file_) signs_[index_] = sign::pointer;
    file_.reset();
    if (!data.empty()) texts_[index_].assign(data.begin(), data.end());
  });
}

void tree_writer::add_held_block(std::uint64_t block) {
  attempt([&] {
    if (file_) file_->add(held_.block_of(index_, block));
  });
}

void tree_writer::end() {
  if (is_wanted(index_) && signs_[index_] != sign::none) last_.push_back(index_);
  if (file_) attempt([&] { finish_file(); });
}

void tree_writer::finish_file() {
  const auto before_change = [&] {
    if (signs_[index_] != sign::marker) remove_markers_over(index_);
  };
  if (file_ && file_->finish(before_change)) {
    ++report_.files_written;
    report_.bytes_written += tree_[index_].size;
  }
  file_.reset();
  const auto placed = status_at(place_.parent_of(index_, cursor_), place_.name_of(index_));
  if (!placed || stamp::of(*placed).size != tree_[index_].size) changed_here();
  placed_[index_] = stamp::of(*placed);
}

void tree_writer::withdraw() {
  if (file_) file_->discard();
  file_.reset();
  gaps_.add(index_);
}

/// In a long copy, someone may have changed or removed an early file, or moved a directory away.
void tree_writer::check_files_stayed() {
  cursor afresh = place_.existing_directories();
  for (index_ = 0; index_ < tree_.size(); ++index_) {
    const stamp& then = placed_[index_];
    if (then.size == 0) continue;
    attempt([&] {
      const auto found = status_at(place_.parent_of(index_, afresh), place_.name_of(index_));
      const stamp now = found ? stamp::of(*found) : stamp{};
      if (now.size != then.size || now.modified != then.modified) changed_here();
    });
  }
}

/// They were true of the old data, and will be of the new, but not of a mixture.
void tree_writer::remove_markers_over(std::size_t index) {
  while (index != 0 && !old_markers_.empty()) {
    index = tree_.parent_of(index);
    for (auto next = old_markers_.find(index); next != old_markers_.end();
         next = old_markers_.find(index)) {
      remove_marker(next->second);
      old_markers_.erase(next);
    }
  }
}

void tree_writer::remove_marker(std::size_t index) {
  const int directory = place_.parent_of(index, to_markers_);
  const entry& marker = tree_[index];
  if (marker.size > 0 && !texts_.contains(index) &&
      held_.block_of(index, 0).from == origin::old_file) {  // so it may not be sent
    const descriptor old = try_open(directory, marker.name, O_RDONLY);
    std::vector<std::byte> text(marker.size);
    if (old && stamp::of(status_of(old.get())) == held_.of(index).old_file &&
        read_at(old.get(), 0, text) == text.size()) {
      texts_[index] = std::move(text);
    }
  }
  if (::unlinkat(directory, marker.name.c_str(), 0) < 0 && errno != ENOENT) {
    cannot(("first remove the marker " + printable(tree_.path_of(index))).c_str());
  }
}

/// Whether making it would tell a reader nothing new.
bool tree_writer::is_there(int directory, std::size_t index) const {
  const entry& wanted = tree_[index];
  const std::string& name = place_.name_of(index);
  if (wanted.kind == entry_kind::link) return has_link(directory, name, wanted);
  const std::optional<file_status> found = status_at(directory, name);
  return found && S_ISREG(found->st_mode) && stamp::of(*found).size == wanted.size &&
         (wanted.size == 0 || held_.block_of(index, 0).from == origin::old_file);
}

void tree_writer::put_sign() {
  const entry& wanted = tree_[index_];
  const int directory = place_.parent_of(index_, cursor_);
  const std::string& name = place_.name_of(index_);
  if (gaps_.hold_back(index_) && !is_there(directory, index_)) {
    throw file_error(wanted.kind == entry_kind::link
                         ? "held back, since what it leads to is incomplete"
                         : "held back, since its directory is incomplete");
  }
  if (wanted.kind == entry_kind::link) {
    if (!old_markers_.empty() && !is_there(directory, index_)) remove_markers_over(index_);
    return make_link(directory, name, wanted);
  }
  file_.emplace(directory, name, wanted, held_.of(index_));
  if (const auto text = texts_.find(index_); text != texts_.end()) {
    file_->add(text->second);
  } else if (wanted.size == 0) {
    file_->add(std::span<const std::byte>());
  } else {
    file_->add(held_.block_of(index_, 0));
  }
  finish_file();
}

void tree_writer::note_disk(int directory) {
  if (!sync_) return;
  descriptor& disk = disks_[status_of(directory).st_dev];
  if (!disk) disk = try_open(directory, ".", O_RDONLY);
  if (!disk) cannot("flush it to the disk");
}

void tree_writer::flush() {
  index_ = 0;
  if (!report_.error.empty()) return;
  attempt([&] {
    if (tree_[0].kind == entry_kind::file) note_disk(place_.outside());
    for (const auto& [device, disk] : disks_) checked(::syncfs(disk.get()), "flush it to the disk");
  });
}

void tree_writer::finish() {
  check_files_stayed();
  if (!last_.empty()) flush();
  gaps_.spread(last_);
  if (tree_[0].kind == entry_kind::file) remove_claims(place_.outside(), place_.name_of(0));
  const bool nothing_to_resume = report_.problems.count == 0;

  // The deepest come first, so a directory is finished before a link beside it can lead to it. At
  // one depth, pointers come before markers, and names such as _SUCCESS after those in lower case.
  for (std::size_t index = 0; index < tree_.size(); ++index) {
    if (made_[index]) last_.push_back(index);
  }
  const auto precedence = [&](std::size_t index) {
    const entry_kind kind = tree_[index].kind;
    return std::tuple(tree_.depth_of(index), kind == entry_kind::directory,
                      kind == entry_kind::link, signs_[index], index);
  };
  std::ranges::sort(last_, std::greater{}, precedence);
  for (const std::size_t index : last_) {
    index_ = index;
    if (made_[index]) {
      attempt([&] {
        if (nothing_to_resume) remove_leftovers(cursor_.enter(index));
        set_attributes(cursor_.enter(index), tree_[index]);
      });
    } else if (is_wanted(index)) {
      attempt([&] { put_sign(); });
    }
  }
  flush();
}

}  // namespace cp
