#include "writer_choice.hpp"

#include <fcntl.h>

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "claim.hpp"
#include "own_files.hpp"
#include "tree_writer.hpp"
#include "wire.hpp"

namespace cp {
namespace {

constexpr const char* other_terms =
    "is shared with a rank that was given another --delete or --exclude";
constexpr const char* maybe_anothers = "with rank 0 lost, it may be another rank's destination";

/// While all claims lie there.
void spare_other_destinations(surplus& extra, std::uint64_t token) {
  const manifest& tree = extra.tree();
  cursor way = extra.listed_directories();
  for (std::size_t index = 1; index < tree.size(); ++index) {
    if (!extra.is_directory(index) || extra.is_refused(index)) continue;
    try {
      if (status_at(way.enter(index), claim_name(".", token)) ||
          status_at(way.enter(tree.parent_of(index)), claim_name(tree[index].name, token))) {
        throw file_error("refused: it is another rank's destination");
      }
    } catch (const file_error& failure) {
      extra.place().refuse(index, failure);
    }
  }
}

/// A switch also takes away what came after the listing, such as a destination that is new.
void check_holds_no_destination(const destination& place, std::uint64_t token) {
  const surplus now(place, {}, true);
  cursor way = now.listed_directories();
  for (std::size_t index = 0; index < now.tree().size(); ++index) {
    if (!now.is_directory(index) || now.is_refused(index)) continue;
    for (const std::string& name : names_in(way.enter(index))) {
      if (!is_claim(name, token)) continue;
      if (token == lock_token && !is_locked(try_open(way.enter(index), name, O_RDONLY))) continue;
      throw file_error("cannot be switched as a whole: another rank writes in it");
    }
  }
}

/// With nobody to ask, any directory may be the destination of a rank that came earlier. A switch
/// would take away even one that is just begun. Empty if there is none.
std::string objection_to_switch(const destination& place) try {
  check_holds_no_destination(place, lock_token);
  const surplus now(place, {}, true);
  for (std::size_t index = 1; index < now.tree().size(); ++index) {
    if (!now.is_directory(index) || now[index].what == surplus::role::shared) continue;
    return "not switched: " + printable(now.tree().path_of(index)) + ": " + maybe_anothers;
  }
  return "";
} catch (const file_error& failure) {
  return failure.what();
}

/// Deleting spares only those that look like a copy.
void spare_unknown_destinations(const candidate& me) {
  const name_index wanted(me.place->tree());
  const manifest& tree = me.extra->tree();
  for (std::size_t index = 1; index < tree.size(); ++index) {
    const bool is_extra = (*me.extra)[index].what == surplus::role::extra;
    if (!is_extra || tree.depth_of(index) == 1 || !wanted.find(0, tree[index].name)) continue;
    me.extra->place().refuse(tree.parent_of(index), file_error(maybe_anothers));
  }
}

/// For each entry, whether it or anything beneath it is to be deleted.
std::vector<bool> losses_in(const surplus& extra) {
  std::vector<bool> loses = extra.removable();
  for (std::size_t index = loses.size() - 1; index > 0; --index) {
    if (loses[index]) loses[extra.tree().parent_of(index)] = true;
  }
  return loses;
}

/// A rank's claim on its destination.
class candidacy {
 public:
  candidacy(const candidate& me, std::uint64_t token, int number)
      : top_name_(me.replaces_top ? me.place->name_of(0) : "."),
        name_(claim_name(top_name_, token)) {
    me.place->check_not_refused(0);
    if (!me.replaces_top) top_ = make_directory(*me.place, -1, 0);
    directory_ = top_ ? top_.get() : me.place->outside();
    claim_.emplace(directory_, name_).make(number);
  }

  std::optional<int> winner() const { return claim_ ? claim_->winner() : std::nullopt; }

  std::string names() const { return packed(name_, top_name_, path_of(directory_)); }

  /// Null if this rank could harm no other's copy, however late it woke.
  std::unique_ptr<write_lock> lock(const candidate& me) const {
    bool may_harm = me.stays || (me.extra != nullptr && me.replaces_top);
    std::string paths;
    if (me.extra && !me.replaces_top) {
      const std::vector<bool> loses = losses_in(*me.extra);
      may_harm = may_harm || loses[0];
      for (std::size_t index = 1; index < loses.size(); ++index) {
        if (loses[index] && me.extra->is_directory(index))
          paths += me.extra->tree().path_of(index) + '\0';
      }
    }
    return may_harm ? std::make_unique<write_lock>(directory_, top_name_, paths) : nullptr;
  }

