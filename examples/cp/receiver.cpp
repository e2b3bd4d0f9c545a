#include "receiver.hpp"

#include <fcntl.h>

#include <filesystem>
#include <string>
#include <utility>

#include "contents.hpp"
#include "overlap.hpp"
#include "preview.hpp"
#include "tree_writer.hpp"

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

receiver::receiver(chair_line& chair, const settings& asked, intake& coming, rank_report& report,
                   meter& progress)
    : chair_(chair),
      asked_(asked),
      coming_(coming),
      given_(coming.await_listing()),
      tree_(coming.plan().tree()),
      report_(report),
      progress_(progress),
      options_(given_.options),
      filters_{filter::decode(given_.rules)} {
  const bool is_tree = tree_[0].kind == entry_kind::directory;
  options_.sync = options_.sync || asked.options.sync;
  options_.deletes = is_tree && (options_.deletes || asked.options.deletes);
  options_.atomic = is_tree && (options_.atomic || asked.options.atomic);
  if (!asked.rules.empty() && asked.rules.encode() != given_.rules) {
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

outcome receiver::run() {
  if (options_.dry_run) chair_.is_late = true;  // it makes no claims, so it waits for nobody
  unless_given_up([&] {
    check_offer();
    examine();
    find_lender();
  });
  spare_source();
  pick_writer();
  const destination* place = nullptr;
  unless_given_up([&] { place = prepare(); });
  const bool went_well = place == nullptr || (options_.dry_run ? preview(*place) : write(*place));
  return went_well && given_.is_whole ? outcome::complete : outcome::partial;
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
  // A switch may take the working directory away, and another attempt or version may follow it.
  destination& place = place_.emplace(options_.atomic || asked_.stays
                                          ? (asked_.directory / asked_.destination).native()
                                          : asked_.destination,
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
  const leeway may = options_.dry_run || !chair_.can_search ? leeway::read : to_write;
  find_overlap(chair_, given_.identities, suspects, may, given_.overlap_token, report_.number);
}

void receiver::pick_writer() {
  candidate me{.replaces_top = options_.atomic || tree_[0].kind == entry_kind::file,
               .stays = asked_.stays};
  if (place_ && report_.error.empty()) {
    if (place_->is_source()) {
      report_.written_by = static_cast<int>(coming_.head().publisher);
    } else {
      me.place = &*place_;
    }
  }
  if (options_.dry_run) {
    if (me.place) unless_given_up([&] { me.place->check_not_refused(0); });
    if (me.place && report_.error.empty()) report_.written_by = report_.number;
    return;
  }
  if (extra_) me.extra = &*extra_;
  if (options_.deletes)
    me.terms = coming_.head().hash()(std::as_bytes(std::span(filters_.back().encode())));
  permit_ = choose_writer(chair_, me, given_.writer_token, report_);
}

/// Returns where this rank writes, if anywhere.
const destination* receiver::prepare() {
  if (!place_ || report_.written_by != report_.number) return nullptr;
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

void receiver::compare(const destination& place, holdings& held) {
  held.survey(options_.trust_times);
  if (!options_.dry_run) {
    coming_.show(std::make_shared<shelf>(
                     std::initializer_list<const destination*>{
                         &place, stage_ && place_ ? &*place_ : nullptr, lender_.get()},
                     signs_),
                 held);
  } else {
    coming_.introduce();
  }
  chair_.demand(pages_needed(coming_.plan(), held, options_.dry_run));
  compare_blocks(coming_, held, progress_);
}

bool receiver::preview(const destination& place) {
  holdings held(place, lender_.get(), coming_.head().hash());
  compare(place, held);
  preview_copy(place, held, deleter_ && extra_ ? &*extra_ : nullptr,
               most_changes_listed / chair_.ranks, report_);
  if (deleter_) deleter_->report_refusals();
  return report_.problems.count == 0;
}

bool receiver::write(const destination& place) {
  holdings held(place, lender_.get(), coming_.head().hash());
  compare(place, held);
  tree_writer writer(place, held, *signs_, options_.sync, deleter_ ? &*deleter_ : nullptr, report_);
  receive_blocks(coming_, held, writer, progress_);
  // It may have to give the hashes to a rank that comes when the publisher has gone.
  for (const chunk_plan::run& page : coming_.plan().pages()) {
    if (asked_.stays) coming_.await_hash(page.first.number);
  }
  coming_.rest();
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
      stage_->finish(options_.sync, permit_.objection);
      report_.deleted += left_behind;
      coming_.move_to(
          std::make_shared<shelf>(std::initializer_list<const destination*>{&*place_}, signs_));
    });
  }
  return writer.is_whole();
}

}  // namespace cp
