#pragma once

#include <openssl/evp.h>

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>

namespace cp {

/// A SHA-256 hash. All zeros stands for bytes that could not be read, and matches nothing.
using digest = std::array<unsigned char, 32>;

inline bool matches(const digest& a, const digest& b) { return a == b && a != digest{}; }

inline digest digest_of(std::span<const std::byte> data) {
  // Looking the algorithm up costs as much as hashing a small file, so the context keeps it.
  thread_local const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(
      EVP_MD_CTX_new(), EVP_MD_CTX_free);
  thread_local const bool ready =
      context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1;
  digest result{};
  if (!ready || EVP_DigestInit_ex(context.get(), nullptr, nullptr) != 1 ||
      EVP_DigestUpdate(context.get(), data.data(), data.size()) != 1 ||
      EVP_DigestFinal_ex(context.get(), result.data(), nullptr) != 1) {
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  }
  return result;
}

}  // namespace cp
