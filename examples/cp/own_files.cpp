#include "own_files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <span>
#include <string_view>

#include "digest.hpp"
#include "files.hpp"
#include "manifest.hpp"

namespace cp {
namespace {

std::string versioned_prefix() { return std::string(own_prefix) + "1-"; }

/// By its hash, since a name may be as long as names can be.
std::string stem_for(const std::string& name) {
  const digest hash = digest_of(std::as_bytes(std::span(name)));
  std::string result = versioned_prefix();
  for (const unsigned char byte : std::span(hash).first(16)) {
    constexpr std::string_view digits = "0123456789abcdef";
    result += {digits[byte / 16], digits[byte % 16]};
  }
  return result;
}

void remove_unlocked(int directory, const std::string& prefix) try {
  for (const std::string& name : names_in(directory)) {
    if (!name.starts_with(prefix) || !(name.ends_with(".part") || name.ends_with(".claim")))
      continue;
    const descriptor file = try_open(directory, name, O_RDWR);
    if (file && ::flock(file.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) continue;
    ::unlinkat(directory, name.c_str(), 0);
  }
} catch (const file_error&) {
  return;  // a directory may be open to writing and closed to listing
}

}  // namespace

std::string partial_name(const std::string& name) { return stem_for(name) + ".part"; }

std::string claim_name(const std::string& top_name, std::uint64_t token) {
  return stem_for(top_name) + "-" + std::to_string(token) + ".claim";
}

void remove_claims(int directory, const std::string& top_name) {
  remove_unlocked(directory, stem_for(top_name) + "-");
}

void remove_leftovers(int directory) { remove_unlocked(directory, versioned_prefix()); }

}  // namespace cp
