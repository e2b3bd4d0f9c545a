// The rules of --exclude and --include, with rsync's patterns.
#pragma once

#include <bitset>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cp {

class bad_pattern : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class pattern {
 public:
  /// Throws bad_pattern if it could match nothing.
  explicit pattern(std::string_view text);

  /// `path` leads from the top, and has no slash at either end.
  bool matches(std::string_view path, bool is_directory) const;

 private:
  struct step {
    std::bitset<256> bytes;
    bool repeats = false;
  };

  void add_wildcards(std::string_view text);

  std::vector<step> steps_;
  bool anchored_ = false;
  bool only_directories_ = false;
  bool spans_directories_ = false;
  bool any_start_ = false;      // **/name, which also matches at the top
  bool with_contents_ = false;  // name/***, which also matches the directory
};

/// The first rule that matches decides.
class filter {
 public:
  /// As with rsync, "+ " or "- " at the start overrides `include`, and "!" clears the rules.
  void add(std::string_view rule, bool include);

  bool empty() const { return rules_.empty(); }

  /// It does not look at the directories on the way.
  bool excludes(std::string_view path, bool is_directory) const;

  const std::string& encode() const { return text_; }
  static filter decode(std::string_view text);

 private:
  std::vector<std::pair<pattern, bool>> rules_;  // with whether each includes
  std::string text_;
};

}  // namespace cp
