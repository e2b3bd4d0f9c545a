// A job's secret, and what is to be encrypted with it.
#pragma once

#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/detail/io/system_cause.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/error.hpp>

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::io {

struct security {
  std::string key{};         // empty if none was given
  bool encrypt_all = false;  // inside sites too
  bool off = false;          // COPPICE_KEY=none: the job trusts its network
};

/// 32 random bytes, in hexadecimal.
inline std::string make_key() {
  std::array<unsigned char, 32> bytes{};
  if (::getentropy(bytes.data(), bytes.size()) != 0)
    fail(errc::system, {"cannot make a key: ", system_cause(errno)});
  constexpr std::string_view digits = "0123456789abcdef";
  std::string key;
  for (const unsigned char byte : bytes) key += {digits[byte / 16], digits[byte % 16]};
  return key;
}

/// So that a file and `$(cat file)` are the same key, whatever an editor added.
inline std::string trimmed_key(std::string text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text;
}

/// `name` is for messages. A group may read the file, as a pod's does with a Kubernetes secret.
inline std::string read_key_file(const std::string& path, const std::string& name) {
  constexpr std::size_t longest = 4096;
  const auto reject = [&](const std::string& cause) {
    fail(errc::invalid_environment, {name, ": ", cause});
  };
  const owned_descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat about{};
  if (!file && errno == EMFILE) fail(errc::system, {name, ": ", system_cause(errno)});
  if (!file || ::fstat(file.get(), &about) != 0) reject(system_cause(errno));
  if ((S_ISREG(about.st_mode) || S_ISFIFO(about.st_mode)) &&
      (about.st_mode & (S_IROTH | S_IWOTH)) != 0) {
    reject(concat({"any user can ", (about.st_mode & S_IROTH) != 0 ? "read" : "write",
                   " it: chmod 600 it, or give a Kubernetes secret defaultMode: 0440"}));
  }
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

inline std::string own_key_path() {
  std::string home = variable("HOME").text();
  std::vector<char> strings(16384);
  passwd entry{};
  if (passwd* found = nullptr;
      home.empty() &&
      ::getpwuid_r(::geteuid(), &entry, strings.data(), strings.size(), &found) == 0 && found)
    home = found->pw_dir;
  if (home.empty()) {
    fail(errc::invalid_environment,
         {"this user has no home for a key file: set HOME, COPPICE_KEY or COPPICE_KEY_FILE"});
  }
  return home + "/.coppice.key";
}

/// The user's own key, which is made on first use. A draft is linked into place, so all who try at
/// once read the same whole key, on NFS too.
inline std::string own_key(const std::string& path) {
  struct stat file{};
  if (::stat(path.c_str(), &file) != 0) {
    const std::string line = make_key() + '\n';
    std::string draft = path + ".XXXXXX";
    const owned_descriptor made(::mkostemp(draft.data(), O_CLOEXEC));
    if (made) errno = ENOSPC;  // what a short write means
    const bool linked = made && ::write(made.get(), line.data(), line.size()) == std::ssize(line) &&
                        ::fsync(made.get()) == 0 && ::link(draft.c_str(), path.c_str()) == 0;
    const int cause = linked ? 0 : errno;
    if (made) ::unlink(draft.c_str());
    if (::stat(path.c_str(), &file) != 0) {
      fail(errc::invalid_environment,
           {"cannot make the key file ", path, ": ", system_cause(cause != 0 ? cause : errno),
            "; set COPPICE_KEY or COPPICE_KEY_FILE instead"});
    }
  }
  // Where HOME is a folder like /tmp, another user may have put it there.
  struct stat home{};
  ::stat(path.substr(0, path.rfind('/') + 1).c_str(), &home);
  if (file.st_uid != ::geteuid() && file.st_uid != home.st_uid)
    fail(errc::invalid_environment, {"the key file ", path, " belongs to another user"});
  return read_key_file(path, "the key file " + path);
}

/// A key that is given takes the place of the environment's. No error shows the key.
inline security read_security(const std::string& given = {}) {
  const auto reject = [](const char* cause) { fail(errc::invalid_environment, {cause}); };
  const std::string key = given.empty() ? variable("COPPICE_KEY").text() : given;
  const std::string encrypt = variable("COPPICE_ENCRYPT").text();
  security made{trimmed_key(key), encrypt == "all"};
  if (!key.empty() && made.key.empty()) reject("COPPICE_KEY holds nothing but white space");
  if (const variable file("COPPICE_KEY_FILE"); file && given.empty()) {
    const std::string name = concat({file.name(), "=", in_quotes(file.text())});
    const std::string other = std::exchange(made.key, read_key_file(file.text(), name));
    if (!other.empty() && other != made.key)
      reject("COPPICE_KEY and COPPICE_KEY_FILE give different keys: set only one");
  } else if (made.key == "none") {
    made = {.off = true};
  }
  if (!encrypt.empty() && encrypt != "all" && encrypt != "between-sites")
    reject("COPPICE_ENCRYPT: expected between-sites or all");
  if (!encrypt.empty() && made.off) reject("COPPICE_ENCRYPT needs a key, and COPPICE_KEY is none");
  return made;
}

}  // namespace coppice::detail::io
