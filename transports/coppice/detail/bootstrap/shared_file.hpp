// A rendezvous whose address is a file. Only the root writes, by renaming, so NFS needs no locks
// for it.
#pragma once

#include <coppice/detail/bootstrap/root_address.hpp>

#include <cstring>
#include <optional>
#include <string>
#include <utility>

namespace coppice::detail::bootstrap {

class shared_file final : public published_rendezvous {
 public:
  explicit shared_file(std::string path) : path_(std::move(path)) {}

  shared_file(const shared_file&) = delete;
  shared_file& operator=(const shared_file&) = delete;

  ~shared_file() override {
    try {
      if (owner_ == ::getpid() && !posted_.empty() && read() == posted_) ::unlink(path_.c_str());
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): it is no longer ours to remove
    }
  }

  std::string shared_resource() const override { return medium(); }

 private:
  bool is_private() const override { return was_private_; }

  /// Some file systems ignore modes, and NFS gives root's files to nobody.
  static bool is_mine_alone(const struct stat& about) {
    return about.st_uid == ::geteuid() && (about.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  }

  void publish(root_address& mine) override {
    read();  // which refuses a file that holds anything else
    const std::string draft = concat({path_, ".", random_number()});
    owned_descriptor file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                 mine.key.empty() ? 0666 : 0600));
    if (!file) refuse("cannot be written: ", errno);
    struct stat about{};
    if (::fstat(file.get(), &about) != 0 || !is_mine_alone(about)) mine.key.clear();
    const std::string line = mine.text() + '\n';
    errno = ENOSPC;  // what a short write means
    const bool written = ::write(file.get(), line.data(), line.size()) == std::ssize(line);
    if (written) file = owned_descriptor();  // closing is what flushes it on NFS
    if (!written || ::rename(draft.c_str(), path_.c_str()) != 0) {
      const int cause = errno;
      ::unlink(draft.c_str());
      refuse("cannot be written: ", cause);
    }
    posted_ = mine.text();
  }

  std::optional<std::string> read() override {
    // Opening the folder makes an NFS client forget that the file was not there.
    const std::string folder = path_.substr(0, path_.rfind('/') + 1) + '.';
    const owned_descriptor fresh(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    const owned_descriptor file(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    struct stat about{};
    std::string text(root_address::longest + 1, '\0');
    ssize_t length = -1;
    if (file && ::fstat(file.get(), &about) == 0) {
      if (!S_ISREG(about.st_mode)) refuse("is no regular file");
      was_private_ = is_mine_alone(about);
      length = ::read(file.get(), text.data(), text.size());
    }
    if (length < 0 && errno != ENOENT && errno != ESTALE && errno != EINTR)
      refuse("cannot be read: ", errno);
    if (length <= 0) return std::nullopt;
    text.resize(length);
    if (!text.starts_with(root_address::mark)) refuse("holds something else, and is left alone");
    return text.substr(0, text.find_first_of("\r\n"));
  }

  std::string medium() const override { return "the file " + path_; }

  [[noreturn]] void refuse(const char* what, int cause = 0) const {
    fail(cause != 0 ? errc::system : errc::invalid_environment,
         {"the meeting file ", path_, " ", what, cause != 0 ? std::strerror(cause) : ""});
  }

  std::string path_;
  std::string posted_;
  pid_t owner_ = ::getpid();  // a forked child leaves the file alone
  bool was_private_ = false;  // when it was last read
};

}  // namespace coppice::detail::bootstrap
