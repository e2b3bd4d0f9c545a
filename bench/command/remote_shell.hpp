// The launcher's end of a shell that runs one rank on another host.
#pragma once

#include <coppice/detail/io/owned_descriptor.hpp>

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "hosts.hpp"
#include "remote_script.hpp"
#include "run.hpp"

namespace coppice::command {

/// The words of a command, as a shell would split it.
std::vector<std::string> split_command(std::string_view text);

std::chrono::seconds beat_of(const run_options& options);
bool is_ssh(const std::vector<std::string>& command);

/// The command that gives a POSIX shell on the host, with this process's three streams.
std::vector<std::string> shell_command(const run_options& options, const run_host& host);

/// What a shell has said of its host.
struct host_facts {
  std::string name{};
  std::string address{};
  std::string client{};
  std::set<int> ports{};
  bool resolves = true;
  bool has_folder = true;
  bool has_program = true;
};

/// One talk, in the words of remote_script.hpp.
class remote_shell {
 public:
  enum class stage { unopened, connecting, ready, starting, running, over };

  /// `by_ssh` says whether to believe what the host says of its connection.
  void open(detail::owned_descriptor input, std::string script, bool by_ssh);
  void hear(std::string_view message);
  void start(const std::string& script);
  /// It takes effect once the rank has started.
  void signal(int number);
  void beat();
  /// With no bytes, the rank's input ends.
  void feed(std::string_view bytes);
  /// Has the shell kill whatever is left of the rank.
  void hang_up();
  void write_some();

  stage now() const { return stage_; }
  const host_facts& facts() const { return facts_; }
  /// The rank's exit code, once the shell has told it.
  std::optional<int> code() const { return code_; }
  bool has_whole_output() const { return whole_output_; }
  bool is_hungry() const { return stage_ == stage::running && hungry_; }
  /// The descriptor that it waits to write to, or -1.
  int awaited() const { return unsent_.empty() ? -1 : input_.get(); }

 private:
  void note_fact(std::string_view kind, const std::string& value);

  detail::owned_descriptor input_;
  std::string unsent_;
  std::string early_signals_;
  stage stage_ = stage::unopened;
  host_facts facts_;
  std::optional<int> code_;
  bool by_ssh_ = false;
  bool whole_output_ = false;
  bool hungry_ = true;
};

}  // namespace coppice::command
