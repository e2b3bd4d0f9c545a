// The `coppice` command's arguments. CLI11 is slow to compile, so only this file includes it.
#include <coppice/detail/base/quantities.hpp>
#include <coppice/error.hpp>
#include <coppice/schedule/detail/render_text.hpp>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "bench.hpp"
#include "hosts.hpp"
#include "job_variables.hpp"
#include "plan.hpp"
#include "probe.hpp"
#include "remote_shell.hpp"
#include "run.hpp"

namespace coppice::command {
namespace {

constexpr int failure_code = 1;
constexpr int usage_code = 2;

/// An option whose value the library parses, such as a time or a size.
template <class Value, class Parsed>
CLI::Option* add_parsed(CLI::App& app, const std::string& name, Value& value,
                        Parsed (*parse)(std::string_view), const std::string& help) {
  const auto store = [&value, parse, name](const std::string& text) {
    try {
      value = parse(text);
    } catch (const error& mistake) {
      throw CLI::ValidationError(name, mistake.what());
    }
  };
  return app.add_option_function<std::string>(name, store, help);
}

std::uint64_t parse_segment(std::string_view text) {
  const std::uint64_t bytes = detail::parse_size(text);
  if (bytes == 0) detail::fail(errc::invalid_argument, {"a segment needs at least one byte"});
  return bytes;
}

duration parse_timeout(std::string_view text) {
  const duration time = detail::parse_duration(text);
  if (time < std::chrono::seconds{1}) detail::fail(errc::invalid_argument, {"the least is 1s"});
  return time;
}

void complain(std::string_view cause) {
  std::fprintf(stderr, "coppice: %s\n", detail::printable(cause).c_str());
}

CLI::App& add_run(CLI::App& app, run_options& options) {
  CLI::App& command =
      *app.add_subcommand("run", "Run a program as several ranks, here or on other hosts");
  command
      .add_option("-n,--ranks", options.ranks, "How many ranks (one for each slot of the hosts)")
      ->check(CLI::Range(1, most_started));
  CLI::Option* hosts = add_parsed(command, "-H,--hosts", options.hosts, parse_hosts,
                                  "As a,user@b,node[1-4]:8, where 8 counts slots")
                           ->type_name("LIST");
  add_parsed(command, "--hostfile", options.hosts, read_hostfile, "Open MPI's or MPICH's")
      ->type_name("FILE")
      ->excludes(hosts);
  add_parsed(command, "--rsh", options.rsh, split_command,
             "Reaches a host as COMMAND HOST sh (ssh)")
      ->type_name("COMMAND");
  command.add_option("--wdir", options.folder, "Where ranks start on the hosts (as here)")
      ->type_name("FOLDER");
  command.add_option("-x,--export", options.exported, "A variable for the ranks, beside COPPICE_*")
      ->type_name("NAME[=VALUE]")
      ->allow_extra_args(false)
      ->check(fault_of_export);
  command.add_flag_function(
      "--label,!--no-label", [&options](std::int64_t count) { options.label = count > 0; },
      "Begin each line of output with its rank (with hosts)");
  add_parsed(command, "--timeout", options.timeout, parse_timeout,
             "How long a host may take to answer, or stay silent (60s)")
      ->type_name("TIME");
  command.add_flag("--keep-going", options.keep_going, "Let the other ranks go on when one fails");
  add_parsed(command, "--grace", options.grace, detail::parse_duration,
             "How long ranks get to end by themselves after a failure or a signal (2s)")
      ->type_name("TIME");
  command.footer("After the options comes PROGRAM, and all that follows it is the program's.");
  return command;
}

CLI::Validator at_least(int least) { return CLI::Range(least, 100'000'000).description(""); }

CLI::App& add_bench(CLI::App& app, bench_options& options) {
  CLI::App& command =
      *app.add_subcommand("bench", "Time calls and check their data, at every rank");
  command
      .add_option("COLLECTIVE", options.benchmark,
                  "Named as its function; or all, latency, bandwidth or bibandwidth")
      ->required();
  add_parsed(command, "--sizes", options.sizes, parse_sizes,
             "Of the whole vector; 8:1M doubles and 8:1M:4 quadruples (8,1K,64K,1M)")
      ->type_name("SIZES");
  command.add_option("--warmup", options.warmup, "Untimed calls after the first (up to 15)")
      ->check(at_least(0));
  command.add_option("--iterations", options.iterations, "Timed calls (3 to 1000, by the budget)")
      ->check(at_least(1));
  add_parsed(command, "--budget", options.budget, detail::parse_duration,
             "About how long to time each row (1s)")
      ->type_name("TIME");
  command.add_option(
      "--type", options.type,
      "uint8, int32, int64, float16, bfloat16, float or double (float to reduce, otherwise uint8)");
  command.add_option("--op", options.op, "sum, prod, min, max or avg (sum)");
  command.add_option("--root", options.root, "The root, or the first of a pair (0)")
      ->check(at_least(0));
  command.add_option("--peer", options.peer, "The second of a pair (the last rank)")
      ->check(at_least(0));
  command.add_option("--window", options.window, "Messages to a receipt, for bandwidth (up to 64)")
      ->check(at_least(1));
  command.add_option("--members", options.members, "Of a multicast, as 0,4-7 (the odd ranks)");
  command.add_option("--shares", options.shares, "Of an uneven call's blocks, repeated (1,2,3)");
  command.add_flag("--in-place", options.in_place, "One buffer for input and output");
  command.add_option("--algorithm", options.algorithm, "A name from `plan --list`, or all");
  add_parsed(command, "--segment", options.segment, parse_segment, "Impose a segment size")
      ->type_name("SIZE");
  command.add_flag("--links", options.links,
                   "Also show what the TCP links between sites delivered");
  command.add_option("--format", options.format, "(table)")
      ->check(CLI::IsMember({"table", "csv", "json"}));
  return command;
}

void add_plan(CLI::App& app, plan_options& options) {
  CLI::App& command = *app.add_subcommand("plan", "Explain a call on a described network");
  command.add_option("COLLECTIVE", options.collective, "Named as its function");
  command.add_option("--network", options.network_file, "The network file")->type_name("FILE");
  add_parsed(command, "--size", options.size, detail::parse_size, "Of the whole vector, as 8M")
      ->type_name("SIZE");
  command.add_option("--root", options.root, "(0, or a multicast's first member)")
      ->check(at_least(0));
  command.add_option("--algorithm", options.algorithm, "A name from --list, or all (auto)");
  add_parsed(command, "--segment", options.segment, parse_segment, "Impose a segment size")
      ->type_name("SIZE");
  command.add_option("--ranks-per-host", options.ranks_per_host, "(1)")->check(at_least(1));
  command.add_option("--members", options.members, "Of a multicast, as 0,4-7");
  command.add_option("--shares", options.shares, "Of an uneven call's blocks, repeated (1,2,3)");
  CLI::Option* steer = command.add_flag("--steer", options.steer, "Simulate the call steered too");
  command.add_option("--actual", options.actual_file, "The network that it really meets")
      ->type_name("FILE")
      ->needs(steer);
  command.add_flag("--verify", options.verify, "Prove the schedule right");
  command.add_flag("--list", options.list, "List the algorithms, or those of COLLECTIVE");
  command.add_option("--format", options.format, "(text)")
      ->check(CLI::IsMember({"text", "json", "dot", "svg", "toml"}));
  command.add_option("-o,--output", options.output, "(the standard output)")->type_name("FILE");
  command.callback([&options] {
    const bool of_a_call = !options.list && options.format != "toml";
    if (of_a_call && options.collective.empty()) throw CLI::RequiredError("COLLECTIVE");
    if (!options.list && options.network_file.empty()) throw CLI::RequiredError("--network");
    if (of_a_call && !options.size && options.collective != "barrier") {
      throw CLI::RequiredError("--size");
    }
    plan(options);
  });
}

void add_probe(CLI::App& app, probe_options& options) {
  CLI::App& command =
      *app.add_subcommand("probe", "Measure the network and write it as a file, at every rank");
  command.add_option("-o,--output", options.output, "At rank 0 (the standard output)")
      ->type_name("FILE");
  add_parsed(command, "--time", options.time, detail::parse_duration,
             "No experiment begins after this (60s)")
      ->type_name("TIME");
  add_parsed(command, "--bytes", options.bytes, detail::parse_size,
             "The most that all ranks' experiments send together (16G)")
      ->type_name("SIZE");
  command.add_flag("-q,--quiet", options.quiet, "Show no progress");
  command.callback([&options] { probe(options); });
}

/// Moves the program and its arguments out of `coppice run`'s, so that CLI11 never reads them.
std::vector<std::string> take_program(const CLI::App& command, std::vector<std::string>& words) {
  std::size_t at = 1;
  while (at < words.size() && words[at].starts_with('-') && words[at] != "--") {
    const CLI::Option* option = command.get_option_no_throw(words[at]);
    at += option && option->get_items_expected_min() > 0 ? 2 : 1;
  }
  if (at >= words.size()) return {};
  std::vector<std::string> program(words.begin() + at + (words[at] == "--" ? 1 : 0), words.end());
  words.resize(at);
  return program;
}

int dispatch(std::vector<std::string> words) {
  CLI::App app("Collective communication for non-uniform networks", "coppice");
  app.set_version_flag("--version", "coppice " COPPICE_VERSION);
  app.require_subcommand(0, 1);
  int code = 0;

  run_options to_run;
  CLI::App& run_command = add_run(app, to_run);
  if (!words.empty() && words.front() == "run") to_run.program = take_program(run_command, words);
  run_command.callback([&] {
    if (to_run.hosts.empty()) {
      for (const char* name : {"--rsh", "--wdir", "--timeout"}) {
        if (run_command.count(name) > 0) throw CLI::RequiresError(name, "--hosts or --hostfile");
      }
      if (to_run.ranks == 0) throw CLI::RequiredError("Without hosts, --ranks");
    }
    if (to_run.program.empty()) throw CLI::RequiredError("PROGRAM");
    code = run(to_run);
  });

  bench_options to_bench;
  add_bench(app, to_bench).callback([&] { code = bench(to_bench); });
  plan_options to_plan;
  add_plan(app, to_plan);
  probe_options to_probe;
  add_probe(app, to_probe);

  try {
    app.parse(std::vector(words.rbegin(), words.rend()));  // CLI11 takes them from the back
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    return app.exit(request);  // --help or --version
  } catch (const CLI::ParseError& mistake) {
    complain(mistake.what());
    std::fputs("Run with --help for the usage.\n", stderr);
    return usage_code;
  }
  return code;
}

}  // namespace
}  // namespace coppice::command

int main(int argc, char** argv) {
  try {
    return coppice::command::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    coppice::command::complain(failure.what());
    return coppice::command::failure_code;
  }
}
