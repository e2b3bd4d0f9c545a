#include "remote_job.hpp"

#include <coppice/detail/io/variable.hpp>
#include <coppice/formats/detail/hostlist.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <random>
#include <utility>

namespace coppice::command {
namespace {

using stage = remote_shell::stage;

/// By the name that the user knows, since a link's target is less likely to be on other hosts.
std::string working_folder() {
  const std::filesystem::path named = detail::variable("PWD").text();
  std::error_code ignored;
  const bool holds = named.is_absolute() && std::filesystem::equivalent(named, ".", ignored);
  return holds ? named : std::filesystem::current_path();
}

/// A name may be an alias that only this host's SSH knows.
std::string meeting_address(const std::vector<host_facts>& hosts, const std::string& name) {
  if (std::ranges::all_of(hosts, &host_facts::resolves)) return name;
  const host_facts& first = hosts.front();
  if (!first.address.empty() && !is_loopback(first.address)) return first.address;
  if (first.name == own_name()) {
    for (const host_facts& other : hosts) {
      if (!other.client.empty() && !is_loopback(other.client)) return other.client;
    }
  }
  return first.name.empty() ? name : first.name;
}

/// The default range is that of derived ports, which the system hands out to nobody.
std::string meeting_port(const std::set<int>& taken) {
  const detail::variable range("COPPICE_PORTS");
  std::vector<int> ports =
      range ? range.parsed(detail::expand_ranks) : detail::expand_ranks("20000-28999");
  std::erase_if(ports, [&](int port) { return port < 1 || port > 65535 || taken.contains(port); });
  if (ports.empty()) range.reject({"none of these ports is free on the host of rank 0"});
  return std::to_string(ports[std::random_device()() % ports.size()]);
}

}  // namespace

remote_job::remote_job(const run_options& options, std::vector<run_host> hosts, variables job,
                       owner& parent)
    : options_(options),
      owner_(parent),
      hosts_(std::move(hosts)),
      ranks_(hosts_.size()),
      id_(job["COPPICE_RUN_ID"].value_or("")),
      program_{options.program, std::move(job),
               options.folder.empty() ? working_folder() : options.folder, hosts_.front().name,
               beat_of(options)},
      forwards_input_(isatty(STDIN_FILENO) == 0) {  // what is typed ahead is not for the job
  const bool all_here = std::ranges::all_of(hosts_, is_loopback, &run_host::name);
  if (is_loopback(program_.meeting_host) && !all_here) program_.meeting_host = own_name();
  set_variables({{"SSH_ASKPASS_REQUIRE", "never"}});  // a jump host's ssh is not in batch mode
}

std::string remote_job::tag_of(int rank) const { return detail::concat({id_, ".", rank, "."}); }

run_clock::time_point remote_job::tend(bool held_up) {
  const run_clock::time_point now = run_clock::now();
  for (int rank = 0; rank < size(); ++rank) {
    run_clock::time_point& deadline = ranks_[rank].deadline;
    if (held_up && deadline != no_deadline) deadline = after(options_.timeout);
    if (now >= deadline) time_out(rank);
  }
  if (reaching_) reach_hosts();
  const bool beats = now >= next_beat_;
  if (beats) next_beat_ = now + program_.beat;
  run_clock::time_point next = next_beat_;
  for (int rank = 0; rank < size(); ++rank) {
    remote_shell& talk = ranks_[rank].shell;
    if (talk.is_hungry() && (rank > 0 || !forwards_input_)) talk.feed({});
    if (beats) talk.beat();
    talk.write_some();
    next = std::min(next, ranks_[rank].deadline);
  }
  return next;
}

/// Opens some more shells. No rank starts before every host has answered or failed.
void remote_job::reach_hosts() {
  constexpr int most_at_once = 32;
  constexpr int most_at_a_host = 8;  // sshd drops callers once ten are logging in
  int connecting = 0;
  std::map<std::string, int> at_host;
  for (int rank = 0; rank < size(); ++rank) {
    if (shell(rank).now() != stage::connecting) continue;
    ++connecting;
    ++at_host[hosts_[rank].name];
  }
  for (int rank = 0; rank < size() && connecting < most_at_once; ++rank) {
    if (shell(rank).now() != stage::unopened) continue;
    if (++at_host[hosts_[rank].name] > most_at_a_host) continue;
    const std::vector<std::string> command = shell_command(options_, hosts_[rank]);
    ranks_[rank].shell.open(
        owner_.start(rank, {.command = command, .piped_output = true, .detached = true}),
        preparing_script(program_, tag_of(rank), rank == 0), is_ssh(command));
    ranks_[rank].deadline = after(options_.timeout);
    ++connecting;
  }
  if (connecting == 0) start_ranks();
}

void remote_job::start_ranks() {
  reaching_ = false;
  if (lacks_ranks_ && !options_.keep_going) return hang_up();
  std::vector<host_facts> facts;
  facts.reserve(ranks_.size());
  for (const remote_rank& one : ranks_) facts.push_back(one.shell.facts());
  const detail::variable address("COPPICE_MASTER_ADDR");
  const detail::variable port("COPPICE_MASTER_PORT");
  variables common =
      meeting_variables(address ? address.text() : meeting_address(facts, program_.meeting_host),
                        port ? port.text() : meeting_port(facts.front().ports));
  if (lacks_ranks_ && !detail::variable("COPPICE_START_AFTER")) {
    common["COPPICE_START_AFTER"] = "30s";  // or they would wait for those who cannot come
  }
  for (int rank = 0; rank < size(); ++rank) {
    if (shell(rank).now() != stage::ready) continue;
    variables own = rank_variables(rank, size(), hosts_);
    own.insert(common.begin(), common.end());
    ranks_[rank].shell.start(starting_script(program_, own));
  }
}

void remote_job::hear(int rank, std::string_view message) {
  const stage before = shell(rank).now();
  ranks_[rank].shell.hear(message);
  if (shell(rank).now() == before) return;
  ranks_[rank].deadline = shell(rank).code() ? after(options_.timeout) : no_deadline;
  if (shell(rank).now() == stage::ready) check_host(rank);
  if (const int code = shell(rank).code().value_or(0); code != 0) {
    // A shell cannot tell a signal from the code that stands for it.
    const bool as_signal = code > 128 && code < 128 + SIGRTMIN;
    owner_.note_failure(
        code, detail::concat({"rank ", rank, " on ", hosts_[rank].name, " exited with code ", code,
                              as_signal ? ", as after " + signal_text(code - 128) : ""}));
  }
}

void remote_job::check_host(int rank) {
  const host_facts& facts = shell(rank).facts();
  const std::string host = "host " + hosts_[rank].login();
  const std::string lack = host + " has no folder \"" + program_.folder + "\"";
  if (!facts.has_folder && !options_.folder.empty()) return give_up(rank, lack);
  if (!facts.has_folder) owner_.report_once(lack + ", so its ranks start where a login does");
  if (!facts.has_program) {
    give_up(rank, "cannot run \"" + program_.words.front() + "\" on " + host + ": not found");
  }
}

void remote_job::note_end(int rank, int status) {
  ranks_[rank].deadline = no_deadline;
  const stage last = shell(rank).now();
  const bool is_cut_short = shell(rank).code().has_value() && !shell(rank).has_whole_output();
  if (last == stage::over && !is_cut_short) return;
  const std::string cause =
      detail::concat({"host ", hosts_[rank].login(), ": ",
                      shell_command(options_, hosts_[rank]).front(), " ", ending_of(status)});
  if (last < stage::starting) return give_up(rank, "cannot reach " + cause);
  ranks_[rank].shell.hang_up();
  owner_.note_failure(
      1, detail::concat({"lost ", is_cut_short ? "output of " : "", "rank ", rank, " on ", cause}));
}

void remote_job::time_out(int rank) {
  const std::string host = hosts_[rank].login();
  const std::string time = detail::format_duration(options_.timeout);
  ranks_[rank].deadline = no_deadline;
  if (shell(rank).now() == stage::connecting) {
    return give_up(rank, "cannot reach host " + host + ": it did not answer within " + time);
  }
  owner_.report_once(detail::concat({"the output of rank ", rank, " on host ", host,
                                     " is still open ", time, " after its end, and is cut off"}));
  owner_.kill_child(rank);
}

/// For a rank that has not started. Its host is tried no further.
void remote_job::give_up(int rank, const std::string& cause) {
  lacks_ranks_ = true;
  dismiss(rank);
  for (int other = 0; other < size(); ++other) {
    const bool same =
        hosts_[other].login() == hosts_[rank].login() && hosts_[other].port == hosts_[rank].port;
    if (same && shell(other).now() == stage::unopened) dismiss(other);
  }
  owner_.report_once(cause);
  owner_.note_failure(1, cause);
}

void remote_job::dismiss(int rank) {
  if (shell(rank).now() == stage::connecting) owner_.kill_child(rank);
  ranks_[rank].shell.hang_up();
  ranks_[rank].deadline = no_deadline;
}

bool remote_job::signal(int number) {
  if (reaching_ && ends_job(number)) {
    hang_up();
    return false;
  }
  for (remote_rank& one : ranks_) one.shell.signal(number);
  return true;
}

void remote_job::hang_up() {
  reaching_ = false;
  for (int rank = 0; rank < size(); ++rank) dismiss(rank);
}

void remote_job::forward_input() {
  std::array<char, 16384> bytes;
  const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  ranks_.front().shell.feed({bytes.data(), count > 0 ? static_cast<std::size_t>(count) : 0});
}

}  // namespace coppice::command
