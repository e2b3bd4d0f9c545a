#include "receiver.hpp"

#include <fcntl.h>

#include <filesystem>
#include <string>

#include "contents.hpp"
#include "overlap.hpp"
#include "preview.hpp"
#include "tree_writer.hpp"
#include "writer_choice.hpp"

namespace cp {
namespace {

constexpr std::size_t most_changes_listed = 1'000'000;  // by all ranks together

/// `a/`, `./a` and `a` are the same argument.
bool is_same_argument(const std::string& ours, const std::string& theirs) {
  const auto plain = [](const std::string& path) {
    return (std::filesystem::path(path) / ".").lexically_normal();
  };
  return ours == any_source || plain(ours) == plain(theirs);
}

}  // namespace

receiver::receiver(coppice::communicator& comm, const settings& asked, const offer& given,
                   const manifest& tree, rank_report& report, meter& progress)
    : comm_(comm),
      asked_(asked),
      given_(given),
      tree_(tree),
      report_(report),
      progress_(progress),
      options_(given.options),
      filters_{given.rules} {
  const bool is_tree = tree[0].kind == entry_kind::directory;
  options_.sync = options_.sync || asked.options.sync;
  options_.deletes = is_tree && (options_.deletes || asked.options.deletes);
  options_.atomic = is_tree && (options_.atomic || asked.options.atomic);
  if (!asked.rules.empty() && asked.rules.encode() != given.rules.encode()) {
    filters_.push_back(asked.rules);
  }
}

template <class Step>
void receiver::unless_given_up(Step step) {
  try {
    if (report_.error.empty()) step();
  } catch (const file_error& failure) {
    report_.error = failure.what();
  }
}

bool receiver::run(std::uint64_t& bytes_received) {
  unless_given_up([&] {
    check_offer();
    examine();
    find_lender();
  });
  spare_source();
  pick_writer();
  const destination* place = nullptr;
  unless_given_up([&] { place = prepare(); });
  if (place && !options_.dry_run) return write(*place, bytes_received);

  std::optional<holdings> held;
  if (place) held.emplace(*place, lender_.get());
  const block_set lacking =
      find_lacking(comm_, tree_, options_, nullptr, held ? &*held : nullptr, progress_);
  if (!options_.dry_run) {
    receive_blocks(comm_, tree_, lacking, nullptr, bytes_received, progress_);
  } else if (held) {
    preview_copy(*place, *held, deleter_ && extra_ ? &*extra_ : nullptr,
                 most_changes_listed / comm_.size(), report_);
    if (deleter_) deleter_->report_refusals();
  }
  return false;
}

void receiver::check_offer() const {
  if (!is_same_argument(asked_.source, given_.source)) {
    throw file_error("this rank waits for " + printable(asked_.source) + ", but rank 0 gives " +
                     printable(given_.source) + "; give - as SOURCE to take any");
  }
  if (asked_.options.dry_run && !options_.dry_run) {
    throw file_error("this rank was given --dry-run, but rank 0 was not");
  }
  for (std::size_t index = 1; filters_.size() > 1 && index < tree_.size(); ++index) {
    const std::string path = tree_.path_of(index);
    if (asked_.rules.excludes(path, tree_[index].kind == entry_kind::directory)) {
      throw file_error("this rank excludes " + printable(path) + ", but rank 0 gives it");
    }
  }
}

void receiver::examine() {
  // A switch may take the working directory away, and another attempt may follow it.
  destination& place = place_.emplace(
      options_.atomic ? (asked_.directory / asked_.destination).native() : asked_.destination,
      tree_, options_.atomic);
  if (options_.deletes || options_.atomic) extra_.emplace(place, filters_, options_.atomic);
  if (options_.atomic) stage_.emplace(place);
}

/// As with rsync, its path starts from the destination, and it need not exist.
void receiver::find_lender() {
  if (asked_.link_dest.empty() || tree_[0].kind != entry_kind::directory) return;
  std::error_code failure;
  std::filesystem::path path =
      std::filesystem::weakly_canonical(asked_.directory / asked_.destination, failure);
  path /= asked_.link_dest;
  descriptor top = try_follow(AT_FDCWD, path, O_PATH | O_DIRECTORY);
  // The destination may be yet to be made.
  if (!top) top = try_follow(AT_FDCWD, path.lexically_normal(), O_PATH | O_DIRECTORY);
  if (top && !failure) {
    lender_ = std::make_unique<destination>(top.get(), ".", tree_);
  } else {
    report_.warnings.add(".", "--link-dest " + printable(asked_.link_dest) + " is no directory");
  }
}

void receiver::spare_source() {
  std::vector<suspect> suspects;
  if (place_ && report_.error.empty()) {
    suspects.push_back({&*place_, extra_ ? &*extra_ : nullptr});
    if (stage_) stage_->add_leftovers(suspects);
  }
  const leeway to_write = options_.atomic ? leeway::claim : leeway::write;
  find_overlap(comm_, suspects, options_.dry_run ? leeway::read : to_write, given_.overlap_token);
}

void receiver::pick_writer() {
  candidate me{.replaces_top = options_.atomic || tree_[0].kind == entry_kind::file};
  if (place_ && report_.error.empty()) {
    if (place_->is_source()) {
      report_.written_by = 0;
    } else {
      me.place = &*place_;
    }
  }
  if (options_.dry_run) {
    if (me.place) unless_given_up([&] { me.place->check_not_refused(0); });
    if (me.place && report_.error.empty()) report_.written_by = comm_.job_rank(comm_.rank());
    return;
  }
  if (extra_) me.extra = &*extra_;
  if (options_.deletes) me.terms = digest_of(std::as_bytes(std::span(filters_.back().encode())));
  choose_writer(comm_, me, given_.writer_token, report_);
}

/// Returns where this rank writes, if anywhere.
const destination* receiver::prepare() {
  if (!place_ || report_.written_by != comm_.job_rank(comm_.rank())) return nullptr;
  if (stage_ && extra_) {
    stage_->check(*extra_, options_.deletes);
    if (!given_.is_whole) throw file_error("not switched, since the source is incomplete");
    if (!options_.dry_run) return &stage_->begin();
  }
  if (extra_ && options_.deletes && given_.is_whole) {
    for (const std::size_t index : deleter_.emplace(*extra_, report_.problems).obstructed()) {
      place_->mark_to_be_cleared(index);
    }
  } else if (options_.deletes) {
    report_.warnings.add(".", "nothing is deleted, since the source is incomplete");
  }
  return &*place_;
}

bool receiver::write(const destination& place, std::uint64_t& bytes_received) {
  holdings held(place, lender_.get());
  const block_set lacking = find_lacking(comm_, tree_, options_, nullptr, &held, progress_);
  tree_writer writer(place, held, options_.sync, deleter_ ? &*deleter_ : nullptr, report_);
  receive_blocks(comm_, tree_, lacking, &writer, bytes_received, progress_);
  progress_.enter(phase::finishing);
  std::uint64_t left_behind = 0;
  if (stage_ && writer.is_whole()) {
    unless_given_up([&] { left_behind = stage_->carry_over(filters_, options_.deletes); });
  }
  writer.finish();
  if (deleter_) {
    report_.deleted += deleter_->removed();
    if (deleter_->has_work()) {
      report_.warnings.add(".", "what the source lacks stays, since the copy is incomplete");
    }
    deleter_->report_refusals();
  }
  if (stage_) {
    unless_given_up([&] {
      if (!writer.is_whole()) throw file_error("not switched, since the copy is incomplete");
      stage_->finish(options_.sync);
      report_.deleted += left_behind;
    });
  }
  return given_.is_whole && writer.is_whole();
}

}  // namespace cp
