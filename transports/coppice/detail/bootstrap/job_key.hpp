// The key of a job for which none was given.
#pragma once

#include <coppice/detail/io/connection.hpp>
#include <coppice/detail/io/security.hpp>

#include <string>
#include <utility>

namespace coppice::detail::bootstrap {

/// The key that was given; or else the one that the root has passed on; or else the user's own.
class job_key {
 public:
  explicit job_key(io::security given)
      : security_(std::move(given)), open_(security_.key.empty() && !security_.off) {}

  const io::security& security() const { return security_; }

  /// Secures the connections that are made with it from now on. `passed` is the root's key, or
  /// empty.
  void settle(io::context& with, const std::string& passed) {
    if (!open_ || (passed.empty() ? !own_file_.empty() : passed == security_.key)) return;
    own_file_ = passed.empty() ? io::own_key_path() : "";
    security_.key = passed.empty() ? io::own_key(own_file_) : passed;
    with = io::context(*with.loop, security_);
  }

  /// For a rank that meets no root.
  void settle_alone(io::context& with) {
    if (security_.key.empty()) settle(with, {});
  }

  /// The key, if a root has made it and passed it on; or else empty.
  std::string passed() const { return open_ && own_file_.empty() ? security_.key : ""; }

  /// What to add to an error about keys.
  std::string advice() const {
    if (own_file_.empty()) return {};
    return concat({"; no key was given, so this rank's is in ", own_file_,
                   ": where hosts share no home, copy that file from one of them to all others"});
  }

 private:
  io::security security_;
  bool open_;
  std::string own_file_;
};

}  // namespace coppice::detail::bootstrap
