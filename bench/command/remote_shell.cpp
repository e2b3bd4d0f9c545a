#include "remote_shell.hpp"

#include <coppice/detail/base/quantities.hpp>

#include <unistd.h>
#include <wordexp.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <filesystem>
#include <sstream>
#include <utility>

namespace coppice::command {
namespace {

/// Numbers differ between processors, so a shell gets the name.
const char* signal_name(int number) {
  switch (number) {
    case SIGHUP:
      return "HUP";
    case SIGINT:
      return "INT";
    case SIGQUIT:
      return "QUIT";
    case SIGUSR1:
      return "USR1";
    case SIGUSR2:
      return "USR2";
    default:
      return "TERM";
  }
}

}  // namespace

std::vector<std::string> split_command(std::string_view text) {
  std::vector<std::string> words;
  wordexp_t found{};
  if (wordexp(std::string(text).c_str(), &found, WRDE_NOCMD) == 0) {
    words.assign(found.we_wordv, found.we_wordv + found.we_wordc);
    wordfree(&found);
  }
  if (words.empty()) {
    detail::fail(errc::invalid_argument,
                 {detail::in_quotes(text), " is not a program with its arguments"});
  }
  return words;
}

std::chrono::seconds beat_of(const run_options& options) {
  using std::chrono::seconds;
  const seconds beat = std::chrono::ceil<seconds>(options.timeout / most_missed_beats);
  return std::min(beat, seconds{1'000'000});  // ssh counts its milliseconds in an int
}

bool is_ssh(const std::vector<std::string>& command) {
  return std::filesystem::path(command.front()).filename() == "ssh";
}

std::vector<std::string> shell_command(const run_options& options, const run_host& host) {
  const bool is_here = is_loopback(host.name) || host.name == own_name();
  if (is_here && options.rsh.empty() && host.user.empty() && host.port.empty()) return {"sh"};
  std::vector<std::string> words = options.rsh;
  if (words.empty()) words.emplace_back("ssh");
  if (is_ssh(words)) {
    if (!host.port.empty()) words.insert(words.begin() + 1, {"-p", host.port});
    // The first value of an option counts, so the user's win. A master connection of the job's
    // would end with it, and take the user's other sessions along.
    words.insert(words.end(), {"-T", "-oBatchMode=yes", "-oControlMaster=no",
                               "-oClearAllForwardings=yes", "-oRemoteCommand=none",
                               detail::concat({"-oServerAliveInterval=", beat_of(options).count()}),
                               detail::concat({"-oServerAliveCountMax=", most_missed_beats})});
  } else if (!host.port.empty()) {
    detail::fail(errc::invalid_argument,
                 {"host ", host.name, " has a port, which only ssh can be given"});
  }
  words.insert(words.end(), {host.login(), "sh"});
  return words;
}

void remote_shell::open(detail::owned_descriptor input, std::string script, bool by_ssh) {
  input_ = std::move(input);
  unsent_ = std::move(script);
  by_ssh_ = by_ssh;
  stage_ = stage::connecting;
}

void remote_shell::hear(std::string_view message) {
  const std::string_view kind = message.substr(0, message.find(' '));
  const std::string value(message.substr(std::min(kind.size() + 1, message.size())));
  if (kind == "output-whole") {
    whole_output_ = true;
  } else if (stage_ == stage::connecting) {
    note_fact(kind, value);
  } else if (stage_ == stage::starting && kind == "started") {
    unsent_ += "rank " + value + "\n" + early_signals_;
    stage_ = stage::running;
  } else if (stage_ == stage::running && kind == "fed") {
    hungry_ = true;
  } else if (stage_ == stage::running && kind == "ended") {
    std::from_chars(value.data(), value.data() + value.size(), code_.emplace(1));
    unsent_ += "done\n";  // the rank's process id may be another's now
    hang_up();
  }
}

void remote_shell::note_fact(std::string_view kind, const std::string& value) {
  if (kind == "name") facts_.name = value;
  if (kind == "address" && by_ssh_) facts_.address = value;
  if (kind == "client" && by_ssh_) facts_.client = value;
  if (kind == "unresolved") facts_.resolves = false;
  if (kind == "no-folder") facts_.has_folder = false;
  if (kind == "no-program") facts_.has_program = false;
  if (kind == "ready") stage_ = stage::ready;
  if (kind != "ports") return;
  std::istringstream list(value);
  for (int port = 0; list >> std::hex >> port;) facts_.ports.insert(port);
}

void remote_shell::start(const std::string& script) {
  unsent_ += script;
  stage_ = stage::starting;
}

void remote_shell::signal(int number) {
  const std::string line = detail::concat({"signal ", signal_name(number), "\n"});
  if (stage_ == stage::starting) early_signals_ += line;
  if (stage_ == stage::running) unsent_ += line;
}

void remote_shell::beat() {
  if (stage_ == stage::running && unsent_.empty()) unsent_ = "beat\n";
}

void remote_shell::feed(std::string_view bytes) {
  // One piece at a time, or a rank that does not read would keep its shell from reading too.
  unsent_ += input_line(bytes);
  hungry_ = false;
}

void remote_shell::hang_up() {
  write_some();
  unsent_.clear();
  input_ = {};
  stage_ = stage::over;
}

void remote_shell::write_some() {
  if (awaited() < 0) return;
  const ssize_t count = write(input_.get(), unsent_.data(), unsent_.size());
  if (count >= 0) unsent_.erase(0, count);
  if (count < 0 && errno != EAGAIN) unsent_.clear();  // the command has ended, and will be reaped
}

}  // namespace coppice::command
