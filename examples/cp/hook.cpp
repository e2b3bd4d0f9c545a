#include "hook.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string_view>
#include <system_error>
#include <vector>

namespace cp {
namespace {

std::vector<std::string> hook_environment(const settings& asked, const std::string& source) {
  std::filesystem::path copy = asked.directory / asked.destination;
  if (!copy.has_filename()) copy = copy.parent_path();
  std::vector<std::string> variables{"COPPICE_CP_DESTINATION=" + copy.native(),
                                     "COPPICE_CP_SOURCE=" + source};
  for (char** each = environ; *each; ++each) {
    if (!std::string_view(*each).starts_with("COPPICE_CP_")) variables.emplace_back(*each);
  }
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

/// Returns 0 or an error's number.
int start_shell(pid_t& child, std::vector<std::string> words, std::vector<std::string> variables) {
  posix_spawn_file_actions_t files{};
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Under a launcher, all ranks may share the standard output that is the summary's.
  ::posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);

  // This process blocks some signals and ignores others, which the hook must not inherit.
  posix_spawnattr_t attributes{};
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigaddset(&signals, SIGPIPE);
  ::sigaddset(&signals, SIGXFSZ);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const int result = ::posix_spawn(&child, "/bin/sh", &files, &attributes,
                                   pointers_to(words).data(), pointers_to(variables).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  return result;
}

}  // namespace

std::string run_hook(const settings& asked, const std::string& source) {
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, there would be no status to wait for
  pid_t child = 0;
  int failure = start_shell(child, {"sh", "-c", "--", asked.hook}, hook_environment(asked, source));
  int status = 0;
  while (failure == 0 && ::waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) failure = errno;
  }
  if (failure != 0) return "cannot run the hook: " + std::generic_category().message(failure);
  if (WIFSIGNALED(status)) return "the hook died of signal " + std::to_string(WTERMSIG(status));
  if (WEXITSTATUS(status) == 0) return "";
  return "the hook exited with " + std::to_string(WEXITSTATUS(status));
}

}  // namespace cp
