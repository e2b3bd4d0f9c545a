// --atomic: the copy is made beside the destination, and then the two change places.
//
// A private directory there holds `next`, which grows, and `previous`, in which readers of the old
// version can finish. Being private, it shows nobody what the new version's modes keep from them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "destination.hpp"
#include "files.hpp"
#include "filter.hpp"
#include "overlap.hpp"
#include "surplus.hpp"

namespace cp {

/// Its failures are thrown as file_error, and leave the destination as it was.
class staging {
 public:
  /// Changes nothing.
  explicit staging(const destination& live);
  staging(const staging&) = delete;
  staging& operator=(const staging&) = delete;
  ~staging();

  /// What earlier runs left, which has to be examined for the source as the destination is.
  void add_leftovers(std::vector<suspect>& suspects);

  /// Changes nothing. Throws unless all of the destination, with this surplus, may be moved away.
  void check(const surplus& extra, bool deletes) const;

  /// Returns where to write. It has what an interrupted run brought, and hard links to the
  /// destination's files, which a writer replaces and never changes.
  const destination& begin();

  /// Links in what the source lacks: all, or with `deletes` only what the filters protect. Returns
  /// how many entries are left behind.
  std::uint64_t carry_over(std::span<const filter> filters, bool deletes);

  /// Once the new version is whole. If it is the old one over again, it is dropped. Otherwise an
  /// `objection` is thrown, unless it is empty.
  void finish(bool sync, const std::string& objection);

 private:
  descriptor open_store() const;
  void check_exchange() const;
  bool link_old_files(const destination& next) const;
  bool differs(const destination& next) const;
  void exchange() const;

  const destination& live_;
  std::string store_name_;
  std::optional<destination> found_store_;
  std::optional<surplus> found_in_store_;
  descriptor store_;  // locked
  std::unique_ptr<destination> next_;
  std::uint64_t left_behind_ = 0;
};

}  // namespace cp
