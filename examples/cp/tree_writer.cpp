#include "tree_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "own_files.hpp"
#include "text.hpp"

namespace cp {
namespace {

bool dooms_all_writes(const file_error& failure) {
  return failure.number() == ENOSPC || failure.number() == EDQUOT || failure.number() == EROFS;
}

void make_link(int directory, const std::string& name, const entry& wanted) {
  if (const std::optional<file_status> found = status_at(directory, name)) {
    check_may_replace(wanted, *found);
    if (S_ISLNK(found->st_mode) && has_time(*found, wanted) &&
        link_target(directory, name) == wanted.target) {
      return;
    }
  }
  const std::string partial = partial_name(name);
  const std::array times{timespec{0, UTIME_OMIT}, time_of(wanted)};
  ::unlinkat(directory, partial.c_str(), 0);
  checked(::symlinkat(wanted.target.c_str(), directory, partial.c_str()), "create it");
  try {
    checked(::utimensat(directory, partial.c_str(), times.data(), AT_SYMLINK_NOFOLLOW),
            "set its time");
    checked(::renameat(directory, partial.c_str(), directory, name.c_str()), "put it in place");
  } catch (const file_error&) {
    ::unlinkat(directory, partial.c_str(), 0);
    throw;
  }
}

}  // namespace

descriptor make_directory(const destination& place, int parent, std::size_t index) {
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
  if (identity::of(found.get()).is(place.source())) throw file_error("refused: it is the source");
  if ((status.st_mode & S_IRWXU) != S_IRWXU) {
    // If this is not allowed, the directory may still be open to this user's group.
    ::fchmodat(parent, name.c_str(), (status.st_mode & ALLPERMS) | S_IRWXU, AT_SYMLINK_NOFOLLOW);
  }
  descriptor result = try_open(found.get(), ".", O_RDONLY | O_DIRECTORY);
  if (!result) cannot("open it");
  return result;
}

tree_writer::tree_writer(const destination& place, const holdings& held, rank_report& report)
    : place_(place),
      tree_(place.tree()),
      held_(held),
      report_(report),
      cursor_(tree_, [&place](int parent,
                              std::size_t index) { return make_directory(place, parent, index); }),
      made_(tree_.size()) {}

template <class Step>
bool tree_writer::attempt(Step step) {
  try {
    step();
    return true;
  } catch (const file_error& failure) {
    file_.reset();
    report_.problems.add(tree_.path_of(index_), failure.what());
    if (dooms_all_writes(failure) && report_.error.empty()) {
      report_.error = failure.what();
      say(report_.host + ": " + report_.path + ": " + report_.error +
          "; only relaying from now on");
    }
    return false;
  }
}

void tree_writer::begin(std::size_t index) {
  index_ = index;
  if (!report_.error.empty() || (index > 0 && !made_[tree_.parent_of(index)])) return;
  const entry& wanted = tree_[index];
  if (wanted.kind == entry_kind::directory) {
    made_[index] = attempt([&] { cursor_.enter(index); });
    return;
  }
  attempt([&] {
    const int directory = index == 0 ? place_.outside() : cursor_.enter(tree_.parent_of(index));
    if (wanted.kind == entry_kind::link) return make_link(directory, wanted.name, wanted);
    file_.emplace(directory, place_.name_of(index), wanted, held_.of(index));
  });
}

void tree_writer::add_sent_block(std::span<const std::byte> data, const digest& hash) {
  attempt([&] {
    if (!file_) return;
    if (!matches(digest_of(data), hash)) throw file_error("was damaged on its way here");
    file_->add(data);
  });
}

void tree_writer::add_held_block(std::uint64_t block) {
  attempt([&] {
    if (file_) file_->add(held_.origin_of(index_, block));
  });
}

void tree_writer::end() {
  attempt([&] {
    if (!file_ || !file_->finish()) return;
    ++report_.files_written;
    report_.bytes_written += tree_[index_].size;
  });
  file_.reset();
}

void tree_writer::withdraw() {
  if (file_) file_->discard();
  file_.reset();
}

void tree_writer::finish(bool sync) {
  index_ = 0;
  descriptor on_same_disk;
  if (sync && report_.error.empty()) {
    attempt([&] {
      on_same_disk = try_open(made_[0] ? cursor_.enter(0) : place_.outside(), ".", O_RDONLY);
      if (!on_same_disk) cannot("flush it to the disk");
    });
  }
  if (tree_[0].kind == entry_kind::file) remove_claims(place_.outside(), place_.name_of(0));
  const bool nothing_to_resume = report_.problems.count == 0;
  for (std::size_t after = tree_.size(); after > 0; --after) {
    index_ = after - 1;
    if (!made_[index_]) continue;
    attempt([&] {
      const int directory = cursor_.enter(index_);
      if (nothing_to_resume) remove_leftovers(directory);
      set_mode_and_time(directory, status_of(directory), tree_[index_].mode, tree_[index_]);
    });
  }
  if (on_same_disk) {
    attempt([&] { checked(::syncfs(on_same_disk.get()), "flush it to the disk"); });
  }
}

}  // namespace cp
