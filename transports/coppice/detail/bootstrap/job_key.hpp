// The key of a job for which none was given.
#pragma once

#include <coppice/detail/io/reactor.hpp>
#include <coppice/detail/io/security.hpp>

#include <string>
#include <utility>

namespace coppice::detail::bootstrap {

/// The key that was given; or else the one that the root has passed on; or else the user's own.
class job_key {
 public:
  explicit job_key(tcp::security given)
      : security_(std::move(given)), open_(security_.key.empty() && !security_.off) {}

  const tcp::security& security() const { return security_; }

  /// Secures the loop's connections from now on. `passed` is the root's key, or empty.
  void settle(tcp::reactor& loop, const std::string& passed) {
    if (!open_ || (passed.empty() ? !own_file_.empty() : passed == security_.key)) return;
    own_file_ = passed.empty() ? tcp::own_key_path() : "";
    security_.key = passed.empty() ? tcp::own_key(own_file_) : passed;
    loop.secure(security_);
  }

  /// What to add to an error about keys.
  std::string advice() const {
    if (own_file_.empty()) return {};
    return concat({"; no key was given, so this rank's is in ", own_file_,
                   ": where hosts share no home, copy that file from one of them to all others"});
  }

 private:
  tcp::security security_;
  bool open_;
  std::string own_file_;
};

}  // namespace coppice::detail::bootstrap
