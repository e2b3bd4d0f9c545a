// The process manager's interface, version 1: lines of text over a socket that the launcher hands
// down. MPICH's mpiexec and Flux speak it, and so does the server of Slurm's --mpi=pmi2.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>

namespace coppice::detail::meeting {

inline constexpr const char* key_at_launcher = "coppice-card";

[[noreturn]] inline void fail_at_launchers_barrier() {
  fail(errc::timed_out, {"not every rank reached the launcher's barrier in time (COPPICE_TIMEOUT);"
                         " the launcher does not say which"});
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
    const bool shared = mpi_has_started();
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
  /// The socket is then the MPI library's to finish with.
  static bool mpi_has_started() {
    int started = 0;
    if (void* const query = ::dlsym(RTLD_DEFAULT, "MPI_Initialized"))
      reinterpret_cast<int (*)(int*)>(query)(&started);
    return started != 0;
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
           {"the launcher (PMI_FD) answered ", in_quotes(command), " with ", in_quotes(answer)});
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
    fail(errc::timed_out, {"the launcher (PMI_FD) did not answer ", in_quotes(command)});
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

}  // namespace coppice::detail::meeting
