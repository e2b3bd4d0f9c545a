// The files that the program keeps in a destination. They outlast a run, so their names carry a
// version. docs/reference/copying.md describes them.
#pragma once

#include <cstdint>
#include <string>

namespace cp {

/// The name under which a file grows until it is whole.
std::string partial_name(const std::string& name);

/// A random number, which makes a name new.
std::uint64_t new_token();

/// A write lock is a claim with this token, which counts only while it is locked.
inline constexpr std::uint64_t lock_token = 0;

std::string claim_name(const std::string& top_name, std::uint64_t token);

/// For any top.
bool is_claim(const std::string& name, std::uint64_t token);

/// The directory beside a top that holds its next and previous versions.
std::string versions_name(const std::string& top_name);

// These remove what they can, and report nothing.

/// A partial file or a claim, unless someone holds its lock.
void remove_unless_locked(int directory, const std::string& name);

/// All partial files and write locks that nobody holds.
void remove_abandoned(int directory);

/// Those that earlier runs left for this top.
void remove_claims(int directory, const std::string& top_name);

/// All claims, and all partial files that nobody is writing.
void remove_leftovers(int directory);

}  // namespace cp
