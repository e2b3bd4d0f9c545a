// The output of `coppice run`, which never blocks: a slow reader must not hold up signals.
#pragma once

#include <coppice/detail/io/owned_descriptor.hpp>

#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::command {

/// The standard output and error share a queue, so lines stay whole where the two are one file.
class output_queue {
 public:
  void add(int descriptor, std::string text);
  void report(std::string_view message);

  /// Writes what can be written at once. Returns errno if the standard output fails, and else 0.
  int write_some();

  bool empty() const { return pieces_.empty(); }
  /// Whether those who feed it should wait.
  bool full() const { return size_ > std::size_t{1} << 20; }
  /// The descriptor that it waits for, or -1.
  int awaited() const { return empty() ? -1 : pieces_.front().descriptor; }

 private:
  struct piece {
    int descriptor;
    std::string text;
    std::size_t written = 0;
  };

  std::deque<piece> pieces_;
  std::size_t size_ = 0;
};

/// Passes one of a rank's streams on in whole lines.
class line_relay {
 public:
  line_relay() = default;
  /// What lies between `mark` and the end of its line is a message, and no output.
  line_relay(detail::owned_descriptor from, int to, std::string label, std::string mark);

  /// Reads once, or all that a pipe can hold. Returns the messages.
  std::vector<std::string> relay(output_queue& out, bool all);
  /// Passes on a last line that has no end, and closes the stream.
  void close(output_queue& out);

  int descriptor() const { return from_.get(); }

 private:
  void take_messages(std::vector<std::string>& messages);
  void pass_on(output_queue& out, std::size_t size);

  detail::owned_descriptor from_;
  int to_ = -1;
  std::string label_;
  std::string mark_;
  std::string held_;
};

}  // namespace coppice::command
