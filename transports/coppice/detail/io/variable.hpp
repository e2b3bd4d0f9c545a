#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/error.hpp>

#include <charconv>
#include <cstdlib>
#include <string>
#include <utility>

namespace coppice::detail {

/// One variable. An empty one counts as unset.
class variable {
 public:
  explicit variable(std::string name) : name_(std::move(name)) {
    if (const char* text = std::getenv(name_.c_str())) value_ = text;
  }

  /// The option if that is set, and otherwise the variable.
  variable(const char* option, const std::string& value, const char* name) : variable(name) {
    if (value.empty()) return;
    name_ = concat({"the option ", option});
    value_ = value;
    mistake_ = errc::invalid_argument;
  }

  /// COPPICE_NAME if that is set, and otherwise NAME.
  static variable overridable(const char* name) {
    variable ours(concat({"COPPICE_", name}));
    return ours ? ours : variable(name);
  }

  explicit operator bool() const { return !value_.empty(); }
  const std::string& name() const { return name_; }
  const std::string& text() const { return value_; }

  [[noreturn]] void reject(std::initializer_list<text_piece> cause) const {
    fail(mistake_, {name_, "=", in_quotes(value_), ": ", concat(cause)});
  }

  int integer(int least, int most) const {
    int number = 0;
    const char* const end = value_.data() + value_.size();
    const auto [stop, result] = std::from_chars(value_.data(), end, number);
    if (result != std::errc{} || stop != end || number < least || number > most) {
      reject({"expected a whole number from ", least, " to ", most});
    }
    return number;
  }

  bool flag(bool otherwise) const {
    const std::string word = lower_case(value_);
    if (word == "1" || word == "on" || word == "true" || word == "yes") return true;
    if (word == "0" || word == "off" || word == "false" || word == "no") return false;
    if (*this) reject({"expected on or off"});
    return otherwise;
  }

  template <class Parse>
  auto parsed(Parse parse) const {
    try {
      return parse(value_);
    } catch (const error& mistake) {
      reject({mistake.what()});
    }
  }

 private:
  std::string name_;
  std::string value_;
  errc mistake_ = errc::invalid_environment;
};

}  // namespace coppice::detail
