#include "signs.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>

namespace cp {
namespace {

constexpr std::size_t longest_pointer = 4096;

/// Such as "success" for `_SUCCESS`, `model.success` and `commit_success.txt`.
std::string last_word_of(std::string_view name) {
  if (name.ends_with(".txt")) name.remove_suffix(4);
  std::string word(name.substr(name.find_last_of("._-") + 1));
  for (char& letter : word) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return word;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace

sign sign_of(const entry& wanted) {
  if (wanted.kind == entry_kind::link) return sign::pointer;
  if (wanted.blocks() != 1) return sign::none;
  const std::string word = last_word_of(wanted.name);
  if (wanted.size == 0) {
    // Running programs would miss these, as they would `__init__.py`.
    return is_one_of(word, {"py", "pyi", "typed", "lock"}) ? sign::pointer : sign::marker;
  }
  if (is_one_of(word, {"success", "done", "complete", "completed", "finished", "ready"})) {
    return (wanted.mode & S_IXUSR) != 0 ? sign::pointer : sign::marker;  // or it is a script
  }
  const bool points = wanted.name.starts_with("latest") ||
                      is_one_of(word, {"latest", "last", "best", "current", "checkpoint"});
  return points && wanted.size <= longest_pointer ? sign::pointer : sign::none;
}

sign sign_of(const manifest& tree, std::size_t index) {
  if (tree[index].kind != entry_kind::hard_link) return sign_of(tree[index]);
  const entry& file = tree.file_of(index);
  return sign_of({.name = tree[index].name, .size = file.size, .mode = file.mode});
}

pointer_finder::pointer_finder(const manifest& tree) : tree_(tree) {
  for (std::size_t index = 1; index < tree.size(); ++index) {
    if (tree[index].kind != entry_kind::directory) continue;
    directories_.emplace(tree.parent_of(index), tree[index].name);
  }
}

bool pointer_finder::is_pointer(std::size_t index, std::span<const std::byte> block) const {
  if (tree_[index].size > longest_pointer) return false;
  std::string_view text(reinterpret_cast<const char*>(block.data()), block.size());
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  if (text.starts_with("./")) text.remove_prefix(2);
  return text.find('\n') == std::string_view::npos &&
         directories_.contains({tree_.parent_of(index), text.substr(0, text.find('/'))});
}

}  // namespace cp
