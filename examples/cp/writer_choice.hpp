// Picks one writer among the ranks that share a destination.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "destination.hpp"
#include "digest.hpp"
#include "footprint.hpp"
#include "questions.hpp"
#include "report.hpp"
#include "surplus.hpp"
#include "write_lock.hpp"

namespace cp {

struct candidate {
  const destination* place = nullptr;  // null if this rank will not write
  surplus* extra = nullptr;            // in which other ranks' destinations get refused
  bool replaces_top = false;           // so its claim lies beside that
  bool stays = false;                  // so a later version may be written here while it is frozen
  digest terms{};                      // of deleting, on which those who share must agree
};

/// Where a rank writes, for it to tell a late one whether they share that.
class seat {
 public:
  /// It `clears` if it deletes or switches.
  seat(const destination& place, bool clears);

  const footprint& print() const { return print_; }

  /// `names` are those of the claim and of its top, which is "." if it lies inside that, and the
  /// path of its directory.
  sighting look_for(const std::string& names) const;

 private:
  bool holds(const std::string& claim, std::string_view path) const;

  descriptor outside_;
  std::string top_name_;
  footprint print_;
};

struct write_permit {
  std::unique_ptr<write_lock> lock{};  // to be kept while it writes, if it needs one
  std::string objection{};             // to a switch, should one turn out to be needed
};

/// Sets the report's `written_by`, or else its `error`. Every rank calls it. Throws locked_out.
write_permit choose_writer(chair_line& chair, candidate me, std::uint64_t token,
                           rank_report& report);

}  // namespace cp