 private:
  std::string top_name_;
  std::string name_;
  descriptor top_;
  int directory_ = -1;
  std::optional<writer_claim> claim_;
};

/// Returns false if this rank turns out to be late.
bool choose_together(chair_line& chair, const candidate& me, std::uint64_t token,
                     rank_report& report, std::unique_ptr<write_lock>& lock) {
  std::optional<candidacy> mine;
  try {
    if (me.place) mine.emplace(me, token, report.number);
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  chair.pass(query::claimed);
  int writer = -1;
  try {
    if (mine && !chair.is_late) writer = mine->winner().value_or(-1);
    if (mine && writer < 0) chair.is_late = true;  // or one that is has taken the claim away
    if (me.extra && writer == report.number) {
      me.replaces_top ? check_holds_no_destination(*me.place, token)
                      : spare_other_destinations(*me.extra, token);
    }
    if (mine && writer == report.number) lock = mine->lock(me);
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  const answer given = chair.pass(query::ballot, static_cast<std::uint64_t>(writer));
  if (chair.is_late) return !mine || !report.error.empty();
  if (writer < 0) return true;
  if (given.what == ruling::disagreed) {
    report.error = other_terms;
  } else {
    report.written_by = writer;
  }
  return true;
}

surroundings surroundings_of(const candidate& me) {
  surroundings found{.above = lineage_of(me.place->outside())};
  if (!me.extra) return found;
  cursor way = me.extra->listed_directories();
  for (std::size_t index = 0; index < me.extra->tree().size(); ++index) {
    try {
      if (me.extra->is_directory(index)) found.cleared.push_back(identity::of(way.enter(index)));
    } catch (const file_error&) {
      continue;  // nor can anything be deleted there
    }
  }
  return found;
}

/// The others' claims are gone, so those who write look for this one. Returns whether there
/// was a chair to ask them.
bool choose_alone(chair_line& chair, const candidate& me, rank_report& report,
                  std::unique_ptr<write_lock>& lock) {
  const candidacy mine(me, new_token(), report.number);
  lock.reset();
  lock = mine.lock(me);
  const auto [above, cleared] = surroundings_of(me);
  const answer given = chair.ask({query::seat, 0, packed(mine.names(), above, cleared)});
  if (given.what == ruling::enclosed) {
    throw file_error("refused, since a rank that fell silent may yet delete it");
  }
  if (given.what == ruling::disagreed) throw file_error(other_terms);
  if (given.what == ruling::encloses && me.extra) {
    throw file_error("refused, since it came late and another rank writes in it");
  }
  report.written_by = given.what == ruling::follow ? static_cast<int>(given.number) : report.number;
  return given.what != ruling::unanswered;
}

}  // namespace

seat::seat(const destination& place, bool clears)
    : outside_(try_open(place.outside(), ".", O_PATH)),
      top_name_(place.name_of(0)),
      print_{.clears = clears ? 1U : 0U} {
  std::memcpy(&print_.name, hasher{}(std::as_bytes(std::span(top_name_))).data(),
              sizeof print_.name);
  if (const descriptor top = try_open(outside_.get(), top_name_, O_PATH | O_DIRECTORY)) {
    print_.top = identity::of(top.get());
  }
  // Without its name, the parent would make it seem to be any of its siblings.
  if (top_name_ == ".") return;
  print_.parent = identity::of(outside_.get());
}

/// The two may have mounted it in different places, so each end of the path is tried.
bool seat::holds(const std::string& claim, std::string_view path) const {
  for (std::size_t start = path.find('/'); start != std::string_view::npos;
       start = path.find('/', start + 1)) {
    const std::string way = top_name_ + std::string(path.substr(start)) + "/" + claim;
    if (try_open(outside_.get(), way, O_PATH)) return true;
  }
  return false;
}

sighting seat::look_for(const std::string& names) const try {
  std::string claim;
  std::string top;
  std::string path;
  unpack(names, claim, top, path);
  if (top == top_name_ && status_at(outside_.get(), claim)) return sighting::here;
  const descriptor level = try_open(outside_.get(), top_name_, O_PATH | O_DIRECTORY);
  if (print_.clears != 0 && level &&
      ((top != "." && status_at(level.get(), claim)) || holds(claim, path))) {
    return sighting::beneath;
  }
  sighting found = level ? sighting::here : sighting::above;
  const std::vector<descriptor> levels = directories_up_from(level ? level.get() : outside_.get());
  for (std::size_t at = 0; at < levels.size(); ++at, found = sighting::above) {
    if (top == "." && status_at(levels[at].get(), claim)) return found;
    if (top == "." || at + 1 == levels.size()) continue;
    const int above = levels[at + 1].get();
    if (status_at(above, claim) && status_at(above, top).value_or(file_status{}).st_ino ==
                                       status_of(levels[at].get()).st_ino) {
      return found;
    }
  }
  return sighting::nowhere;
} catch (const file_error&) {
  return sighting::nowhere;
}

write_permit choose_writer(chair_line& chair, candidate me, std::uint64_t token,
                           rank_report& report) {
  std::shared_ptr<const seat> mine;
  try {
    if (me.place) mine = std::make_shared<seat>(*me.place, me.extra != nullptr);
  } catch (const file_error& failure) {
    report.error = failure.what();
    me.place = nullptr;
  }
  chair.stand(std::move(mine), me.terms);
  write_permit given;
  const bool is_settled = !chair.is_late && choose_together(chair, me, token, report, given.lock);
  try {
    const bool has_asked =
        is_settled || me.place == nullptr || choose_alone(chair, me, report, given.lock);
    if (report.written_by != report.number || !me.place) return {};
    write_lock::check(*me.place, given.lock.get());
    if (!has_asked && me.extra && me.replaces_top) given.objection = objection_to_switch(*me.place);
    if (!has_asked && me.extra && !me.replaces_top) spare_unknown_destinations(me);
  } catch (const file_error& failure) {
    report.error = failure.what();
    return {};
  }
  chair.write();
  return given;
}

}  // namespace cp
