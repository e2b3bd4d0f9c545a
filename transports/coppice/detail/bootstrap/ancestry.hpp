// The processes that have started this one, as /proc shows them.
#pragma once

#include <fstream>
#include <map>
#include <string>

namespace coppice::detail::bootstrap {

struct process_facts {
  /// What cannot be read, such as another user's environment, is left empty.
  explicit process_facts(const std::string& pid) {
    std::string stat;  // "pid (name) state parent ...", where the name may hold anything
    std::getline(std::ifstream("/proc/" + pid + "/stat"), stat, '\0');
    const std::size_t open = stat.find('(');
    const std::size_t close = stat.rfind(") ");
    if (close == std::string::npos || open > close || close + 4 > stat.size()) return;
    name = stat.substr(open + 1, close - open - 1);
    parent = stat.substr(close + 4, stat.find(' ', close + 4) - close - 4);
    std::ifstream entries("/proc/" + pid + "/environ");
    for (std::string entry; std::getline(entries, entry, '\0');) {
      if (const std::size_t equals = entry.find('='); equals != std::string::npos)
        environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }

  std::string name;
  std::string parent;
  std::map<std::string, std::string> environment;  // that it began with
};

}  // namespace coppice::detail::bootstrap
