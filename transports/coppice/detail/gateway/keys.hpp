// Where a gateway's keys come from, and which team each is of.
#pragma once

#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/special_file.hpp>
#include <coppice/detail/io/keyring.hpp>
#include <coppice/detail/io/security.hpp>
#include <coppice/error.hpp>

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace coppice {

/// Ranks meet at a gateway only if their keys are of one team.
struct gateway_key {
  std::string team{};
  std::string key{};
};

namespace detail::gateways {

/// Of a key that comes alone.
inline constexpr const char* default_team = "default";

using key_ptr = std::shared_ptr<const io::keyring>;
using keys_by_team = std::map<std::string, std::vector<key_ptr>>;

inline bool has_key(const std::vector<key_ptr>& keys, const key_ptr& key) {
  return std::any_of(keys.begin(), keys.end(),
                     [&](const key_ptr& one) { return one->identity() == key->identity(); });
}

/// A gateway faces the world for months, and one recorded handshake allows guesses offline.
inline void require_long_key(const std::string& key, const std::string& name) {
  constexpr std::size_t shortest = 16;
  if (key.size() >= shortest) return;
  fail(errc::invalid_environment, {name, " is too short to be a secret: it needs at least ",
                                   shortest, " bytes, as from `openssl rand -hex 32`"});
}

inline keys_by_team sort_into_teams(const std::vector<gateway_key>& keys) {
  keys_by_team teams;
  std::map<std::string, std::string> owners;
  for (const gateway_key& one : keys) {
    if (one.team.empty()) fail(errc::invalid_argument, {"a gateway's key needs a team's name"});
    const std::string key = io::trimmed_key(one.key);
    require_long_key(key, "a key of team " + json_quoted(one.team));
    auto ring = std::make_shared<const io::keyring>(key);
    const auto [owner, is_new] = owners.emplace(ring->identity(), one.team);
    if (is_new) teams[one.team].push_back(std::move(ring));
    if (owner->second != one.team) {
      fail(errc::invalid_environment, {"teams ", json_quoted(owner->second), " and ",
                                       json_quoted(one.team), " have the same key"});
    }
  }
  return teams;
}

/// The one key that a rank would have here: the one given, the environment's or the user's own.
class lone_key {
 public:
  explicit lone_key(const std::string& given) {
    const io::security found = io::read_security(given);
    if (found.off)
      fail(errc::invalid_environment, {"a gateway needs a key, and COPPICE_KEY is none"});
    if (given.empty()) path_ = variable("COPPICE_KEY_FILE").text();
    if (found.key.empty()) path_ = io::own_key_path();
    key_ = found.key.empty() ? io::own_key(path_) : found.key;
    require_long_key(key_, "a gateway's key");
  }

  std::vector<gateway_key> current() const { return {{default_team, key_}}; }

  /// A file that has gone is not made again, since no rank would have that key.
  std::vector<gateway_key> read_again() {
    if (path_.empty() || is_special_file(path_)) return current();
    const std::string name = "the key file " + path_;
    std::string key = io::read_key_file(path_, name);
    require_long_key(key, name);
    key_ = std::move(key);
    return current();
  }

 private:
  std::string path_;
  std::string key_;
};

/// In order, and without those that are hidden, such as Kubernetes's own.
inline std::vector<std::filesystem::path> entries_of_key_folder(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  const auto reject = [&](const std::string& cause) {
    fail(errc::invalid_environment, {"the key folder ", path.string(), ": ", cause});
  };
  std::vector<fs::path> entries;
  std::error_code result;
  for (fs::directory_iterator at(path, result), end; !result && at != end; at.increment(result)) {
    if (!at->path().filename().string().starts_with('.')) entries.push_back(at->path());
  }
  if (result) reject(result.message());
  // A Kubernetes secret's folder has every permission, and is mounted read-only.
  struct stat about{};
  struct statvfs mount{};
  if (::stat(path.c_str(), &about) == 0 && (about.st_mode & S_IWOTH) != 0 &&
      (::statvfs(path.c_str(), &mount) != 0 || (mount.f_flag & ST_RDONLY) == 0)) {
    reject("any user can put a key in it: chmod o-w it");
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

}  // namespace detail::gateways

/// Reads each file `folder/TEAM/*.key`. Throws if one is bad, or if there is none.
inline std::vector<gateway_key> read_gateway_keys(const std::string& folder) {
  namespace gateways = detail::gateways;
  const auto reject = [](const std::string& name, const char* cause) {
    detail::fail(errc::invalid_environment, {name, cause});
  };
  std::vector<gateway_key> keys;
  for (const std::filesystem::path& team : gateways::entries_of_key_folder(folder)) {
    if (std::error_code ignored; std::filesystem::is_regular_file(team, ignored)) {
      // Two such files might be meant as two teams, or as two keys of one.
      if (team.extension() == ".key")
        reject("the key file " + team.string(), " must be in a folder with its team's name");
      continue;
    }
    for (const std::filesystem::path& file : gateways::entries_of_key_folder(team)) {
      if (file.extension() != ".key") continue;
      const std::string name = "the key file " + file.string();
      if (gateways::is_special_file(file)) reject(name, " is no plain file");
      keys.push_back({team.filename(), detail::io::read_key_file(file, name)});
      gateways::require_long_key(keys.back().key, name);
    }
  }
  if (keys.empty()) reject("the key folder " + folder, " has no file like TEAM/NAME.key");
  return keys;
}

}  // namespace coppice
