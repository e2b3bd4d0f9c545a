// The `coppice` command's arguments. CLI11 is slow to compile, so only this file includes it.
#include <coppice/core/error.hpp>
#include <coppice/core/quantities.hpp>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "run.hpp"

namespace coppice::command {
namespace {

constexpr int failure_code = 1;
constexpr int usage_code = 2;

/// An option whose value the library parses, such as a time or a size.
template <class Value>
CLI::Option* add_parsed(CLI::App& app, const std::string& name, Value& value,
                        Value (*parse)(std::string_view), const std::string& help) {
  const auto store = [&value, parse, name](const std::string& text) {
    try {
      value = parse(text);
    } catch (const error& mistake) {
      throw CLI::ValidationError(name, mistake.what());
    }
  };
  return app.add_option_function<std::string>(name, store, help);
}

CLI::App& add_run(CLI::App& app, run_options& options) {
  CLI::App& command = *app.add_subcommand("run", "Run a program as several ranks on this machine");
  command.add_option("-n,--ranks", options.ranks, "How many ranks")
      ->required()
      ->check(CLI::Range(1, 4096));
  add_parsed(command, "--grace", options.grace, detail::parse_duration,
             "How long ranks get to end by themselves after a failure or a signal (2s)")
      ->type_name("TIME");
  command.footer("After the options comes PROGRAM, and all that follows it is the program's.");
  return command;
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
    if (to_run.program.empty()) throw CLI::RequiredError("PROGRAM");
    code = run(to_run);
  });

  try {
    app.parse(std::vector(words.rbegin(), words.rend()));  // CLI11 takes them from the back
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    return app.exit(request);  // --help or --version
  } catch (const CLI::ParseError& mistake) {
    std::fprintf(stderr, "coppice: %s\nRun with --help for the usage.\n", mistake.what());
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
    std::fprintf(stderr, "coppice: %s\n", failure.what());
    return coppice::command::failure_code;
  }
}
