#include "remote_script.hpp"

#include <coppice/detail/base/quantities.hpp>

namespace coppice::command {
namespace {

constexpr std::string_view look_over = R"sh(
exec 3>&2 2>/dev/null
coppice_say() { printf '%s\n' "$coppice_mark$*" >&3; }
set -- $SSH_CONNECTION
coppice_say client "$1"
coppice_say address "$3"
coppice_say name "$(uname -n)"
getent ahosts "$coppice_meeting" >/dev/null
[ $? != 2 ] || coppice_say unresolved
cd "$coppice_folder" || coppice_say no-folder
(coppice_export; command -v "$coppice_program" >/dev/null) || coppice_say no-program
)sh";

constexpr std::string_view list_ports = R"sh(
coppice_say ports $(sed -n 's/^[^:]*: [^:]*:\([0-9A-F]*\) [^ ]* 0A .*/\1/p' /proc/net/tcp*)
)sh";

// The rank runs in the foreground, since a shell's background jobs ignore SIGINT for good. A shell
// cannot adopt orphans, so they are known by a variable that they inherit, or by their group.
// A process shows no variables in the middle of an exec, so it looks at least twice.
constexpr std::string_view start_and_watch = R"sh(
coppice_end() {
  [ -z "$coppice_pid" ] || kill -s KILL "$coppice_pid"
  for coppice_round in 1 2 3 4 5 6 7 8; do
    set -- $(grep -lF "COPPICE_RUN_RANK=$coppice_tag" /proc/[0-9]*/environ </dev/null)
    [ $# != 0 ] || [ "$coppice_round" = 1 ] || break
    for coppice_path do
      coppice_path=${coppice_path#/proc/}
      kill -s KILL "${coppice_path%/environ}"
    done
  done
  kill -s KILL -- "-$$"
  exit
}
coppice_count_silence() {
  trap coppice_missed=0 ALRM
  coppice_missed=0
  while COPPICE_RUN_RANK=$coppice_tag sleep "$coppice_beat"; do
    [ "$coppice_missed" -lt "$coppice_patience" ] || coppice_end
    coppice_missed=$((coppice_missed + 1))
  done
}
coppice_watch() {
  trap '' HUP INT QUIT TERM USR1 USR2 PIPE ALRM
  coppice_pid=
  coppice_count_silence >/dev/null 3>&- &
  while read -r coppice_order coppice_word; do
    case $coppice_order in
      rank) coppice_pid=$coppice_word; kill -s KILL $!; coppice_count_silence >/dev/null 3>&- & ;;
      beat) kill -s ALRM $! ;;
      signal) kill -s "$coppice_word" "$coppice_pid" ;;
      input) printf '%s\n' "$coppice_word" ;;
      done) coppice_pid=; break ;;
    esac
  done
  kill -s KILL $!
  coppice_end
}
coppice_feed() {
  while read -r coppice_word && [ -n "$coppice_word" ] && printf "$coppice_word"; do
    coppice_say fed
  done
}
trap : HUP INT QUIT TERM USR1 USR2
coppice_watch | coppice_feed | {
  trap : HUP INT QUIT TERM USR1 USR2
  (
    coppice_say started "$(exec sh -c 'echo $PPID')"
    coppice_export
    coppice_export_own
    export COPPICE_RUN_RANK="$coppice_tag"
    exec "$@" 2>&3 3>&-
  )
  coppice_code=$?
  coppice_say output-whole 3>&1
  coppice_say ended "$coppice_code"
}
exit
)sh";

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

std::string assignment(std::string_view name, std::string_view value) {
  return detail::concat({name, "=", shell_word(value), "\n"});
}

/// A function, so that the variables reach the rank and not the shell's own commands.
std::string exporter(const char* function, const variables& all) {
  std::string text = detail::concat({function, "() {\n"});
  for (const auto& [name, value] : all) {
    text += value ? "export " + assignment(name, value.value_or(""))
                  : detail::concat({"unset ", name, "\n"});
  }
  return text + "}\n";
}

/// In braces, a script that is cut short does nothing.
std::string as_one_command(const std::string& script) { return "{\n" + script + "}\n"; }

}  // namespace

std::string mark_of(const std::string& tag) { return "coppice-run:" + tag; }

std::string preparing_script(const remote_program& program, const std::string& tag,
                             bool lists_ports) {
  const std::string folder = (program.folder.starts_with('/') ? "" : "./") + program.folder;
  return as_one_command(detail::concat(
      {assignment("coppice_tag", tag), assignment("coppice_mark", mark_of(tag)),
       assignment("coppice_meeting", program.meeting_host), assignment("coppice_folder", folder),
       assignment("coppice_program", program.words.front()),
       exporter("coppice_export", program.environment), look_over,
       lists_ports ? list_ports : std::string_view{}, "coppice_say ready\n"}));
}

std::string starting_script(const remote_program& program, const variables& own) {
  std::string arguments = "set --";
  for (const std::string& word : program.words) arguments += " " + shell_word(word);
  return as_one_command(detail::concat({arguments, "\ncoppice_beat=", program.beat.count(),
                                        "\ncoppice_patience=", most_missed_beats, "\n",
                                        exporter("coppice_export_own", own), start_and_watch}));
}

std::string input_line(std::string_view bytes) {
  constexpr std::string_view digits = "01234567";
  std::string line = "input ";
  for (const char c : bytes) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= '0' && byte <= 'z' && c != '\\') {
      line += c;
    } else {
      line += {'\\', digits[byte / 64], digits[byte / 8 % 8], digits[byte % 8]};
    }
  }
  return line + "\n";
}

}  // namespace coppice::command
