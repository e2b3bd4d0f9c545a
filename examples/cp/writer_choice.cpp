#include "writer_choice.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "claim.hpp"
#include "own_files.hpp"
#include "tree_writer.hpp"

namespace cp {
namespace {

struct ballot {
  digest terms{};
  std::int64_t writer = -1;
};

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
      throw file_error("cannot be switched as a whole: another rank writes in it");
    }
  }
}

}  // namespace

void choose_writer(coppice::communicator& comm, const candidate& me, std::uint64_t token,
                   rank_report& report) {
  descriptor top;
  std::optional<writer_claim> mine;
  try {
    if (me.place && !me.replaces_top) {
      top = make_directory(*me.place, -1, 0);
      mine.emplace(top.get(), claim_name(".", token));
    } else if (me.place) {
      me.place->check_not_refused(0);
      mine.emplace(me.place->outside(), claim_name(me.place->name_of(0), token));
    }
    if (mine) mine->make(comm.job_rank(comm.rank()));
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  comm.barrier();
  ballot own{me.terms};
  try {
    if (mine && report.error.empty()) own.writer = mine->winner();
    if (me.place && me.extra && own.writer == comm.job_rank(comm.rank())) {
      if (me.replaces_top) {
        check_holds_no_destination(*me.place, token);
      } else {
        spare_other_destinations(*me.extra, token);
      }
    }
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  std::vector<ballot> all(comm.size());
  comm.allgather(own, all);
  if (own.writer < 0) return;
  const auto disagrees = [&](const ballot& other) {
    return other.writer == own.writer && other.terms != own.terms;
  };
  if (std::ranges::any_of(all, disagrees)) {
    report.error = "is shared with a rank that was given another --delete or --exclude";
  } else {
    report.written_by = static_cast<int>(own.writer);
  }
}

}  // namespace cp
