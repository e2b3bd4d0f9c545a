#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace coppice {

/// A table that all ranks of a job can reach, through which they meet. It is used only inside
/// `connect` and `grow`, and only by the thread that called those. Either function may throw.
class store {
 public:
  virtual ~store() = default;

  /// Keys are short and printable, and values are any bytes. One rank sets each key, once.
  virtual void set(std::string_view key, std::string_view value) = 0;

  /// Nothing if the key has not been set yet. It must not wait for that.
  virtual std::optional<std::string> get(std::string_view key) = 0;
};

}  // namespace coppice
