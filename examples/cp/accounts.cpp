#include "accounts.hpp"

#include <grp.h>
#include <pwd.h>

#include <cstring>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace cp {
namespace {

using account_key = std::pair<bool, std::uint32_t>;  // whether it is a group, and its number

std::string name_for(account_key key) {
  if (key.first) {
    const group* found = ::getgrgid(key.second);
    return found ? found->gr_name : "";
  }
  const passwd* found = ::getpwuid(key.second);
  return found ? found->pw_name : "";
}

std::uint32_t number_for(const account& theirs) {
  const std::string name(theirs.name.data(), ::strnlen(theirs.name.data(), theirs.name.size()));
  if (theirs.is_group != 0) {
    if (const group* found = ::getgrnam(name.c_str())) return found->gr_gid;
  } else if (const passwd* found = ::getpwnam(name.c_str())) {
    return found->pw_uid;
  }
  return name_for({theirs.is_group != 0, theirs.id}).empty() ? theirs.id : no_id;
}

}  // namespace

std::vector<account> accounts_of(const manifest& tree) {
  std::set<account_key> used;
  for (std::size_t index = 0; index < tree.size(); ++index) {
    used.insert({{false, tree[index].owner}, {true, tree[index].group}});
  }
  std::vector<account> named;
  for (const account_key& key : used) {
    account next{.is_group = key.first ? 1U : 0U, .id = key.second};
    if (key.second == 0) continue;  // root is root under any name
    if (name_for(key).copy(next.name.data(), next.name.size()) > 0) named.push_back(next);
  }
  return named;
}

void renumber(manifest& tree, std::span<const account> at_source) {
  std::map<account_key, std::uint32_t> numbers;
  for (const account& each : at_source) numbers[{each.is_group != 0, each.id}] = number_for(each);
  const auto here = [&](account_key key) {
    const auto found = numbers.find(key);
    return found == numbers.end() ? key.second : found->second;
  };
  for (std::size_t index = 0; index < tree.size(); ++index) {
    tree.set_ids(index, here({false, tree[index].owner}), here({true, tree[index].group}));
  }
}

}  // namespace cp
