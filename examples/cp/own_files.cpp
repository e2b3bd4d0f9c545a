#include "own_files.hpp"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <span>
#include <stdexcept>
#include <string_view>

#include "files.hpp"
#include "manifest.hpp"

namespace cp {
namespace {

std::string versioned_prefix() { return std::string(own_prefix) + "1-"; }

std::array<unsigned char, 32> sha256_of(const std::string& text) {
  std::array<unsigned char, 32> result{};
  if (EVP_Digest(text.data(), text.size(), result.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  }
  return result;
}

/// By its hash, since a name may be as long as names can be.
std::string stem_for(const std::string& name) {
  const auto hash = sha256_of(name);
  std::string result = versioned_prefix();
  for (const unsigned char byte : std::span(hash).first(16)) {
    constexpr std::string_view digits = "0123456789abcdef";
    result += {digits[byte / 16], digits[byte % 16]};
  }
  return result;
}

std::string claim_ending(std::uint64_t token) { return "-" + std::to_string(token) + ".claim"; }

void remove_unlocked(int directory, const std::string& prefix, bool all_claims = true) try {
  for (const std::string& name : names_in(directory)) {
    const bool goes = name.ends_with(".part") || is_claim(name, lock_token) ||
                      (all_claims && name.ends_with(".claim"));
    if (goes && name.starts_with(prefix)) remove_unless_locked(directory, name);
  }
} catch (const file_error&) {
  return;  // a directory may be open to writing and closed to listing
}

}  // namespace

std::string partial_name(const std::string& name) { return stem_for(name) + ".part"; }

std::uint64_t new_token() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>(1)(random);
}

std::string claim_name(const std::string& top_name, std::uint64_t token) {
  return stem_for(top_name) + claim_ending(token);
}

bool is_claim(const std::string& name, std::uint64_t token) {
  return name.starts_with(own_prefix) && name.ends_with(claim_ending(token));
}

std::string versions_name(const std::string& top_name) { return stem_for(top_name) + ".versions"; }

void remove_unless_locked(int directory, const std::string& name) try {
  descriptor file = try_open(directory, name, O_RDWR);
  if (!file && errno != ENOENT) file = try_open(directory, name, O_RDONLY);  // another user's
  // One that is absent may be there in a moment, and a claim that is closed may be just begun.
  if (!file && (errno == ENOENT || name.ends_with(".claim"))) return;
  // NFS gives only a shared lock to one who cannot write.
  if (file && (is_locked(file) || !try_lock_as(file, directory, name))) return;
  ::unlinkat(directory, name.c_str(), 0);
} catch (const file_error&) {
  return;  // nor could it be removed
}

void remove_abandoned(int directory) { remove_unlocked(directory, versioned_prefix(), false); }

void remove_claims(int directory, const std::string& top_name) {
  remove_unlocked(directory, stem_for(top_name) + "-");
}

void remove_leftovers(int directory) { remove_unlocked(directory, versioned_prefix()); }

}  // namespace cp
