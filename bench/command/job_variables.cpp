#include "job_variables.hpp"

#include <coppice/detail/io/security.hpp>
#include <coppice/detail/io/variable.hpp>

#include <unistd.h>

#include <cstdlib>

#include "process.hpp"

namespace coppice::command {
namespace {

/// Whether a shell can set it.
bool is_variable_name(std::string_view name) {
  constexpr std::string_view allowed =
      "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !name.empty() && !detail::is_digit(name.front()) &&
         name.find_first_not_of(allowed) == std::string_view::npos;
}

void impose(variables& all, const std::string& name, const std::string& value) {
  all[name] = value;
  all["COPPICE_" + name].reset();  // it would override ours
}

/// The user's settings, without those that describe this host.
variables settings_for_hosts() {
  variables found;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.starts_with("COPPICE_") && is_variable_name(name) &&
        !detail::is_one_of(name, {"COPPICE_PLACE", "COPPICE_RUN_RANK"})) {
      found[name] = detail::variable(name).text();
    }
  }
  return found;
}

/// Other users of a host can reach the ranks' ports, but cannot read their environment.
void provide_key(variables& all, bool for_hosts) {
  const detail::variable file("COPPICE_KEY_FILE");
  std::string key = detail::variable("COPPICE_KEY").text();
  if (file) {
    // The hosts may not have the file. If this one has not either, they must.
    if (!for_hosts || access(file.text().c_str(), F_OK) != 0) return;
    key = detail::io::read_security().key;
    if (key == "none" || key.find('\0') != std::string::npos) return;  // no variable can say it
  } else if (key.empty()) {
    key = detail::io::make_key();
    if (!std::getenv("COPPICE_GATEWAYS")) all["COPPICE_GATEWAYS"] = "off";  // none has this key
  }
  all["COPPICE_KEY"] = key;
  all["COPPICE_KEY_FILE"].reset();
}

}  // namespace

std::string fault_of_export(const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  if (!is_variable_name(name)) return detail::in_quotes(name) + " is not a variable's name";
  return name == word && std::getenv(name.c_str()) == nullptr ? name + " is not set" : "";
}

void set_variables(const variables& all) {
  for (const auto& [name, value] : all) {
    checked(value ? setenv(name.c_str(), value.value_or("").c_str(), 1) : unsetenv(name.c_str()),
            "set a variable");
  }
}

variables job_variables(const run_options& options, int size) {
  variables all;
  for (const std::string& word : options.exported) {
    const std::string name = word.substr(0, word.find('='));
    all[name] = name == word ? detail::variable(name).text() : word.substr(name.size() + 1);
    // Ours are read again below. Another, such as PATH, would also change the remote shell here.
    if (name.starts_with("COPPICE_")) set_variables({{name, all[name]}});
  }
  const bool for_hosts = !options.hosts.empty();
  const std::string id = detail::io::make_key().substr(0, 16);
  if (for_hosts) all.merge(settings_for_hosts());
  if (for_hosts && !detail::variable("COPPICE_JOB")) all["COPPICE_JOB"] = "run-" + id;
  all["COPPICE_RUN_ID"] = id;  // it shows a rank that RANK comes from here, and not from a script
  impose(all, "WORLD_SIZE", std::to_string(size));
  // Either would have the ranks meet elsewhere.
  all["TORCHELASTIC_USE_AGENT_STORE"].reset();
  all["COPPICE_MEETING_FILE"].reset();
  provide_key(all, for_hosts);
  return all;
}

variables rank_variables(int rank, int size, const std::vector<run_host>& placed) {
  int before = 0;
  int together = 0;
  for (int other = 0; other < size; ++other) {
    if (!placed.empty() && placed[other].name != placed[rank].name) continue;
    ++together;
    if (other < rank) ++before;
  }
  variables all{{"LOCAL_RANK", std::to_string(before)},
                {"LOCAL_WORLD_SIZE", std::to_string(together)}};
  impose(all, "RANK", std::to_string(rank));
  return all;
}

variables meeting_variables(const std::string& address, const std::string& port) {
  variables all;
  impose(all, "MASTER_ADDR", address);
  impose(all, "MASTER_PORT", port);
  return all;
}

}  // namespace coppice::command
