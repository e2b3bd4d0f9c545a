#include "staging.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <tuple>
#include <utility>
#include <vector>

#include "attributes.hpp"
#include "claim.hpp"
#include "deleter.hpp"
#include "own_files.hpp"
#include "tree_writer.hpp"

namespace cp {
namespace {

constexpr const char* next_name = "next";
constexpr const char* previous_name = "previous";

/// Beside it, all that a directory holds is surplus.
const manifest& empty_tree() {
  static const manifest tree = [] {
    manifest top;
    top.add({.kind = entry_kind::directory}, 0);
    return top;
  }();
  return tree;
}

[[noreturn]] void cannot_switch(const std::string& path, const std::string& cause) {
  throw file_error("cannot be switched as a whole: " + (path == "." ? "" : path + ": ") + cause);
}

void check_none_refused(const destination& place, const std::string& prefix = "") {
  if (place.refusals().empty()) return;
  const auto& [index, cause] = *place.refusals().begin();
  cannot_switch(prefix + printable(place.tree().path_of(index)), cause.what());
}

/// Returns the entries that stay behind.
std::vector<bool> check_movable(const surplus& extra, bool deletes) {
  check_none_refused(extra.place());
  std::vector<bool> goes = deletes ? extra.removable() : std::vector<bool>(extra.tree().size());
  for (std::size_t index = 0; index < extra.tree().size(); ++index) {
    const surplus::item& found = extra[index];
    const bool in_way = found.in_copy != 0 && found.what != surplus::role::shared && !goes[index];
    if (!found.is_mount && !in_way) continue;
    cannot_switch(printable(extra.tree().path_of(index)),
                  in_way ? "it is in the way of another kind of entry" : "it is a mount point");
  }
  return goes;
}

/// Only within the private directory.
void remove_surplus(const destination& place) {
  const surplus extra(place);
  problem_list problems;
  deleter remover(extra, problems, true);
  remover.remove([](std::size_t /*directory*/) { return true; });
  remover.report_refusals();
  if (problems.count == 0) return;
  cannot_switch(place.name_of(0) + "/" + problems.first[0].path, problems.first[0].cause);
}

void remove_version(int store, const char* name) {
  const descriptor top = try_open(store, name, O_PATH | O_DIRECTORY);
  if (!top) return;
  remove_surplus(destination(store, name, empty_tree()));
  const quiet_change unlocked(top.get());
  remove_leftovers(top.get());
  checked(::unlinkat(store, name, AT_REMOVEDIR), "remove an earlier version");
}

cursor new_directories(const destination& place) {
  return {place.tree(),
          [&place](int parent, std::size_t index) { return make_directory(place, parent, index); }};
}

/// Of a run that wrote in place. It stays if that is still writing it.
void take_over_partial(int from, int to, const std::string& name) {
  const descriptor file = try_open(from, name, O_RDWR);
  if (!file || !try_lock(file)) return;
  const quiet_change unlocked(from);
  ::renameat2(from, name.c_str(), to, name.c_str(), RENAME_NOREPLACE);
}

bool seems_right(const std::optional<file_status>& found, const entry& wanted) {
  return found && has_time(*found, wanted) && stamp::of(*found).size == wanted.size;
}

}  // namespace

staging::staging(const destination& live)
    : live_(live), store_name_(versions_name(live.name_of(0))) {
  if (!status_at(live.outside(), store_name_)) return;
  found_in_store_.emplace(found_store_.emplace(live.outside(), store_name_, empty_tree()));
}

staging::~staging() {
  if (store_) ::unlinkat(live_.outside(), store_name_.c_str(), AT_REMOVEDIR);  // if it is empty
}

void staging::add_leftovers(std::vector<suspect>& suspects) {
  if (found_store_ && found_in_store_) suspects.push_back({&*found_store_, &*found_in_store_});
}

void staging::check(const surplus& extra, bool deletes) const {
  check_none_refused(live_);
  check_movable(extra, deletes);
  if (!found_store_ || !found_in_store_) return;
  if (found_store_->is_source()) cannot_switch(store_name_, "it is the source");
  check_none_refused(*found_store_, store_name_ + "/");
  check_none_refused(found_in_store_->place(), store_name_ + "/");
}

descriptor staging::open_store() const {
  descriptor store;
  while (!store) {  // one who leaves it empty removes it
    if (::mkdirat(live_.outside(), store_name_.c_str(), S_IRWXU) < 0 && errno != EEXIST) {
      cannot("write beside it");
    }
    store = try_open(live_.outside(), store_name_, O_RDONLY | O_DIRECTORY);
    if (!store && errno != ENOENT) cannot(("open " + store_name_).c_str());
  }
  const file_status found = status_of(store.get());
  if (found.st_uid != ::geteuid() || (found.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    cannot_switch(store_name_, "it is not private to this user");
  }
  return store;
}

/// Better now than after all the bytes have come.
void staging::check_exchange() const {
  const std::string one = claim_name(next_name, 0);
  const std::string other = claim_name(previous_name, 0);
  make_claim(store_.get(), one, {});
  make_claim(store_.get(), other, {});
  const bool works =
      ::renameat2(store_.get(), one.c_str(), store_.get(), other.c_str(), RENAME_EXCHANGE) == 0;
  remove_leftovers(store_.get());
  if (!works) cannot_switch(".", "its file system cannot exchange two names");
}

const destination& staging::begin() {
  descriptor store = open_store();
  if (!try_lock(store)) written_by_another();
  store_ = std::move(store);
  check_exchange();
  next_ = std::make_unique<destination>(store_.get(), next_name, live_.tree());
  remove_surplus(*next_);
  // A new version needs the room. A run that brings none leaves the readers in peace.
  if (!link_old_files(*next_)) remove_version(store_.get(), previous_name);
  return *next_;
}

/// Returns whether all files are there with the right size and time. One that cannot be linked is
/// sent instead.
bool staging::link_old_files(const destination& next) const {
  const manifest& tree = live_.tree();
  cursor from = live_.existing_directories();
  cursor to = new_directories(next);
  bool all_seem_right = true;
  std::vector<bool> present(tree.size());
  for (std::size_t index = 0; index < tree.size(); ++index) {
    const entry& wanted = tree[index];
    if (index > 0 && !present[tree.parent_of(index)]) {
      all_seem_right = false;
      continue;
    }
    const int directory = live_.parent_of(index, from);
    const std::optional<file_status> old = status_at(directory, live_.name_of(index));
    present[index] = old && S_ISDIR(old->st_mode);
    if (wanted.kind != entry_kind::file) continue;
    all_seem_right = all_seem_right && seems_right(old, wanted);
    const int there = next.parent_of(index, to);
    if (wanted.blocks() > 1) take_over_partial(directory, there, partial_name(wanted.name));
    if (!old || !S_ISREG(old->st_mode)) continue;
    if (const std::optional<file_status> staged = status_at(there, wanted.name)) {
      const bool has_arrived = seems_right(staged, wanted) && !seems_right(old, wanted);
      if (has_arrived || staged->st_ino == old->st_ino) continue;
      ::unlinkat(there, wanted.name.c_str(), 0);
    }
    [[maybe_unused]] const int result =
        ::linkat(directory, wanted.name.c_str(), there, wanted.name.c_str(), 0);
  }
  return all_seem_right;
}

std::uint64_t staging::carry_over(std::span<const filter> filters, bool deletes) {
  const surplus extra(live_, filters, true);  // as it is now, after a copy that may have been long
  const std::vector<bool> goes = check_movable(extra, deletes);
  const manifest& tree = extra.tree();
  const destination next(store_.get(), next_name, tree);
  cursor from = extra.listed_directories();
  cursor to = new_directories(next);
  // Backwards, so that a directory gets its attributes once it is filled.
  for (std::size_t index = tree.size() - 1; index > 0; --index) {
    if (goes[index]) ++left_behind_;
    if (goes[index] || extra[index].what == surplus::role::shared) continue;
    try {
      const char* name = tree[index].name.c_str();
      if (extra.is_directory(index)) {
        const descriptor old = try_open(from.enter(index), ".", O_RDONLY);
        entry kept = tree[index];
        kept.mode = mode_within_acl(old.get(), kept.mode);
        set_attributes(to.enter(index), kept);
      } else {
        const std::size_t parent = tree.parent_of(index);
        checked(::linkat(from.enter(parent), name, to.enter(parent), name, 0), "carry it over");
      }
    } catch (const file_error& failure) {
      cannot_switch(printable(tree.path_of(index)), failure.what());
    }
  }
  return left_behind_;
}

bool staging::differs(const destination& next) const {
  const manifest& tree = live_.tree();
  cursor old_way = live_.existing_directories();
  cursor new_way = next.existing_directories();
  const auto looks = [](int directory, const std::string& name) {
    const file_status found = status_at(directory, name).value_or(file_status{});
    return std::tuple(found.st_mode, found.st_uid, found.st_gid, stamp::of(found).modified,
                      S_ISREG(found.st_mode) ? found.st_ino : 0,
                      S_ISLNK(found.st_mode) ? link_target(directory, name) : "");
  };
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (looks(live_.parent_of(index, old_way), live_.name_of(index)) !=
        looks(next.parent_of(index, new_way), next.name_of(index))) {
      return true;
    }
  }
  return false;
}

void staging::exchange() const {
  const char* name = live_.name_of(0).c_str();
  const descriptor fresh = try_open(store_.get(), next_name, O_PATH | O_DIRECTORY);
  const descriptor old = try_open(live_.outside(), name, O_PATH | O_DIRECTORY);
  // A directory must be writable to get another parent.
  const quiet_change fresh_unlocked(fresh.get());
  std::optional<quiet_change> old_unlocked;
  if (old) old_unlocked.emplace(old.get());
  checked(::renameat2(store_.get(), next_name, live_.outside(), name,
                      old ? RENAME_EXCHANGE : RENAME_NOREPLACE),
          "put it in place");
  // If this is not reached, the next run makes the old version into its new one.
  if (old) ::renameat(store_.get(), next_name, store_.get(), previous_name);
}

void staging::finish(bool sync, const std::string& objection) {
  remove_claims(live_.outside(), live_.name_of(0));
  if (left_behind_ == 0 && !differs(*next_)) return remove_version(store_.get(), next_name);
  if (!objection.empty()) throw file_error(objection);
  remove_version(store_.get(), previous_name);
  exchange();
  if (sync) checked(::syncfs(store_.get()), "flush it to the disk");
}

}  // namespace cp
