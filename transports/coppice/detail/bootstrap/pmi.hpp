// The process manager's interface, version 1: lines of text over a socket that the launcher hands
// down. MPICH's mpiexec and Flux speak it, and so does the server of Slurm's --mpi=pmi2.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <coppice/detail/bootstrap/root_address.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::bootstrap {

inline constexpr const char* key_at_launcher = "coppice-root";

[[noreturn]] inline void fail_at_launchers_barrier() {
  fail(errc::timed_out, {"not every rank reached the launcher's barrier in time (COPPICE_TIMEOUT);"
                         " the launcher does not say which"});
}

/// Whether the program has started an MPI or PMI library, which then owns the socket. It may have
/// loaded that with RTLD_LOCAL, as Python does, so each loaded object is asked.
inline bool pmi_is_in_use() {
  std::vector<std::string> objects;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* names) {
        static_cast<std::vector<std::string>*>(names)->emplace_back(object->dlpi_name);
        return 0;
      },
      &objects);
  int started = 0;
  for (const std::string& name : objects) {
    void* const object = ::dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!object) continue;
    for (const char* symbol : {"MPI_Initialized", "PMI_Initialized"}) {
      if (void* const query = ::dlsym(object, symbol); query && started == 0)
        reinterpret_cast<int (*)(int*)>(query)(&started);
    }
    if (void* const query = ::dlsym(object, "PMI2_Initialized"); query && started == 0)
      started = reinterpret_cast<int (*)()>(query)();
    ::dlclose(object);
  }
  return started != 0;
}

class pmi_client {
 public:
  explicit pmi_client(instant deadline) : deadline_(deadline) {
    const variable number("PMI_FD");
    socket_ = number.integer(0, std::numeric_limits<int>::max());
    struct stat about{};
    if (::fstat(socket_, &about) != 0 || !S_ISSOCK(about.st_mode))
      number.reject({"that is no open socket, so a program in between has closed it"});
  }

  /// Every rank calls it once, and gets rank 0's text, which has no spaces.
  std::string broadcast(int rank, const std::string& text) {
    const bool shared = pmi_is_in_use();
    if (!shared) ask("init pmi_version=1 pmi_subversion=1");
    const std::string key =
        concat({"kvsname=", field(ask("get_my_kvsname"), "kvsname"), " key=", key_at_launcher});
    if (rank == 0) ask(concat({"put ", key, " value=", text}));
    ask("barrier_in");
    std::string got = field(ask("get " + key), "value");
    // A launcher takes a rank that leaves without this for a crashed one.
    if (!shared) ask("finalize");
    return got;
  }

 private:
  /// For messages, which must not show the key.
  static std::string name_of(const std::string& line) {
    return in_quotes(line.substr(0, line.find(root_address::mark)));
  }

  static std::string field(const std::string& line, std::string_view name) {
    const std::string start = concat({" ", name, "="});
    const std::size_t at = line.find(start);
    if (at == std::string::npos) return {};
    const std::size_t first = at + start.size();
    return line.substr(first, line.find(' ', first) - first);
  }

  std::string ask(const std::string& command) {
    constexpr std::size_t longest_answer = 65536;
    const std::string line = concat({"cmd=", command, "\n"});
    for (std::string_view rest = line; !rest.empty();) {
      await(POLLOUT, command);
      rest.remove_prefix(
          checked(::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT)));
    }
    std::string answer;
    while (!answer.ends_with('\n') && answer.size() < longest_answer) {
      await(POLLIN, command);
      std::array<char, 1024> part{};
      answer.append(part.data(), checked(::recv(socket_, part.data(), part.size(), MSG_DONTWAIT)));
    }
    answer.pop_back();
    const std::string result = field(answer, "rc");
    if (!answer.starts_with("cmd=") || (!result.empty() && result != "0")) {
      fail(errc::protocol,
           {"the launcher (PMI_FD) answered ", name_of(command), " with ", name_of(answer)});
    }
    return answer;
  }

  void await(short event, const std::string& command) const {
    for (instant now = clock::now(); now < deadline_; now = clock::now()) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - now).count();
      pollfd wanted{socket_, event, 0};
      if (::poll(&wanted, 1, static_cast<int>(std::min<std::int64_t>(left, 60'000))) > 0) return;
    }
    if (command == "barrier_in") fail_at_launchers_barrier();
    fail(errc::timed_out, {"the launcher (PMI_FD) did not answer ", name_of(command)});
  }

  static std::size_t checked(ssize_t count) {
    if (count > 0) return count;
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return 0;
    fail(errc::system, {"the connection to the launcher (PMI_FD) has ended", count < 0 ? ": " : "",
                        count < 0 ? std::strerror(errno) : ""});
  }

  instant deadline_;
  int socket_ = -1;
};

}  // namespace coppice::detail::bootstrap
