// A rank that is frozen or cut off hears nothing, and may wake to write an old version or to delete
// from an old listing. So it locks a file at its destination before it asks whether it may write,
// and no rank writes where such a lock reaches. A process that dies loses its lock.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "destination.hpp"
#include "files.hpp"

namespace cp {

/// The attempt has to begin anew once that file is unlocked, since much may have changed by then.
struct locked_out : std::runtime_error {
  explicit locked_out(descriptor file)
      : std::runtime_error("refused, since another coppice-cp may yet change or delete it"),
        lock(std::make_shared<descriptor>(std::move(file))) {}

  std::shared_ptr<descriptor> lock;
};

class write_lock {
 public:
  /// Beside a top, it reaches all beneath that. Inside one, whose name is then ".", it reaches that
  /// and the directories in `paths`, each of which ends with a null. Another may have it already.
  write_lock(int directory, const std::string& top_name, std::string_view paths);
  write_lock(const write_lock&) = delete;
  write_lock& operator=(const write_lock&) = delete;
  ~write_lock();

  /// Throws locked_out if another's lock reaches the place, or had kept this rank from its `own`.
  static void check(const destination& place, const write_lock* own);

 private:
  bool try_take();
  void release() noexcept;

  descriptor directory_;
  std::string name_;
  bool is_inside_;
  descriptor file_;  // if it is held
};

}  // namespace cp
