// A job's secret, and what is to be encrypted with it.
#pragma once

#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/detail/io/system_cause.hpp>
#include <coppice/error.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail::tcp {

struct security {
  std::string key{};         // empty if the job trusts its network
  bool encrypt_all = false;  // inside sites too
};

/// So that a file and `$(cat file)` are the same key, whatever an editor added.
inline std::string trimmed_key(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text;
}

inline std::string read_key_file(const std::string& path) {
  constexpr std::size_t longest = 4096;
  const auto reject = [&](const std::string& cause) {
    fail(errc::invalid_environment, {"COPPICE_KEY_FILE=\"", path, "\": ", cause});
  };
  const owned_descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) reject(system_cause(errno));
  std::string key(longest + 1, '\0');
  std::size_t size = 0;
  while (const ssize_t count = ::read(file.get(), key.data() + size, key.size() - size)) {
    if (count > 0) size += count;
    if (count < 0 && errno != EINTR) reject(system_cause(errno));
    if (size > longest) reject(concat({"a key has at most ", longest, " bytes"}));
  }
  key = trimmed_key(key.substr(0, size));
  if (key.empty()) reject("the file holds no key");
  return key;
}

/// From the values of the three variables, each empty if unset. No error shows the key.
inline security make_security(const std::string& key, const std::string& key_file,
                              std::string_view encrypt) {
  const auto reject = [](const char* cause) { fail(errc::invalid_environment, {cause}); };
  security made{trimmed_key(key), encrypt == "all"};
  if (!key.empty() && made.key.empty()) reject("COPPICE_KEY holds nothing but white space");
  if (!key_file.empty()) {
    const std::string given = std::exchange(made.key, read_key_file(key_file));
    if (!given.empty() && given != made.key)
      reject("COPPICE_KEY and COPPICE_KEY_FILE give different keys: set only one");
  }
  if (!encrypt.empty() && !made.encrypt_all && encrypt != "between-sites")
    reject("COPPICE_ENCRYPT: expected between-sites or all");
  if (!encrypt.empty() && made.key.empty())
    reject("COPPICE_ENCRYPT is set, so COPPICE_KEY or COPPICE_KEY_FILE must be too");
  return made;
}

/// A key that is given takes the place of the environment's.
inline security read_security(const std::string& key = {}) {
  const auto value_of = [](const char* name) {
    const char* const value = std::getenv(name);
    return std::string(value ? value : "");
  };
  if (!key.empty()) return make_security(key, {}, value_of("COPPICE_ENCRYPT"));
  return make_security(value_of("COPPICE_KEY"), value_of("COPPICE_KEY_FILE"),
                       value_of("COPPICE_ENCRYPT"));
}

}  // namespace coppice::detail::tcp
