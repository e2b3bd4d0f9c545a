#include "tree_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <functional>
#include <tuple>

#include "attributes.hpp"
#include "link_maker.hpp"
#include "own_files.hpp"
#include "text.hpp"

namespace cp {
namespace {

bool dooms_all_writes(const file_error& failure) {
  return failure.number() == ENOSPC || failure.number() == EDQUOT || failure.number() == EROFS;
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

tree_writer::tree_writer(const destination& place, const holdings& held, stash& texts, bool sync,
                         deleter* remover, rank_report& report)
    : place_(place),
      tree_(place.tree()),
      held_(held),
      texts_(texts),
      sync_(sync),
      remover_(remover),
      report_(report),
      cursor_(tree_, [&place](int parent,
                              std::size_t index) { return make_directory(place, parent, index); }),
      made_(tree_.size()),
      placed_(tree_.size()),
      signs_(tree_.size()),
      pointers_(tree_),
      waiting_(tree_.size()),
      aside_(place.existing_directories()),
      in_lender_(held.lender().existing_directories()),
      gaps_(tree_) {
  for (std::size_t index = 0; index < tree_.size(); ++index) {
    signs_[index] = sign_of(tree_, index);
    const stamp& old = held.of(index).old_file;
    const bool was_data = tree_.file_of(index).size == 0 && old.size > 0;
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
      say(report_.host + ": " + report_.path + ": " + report_.error + "; writing no more");
    }
    return false;
  }
}

bool tree_writer::is_wanted(std::size_t index) const {
  return report_.error.empty() && (index == 0 || made_[tree_.parent_of(index)]);
}

bool tree_writer::is_whole() const {
  return !withdrawn_ && report_.error.empty() && report_.problems.count == 0;
}

void tree_writer::begin(std::size_t index) {
  index_ = index;
  const entry& wanted = tree_[index];
  if (!is_wanted(index)) return;
  if (remover_ && place_.is_to_be_cleared(index) && is_whole()) {
    attempt([&] {
      remove_markers_from(tree_.parent_of(index));
      remover_->clear_way_for(index);
    });
  }
  const bool is_hard_link = wanted.kind == entry_kind::hard_link;
  if (is_hard_link && waiting_[wanted.same_as] && signs_[index] == sign::none) {
    signs_[index] = sign::pointer;  // since it cannot come before its file
  }
  if (signs_[index] != sign::none) return;
  if (wanted.kind == entry_kind::directory) {
    made_[index] = attempt([&] { note_disk(cursor_.enter(index)); });
    return;
  }
  attempt([&] {
    if (is_hard_link) return put_hard_link();
    begin_file();
  });
}

file_builder& tree_writer::begin_file() {
  const holding& held = held_.of(index_);
  const int directory = place_.parent_of(index_, cursor_);
  return file_.emplace(directory, place_.name_of(index_), tree_.file_of(index_), held,
                       held.is_lent ? held_.lender().parent_of(index_, in_lender_) : directory,
                       held_.hash());
}

void tree_writer::add_sent_block(std::span<const std::byte> data, const digest& hash) {
  attempt([&] {
    if (!file_ && signs_[index_] == sign::none) return;
    if (file_ && !pointers_.is_pointer(index_, data)) return file_->add(data, hash);
    if (file_) signs_[index_] = sign::pointer;
    file_.reset();
    if (!data.empty() && is_wanted(index_)) set_aside(index_, data);
  });
}

void tree_writer::set_aside(std::size_t index, std::span<const std::byte> text) {
  cursor top = place_.existing_directories();
  texts_.put(index, text, [&] { return top.enter(0); });
}

void tree_writer::add_held_block(std::uint64_t block) {
  attempt([&] {
    if (file_) file_->add(held_.block_of(index_, block));
  });
}

void tree_writer::end() {
  waiting_[index_] = is_wanted(index_) && signs_[index_] != sign::none;
  if (waiting_[index_]) last_.push_back(index_);
  if (file_) attempt([&] { finish_file(); });
}

void tree_writer::announce_change() {
  if (signs_[index_] != sign::marker) remove_markers_from(tree_.parent_of(index_));
}

void tree_writer::finish_file() {
  const std::uint64_t size = tree_.file_of(index_).size;
  if (file_ && file_->finish([&] { announce_change(); })) {
    ++report_.files_written;
    report_.bytes_written += size;
  }
  file_.reset();
  const auto placed = status_at(place_.parent_of(index_, cursor_), place_.name_of(index_));
  if (!placed || stamp::of(*placed).size != size) changed_here();
  placed_[index_] = stamp::of(*placed);
}

/// Where the file system cannot make one, the name gets a file of its own.
void tree_writer::put_hard_link() {
  const entry& wanted = tree_[index_];
  const std::size_t first = wanted.same_as;
  if (placed_[first].inode == 0) {
    throw file_error("is a hard link to " + printable(tree_.path_of(first)) + ", which is missing");
  }
  const int directory = place_.parent_of(index_, cursor_);
  const placed_file original{place_.parent_of(first, aside_), tree_[first].name, placed_[first]};
  if (!make_hard_link(original, directory, wanted, [&] { announce_change(); })) {
    const descriptor file = try_open(original.directory, original.name, O_RDONLY);
    if (!file) cannot("read its other name");
    begin_file().add_all_of(file);
  }
  finish_file();
}

void tree_writer::withdraw() {
  withdrawn_ = true;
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
void tree_writer::remove_markers_from(std::size_t directory) {
  for (; !old_markers_.empty(); directory = tree_.parent_of(directory)) {
    for (auto next = old_markers_.find(directory); next != old_markers_.end();
         next = old_markers_.find(directory)) {
      if (placed_[next->second].inode == 0) remove_marker(next->second);
      old_markers_.erase(next);
    }
    if (directory == 0) return;
  }
}

void tree_writer::remove_marker(std::size_t index) {
  const int directory = place_.parent_of(index, aside_);
  const entry& marker = tree_[index];
  if (marker.size > 0 && !texts_.has(index) &&
      held_.block_of(index, 0).from == origin::old_file) {  // so it may not be sent
    const descriptor old = try_open(directory, marker.name, O_RDONLY);
    std::vector<std::byte> text(marker.size);
    if (old && stamp::of(status_of(old.get())) == held_.of(index).old_file &&
        read_at(old.get(), 0, text) == text.size()) {
      set_aside(index, text);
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
  if (wanted.kind == entry_kind::hard_link) {
    return found && stamp::of(*found) == placed_[wanted.same_as];
  }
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
    if (!old_markers_.empty() && !is_there(directory, index_)) announce_change();
    return make_link(directory, name, wanted);
  }
  if (wanted.kind == entry_kind::hard_link) return put_hard_link();
  file_builder& file = begin_file();
  if (const auto text = texts_.get(index_)) {
    file.add(*text);
  } else if (wanted.size == 0) {
    file.add(std::span<const std::byte>());
  } else {
    file.add(held_.block_of(index_, 0));
  }
  finish_file();
}

void tree_writer::put_if_waiting(std::size_t index) {
  if (!waiting_[index]) return;
  waiting_[index] = false;
  if (tree_[index].kind == entry_kind::hard_link) put_if_waiting(tree_[index].same_as);
  index_ = index;
  if (is_wanted(index)) attempt([&] { put_sign(); });
}

/// A marker must not speak for old files. The others go last, when no pointer leads to them.
void tree_writer::delete_beneath_markers() {
  std::vector<bool> marked(tree_.size());
  for (const std::size_t index : last_) {
    if (signs_[index] == sign::marker) marked[tree_.parent_of(index)] = true;
  }
  for (std::size_t index = 1; index < tree_.size(); ++index) {
    if (marked[tree_.parent_of(index)]) marked[index] = true;
  }
  remover_->remove([&](std::size_t directory) {
    index_ = directory;
    return marked[directory] && attempt([&] { remove_markers_from(directory); });
  });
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
  const bool deletes = remover_ != nullptr && is_whole();
  if (deletes) delete_beneath_markers();
  const std::uint64_t problems_so_far = report_.problems.count;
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
    // NFS names a file that is still open, and would change the top when that goes.
    if (index == 0 && made_[0] && nothing_to_resume) texts_.clear();
    if (made_[index]) {
      attempt([&] {
        if (nothing_to_resume) remove_leftovers(cursor_.enter(index));
        set_attributes(cursor_.enter(index), tree_[index]);
      });
    } else {
      put_if_waiting(index);
    }
  }
  if (deletes && report_.problems.count == problems_so_far) {
    remover_->remove([](std::size_t /*directory*/) { return true; });
  }
  flush();
}

}  // namespace cp
