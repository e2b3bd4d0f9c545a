// coppice-cp copies a file or a tree from rank 0 to all other ranks. See docs/reference/copying.md.
#include <coppice/connect.hpp>

#include <getopt.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "publisher.hpp"
#include "settings.hpp"
#include "subscriber.hpp"
#include "text.hpp"

namespace cp {
namespace {

constexpr int usage_code = 2;

constexpr const char* help = R"(Usage: coppice-cp [OPTION...] SOURCE DESTINATION
       coppice-cp --stay [OPTION...] SOURCE DESTINATION
       coppice-cp --publish [OPTION...] SOURCE

Run it on every rank of a job. Rank 0 reads SOURCE, a file or a directory, and each
other rank's DESTINATION becomes the copy. Run it again to send only what is lacking.
The other ranks name the same SOURCE, or - to take any.

  --exclude PATTERN      Leave out what matches, as rsync does, and never delete it
  --include PATTERN      Copy what matches, in spite of a later --exclude
  -L, --copy-links       Copy what each symbolic link leads to
  --delete               Delete what the source lacks
  -n, --dry-run          Change nothing, and list what each rank would get or lose
  --link-dest DIR        Link to this rank's earlier copy in DIR where a file is the same
  --atomic               Make the copy beside DESTINATION, and switch to it at once
  --hook COMMAND         Run this once this rank's copy is in place, with its path
                         in $COPPICE_CP_DESTINATION
  --stay                 On every rank: stay, and take each version that is published
  --publish              Join such a job, and give it SOURCE as its next version
  --start-after SECONDS  Start then with the ranks that have come; the rest may join later
  --trust-times          Take a file of the right size and time as right, unread
  --sync                 Flush each copy to its disk before it counts as complete
  --json                 Print the JSON summary even if standard output is a terminal
  --no-progress          Show no bar, and print no progress as JSON lines
  -h, --help             Print this
  --version              Print the version

Ranks meet by RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or by a launcher's variables.
Exit status: 0 complete, 1 failed, 2 wrong usage, 3 partly copied.
)";

struct usage_error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

coppice::duration parse_seconds(const std::string& text) {
  constexpr double a_year = 365.0 * 24 * 3600;
  const char* const end = text.data() + text.size() - (text.ends_with('s') ? 1 : 0);
  double seconds = 0;
  const auto [stop, failure] = std::from_chars(text.data(), end, seconds);
  const bool in_range = seconds > 0 && seconds <= a_year;
  if (failure != std::errc{} || stop != end || !in_range) {
    throw usage_error("--start-after needs a positive number of seconds, not \"" + printable(text) +
                      "\"");
  }
  return std::chrono::ceil<coppice::duration>(std::chrono::duration<double>(seconds));
}

void add_rule(filter& rules, const char* text, bool include) {
  try {
    rules.add(text, include);
  } catch (const bad_pattern& mistake) {
    throw usage_error(mistake.what());
  }
}

void apply_option(int letter, settings& asked) {
  if (letter == 'e' || letter == 'i') add_rule(asked.rules, optarg, letter == 'i');
  if (letter == 'L') asked.copy_links = true;
  if (letter == 'd') asked.options.deletes = true;
  if (letter == 'n') asked.options.dry_run = true;
  if (letter == 'A') asked.options.atomic = true;
  if (letter == 'l') {
    if (!asked.link_dest.empty()) throw usage_error("give one --link-dest");
    asked.link_dest = optarg;
  }
  if (letter == 'k') {
    if (!asked.hook.empty()) throw usage_error("give one --hook, and join commands with &&");
    asked.hook = optarg;
  }
  if (letter == 'S') asked.stays = true;
  if (letter == 'P') asked.publishes = true;
  if (letter == 't') asked.options.trust_times = true;
  if (letter == 's') asked.options.sync = true;
  if (letter == 'j') asked.json = true;
  if (letter == 'q') asked.progress = false;
}

/// Empty if there is nothing more to do.
std::optional<settings> parse(int count, char** words, coppice::connect_options& meeting) {
  constexpr std::array<option, 18> known{{{"exclude", required_argument, nullptr, 'e'},
                                          {"include", required_argument, nullptr, 'i'},
                                          {"copy-links", no_argument, nullptr, 'L'},
                                          {"delete", no_argument, nullptr, 'd'},
                                          {"dry-run", no_argument, nullptr, 'n'},
                                          {"link-dest", required_argument, nullptr, 'l'},
                                          {"atomic", no_argument, nullptr, 'A'},
                                          {"hook", required_argument, nullptr, 'k'},
                                          {"stay", no_argument, nullptr, 'S'},
                                          {"publish", no_argument, nullptr, 'P'},
                                          {"start-after", required_argument, nullptr, 'a'},
                                          {"trust-times", no_argument, nullptr, 't'},
                                          {"sync", no_argument, nullptr, 's'},
                                          {"json", no_argument, nullptr, 'j'},
                                          {"no-progress", no_argument, nullptr, 'q'},
                                          {"help", no_argument, nullptr, 'h'},
                                          {"version", no_argument, nullptr, 'v'},
                                          {}}};
  settings asked;
  asked.json = ::isatty(STDOUT_FILENO) == 0;
  for (int letter = 0;
       (letter = ::getopt_long(count, words, "hLn", known.data(), nullptr)) != -1;) {
    if (letter == '?') throw usage_error("");  // getopt_long has said what is wrong
    if (letter == 'a') meeting.start_after = parse_seconds(optarg);
    apply_option(letter, asked);
    if (letter == 'h' || letter == 'v') {
      std::fputs(letter == 'h' ? help : "coppice-cp " COPPICE_VERSION "\n", stdout);
      return std::nullopt;
    }
  }
  if (asked.stays && asked.publishes) throw usage_error("give --stay or --publish, not both");
  if (asked.options.dry_run && (asked.stays || asked.publishes)) {
    throw usage_error("a standing job has no --dry-run");
  }
  if (count - optind != (asked.publishes ? 1 : 2)) {
    throw usage_error(asked.publishes ? "give --publish one SOURCE, and no DESTINATION"
                                      : "give one SOURCE and one DESTINATION");
  }
  asked.source = words[optind];
  asked.destination = words[count - 1];
  if (asked.source.empty() || asked.destination.empty()) throw usage_error("a path is empty");
  std::error_code removed;  // and then no relative path leads anywhere
  asked.directory = std::filesystem::current_path(removed);
  return asked;
}

void prepare_process() {
  // Both are then errors of a write, which are reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
#ifdef M_TRIM_THRESHOLD
  // Buffers come and go all the time, and the kernel would have to clear each anew.
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  // Each level of a tree keeps descriptors open.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

/// A rank that came late has joined under a new number, but the summary knows it by this one.
std::optional<int> number_at_launch(const coppice::communicator& comm) {
  const auto variable = [](const std::string& name) -> std::optional<int> {
    const char* text = std::getenv(("COPPICE_" + name).c_str());
    if (!text || *text == '\0') text = std::getenv(name.c_str());
    int number = 0;
    const std::string_view digits = text ? text : "";
    const auto [stop, failure] = std::from_chars(digits.begin(), digits.end(), number);
    return failure == std::errc{} ? std::optional(number) : std::nullopt;
  };
  const std::optional<int> rank = variable("RANK");
  const int size = variable("WORLD_SIZE").value_or(0);
  const bool was_late = rank >= 0 && rank < size && comm.job_rank(comm.rank()) >= size;
  return was_late && !std::getenv("COPPICE_JOIN") ? rank : std::nullopt;
}

/// Once the job runs, ranks wait for each other all the time, and the copy says who lags.
coppice::log_sink log_for(bool stays, std::shared_ptr<std::atomic<bool>> runs) {
  return [stays, runs = std::move(runs)](coppice::log_level level, std::string_view line) {
    if (level < coppice::log_level::warning) return;
    if (!*runs || (stays && line.starts_with("grow: nobody"))) say(printable(line));
  };
}

template <class Part>
int play(Part&& part) {
  const int code = static_cast<int>(part.run());
  if (!part.is_joining()) return code;
  std::fflush(nullptr);
  std::_Exit(code);
}

int run(const settings& asked, coppice::connect_options meeting) {
  prepare_process();
  reporter out(asked.json);
  const auto runs = std::make_shared<std::atomic<bool>>();
  meeting.log = log_for(asked.stays, runs);
  meeting.join_if_late = true;
  coppice::connect_options joining = meeting;
  joining.join = true;
  coppice::communicator comm = coppice::connect(asked.publishes ? joining : meeting);
  *runs = true;
  if (asked.publishes || (!asked.stays && comm.job_rank(comm.rank()) == 0)) {
    return play(publisher(std::move(comm), asked, out));
  }
  const std::optional<int> number = number_at_launch(comm);
  const joiner join = [joining](std::optional<coppice::duration> timeout) {
    coppice::connect_options options = joining;
    options.timeout = timeout;
    if (timeout) options.start_after.reset();
    return coppice::connect(options);
  };
  return play(subscriber(std::move(comm), asked, number, join));
}

}  // namespace
}  // namespace cp

int main(int count, char** words) {
  try {
    coppice::connect_options meeting;
    const std::optional<cp::settings> asked = cp::parse(count, words, meeting);
    return asked ? cp::run(*asked, std::move(meeting)) : 0;
  } catch (const cp::usage_error& mistake) {
    if (*mistake.what() != '\0') cp::say(mistake.what());
    cp::say("try --help");
    return cp::usage_code;
  } catch (const std::exception& failure) {
    cp::say(cp::printable(failure.what()));
    return static_cast<int>(cp::outcome::failed);
  }
}
