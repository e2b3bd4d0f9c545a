#include "output.hpp"

#include <coppice/schedule/detail/render_text.hpp>

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <utility>

namespace coppice::command {

void output_queue::add(int descriptor, std::string text) {
  size_ += text.size();
  if (!text.empty()) pieces_.push_back({descriptor, std::move(text)});
}

void output_queue::report(std::string_view message) {
  add(STDERR_FILENO, "coppice: " + detail::printable(message) + "\n");
}

int output_queue::write_some() {
  int failure = 0;
  while (!empty()) {
    piece& next = pieces_.front();
    // The descriptor is shared, so it stays blocking. A pipe with room takes PIPE_BUF at once.
    pollfd room{next.descriptor, POLLOUT, 0};
    if (poll(&room, 1, 0) <= 0) break;
    const std::size_t size = std::min<std::size_t>(next.text.size() - next.written, PIPE_BUF);
    const ssize_t count = write(next.descriptor, &next.text[next.written], size);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count < 0 && next.descriptor == STDOUT_FILENO) failure = errno;
    next.written = count < 0 ? next.text.size() : next.written + count;
    if (next.written < next.text.size()) continue;
    size_ -= next.text.size();
    pieces_.pop_front();
  }
  return failure;
}

line_relay::line_relay(detail::owned_descriptor from, int to, std::string label, std::string mark)
    : from_(std::move(from)), to_(to), label_(std::move(label)), mark_(std::move(mark)) {}

std::vector<std::string> line_relay::relay(output_queue& out, bool all) {
  constexpr std::size_t longest_line = std::size_t{1} << 20;
  constexpr std::size_t largest_pipe = std::size_t{1} << 20;
  std::vector<std::string> messages;
  std::array<char, 65536> bytes;
  for (std::size_t total = 0; from_ && total < (all ? largest_pipe : 1);) {
    const ssize_t count = read(from_.get(), bytes.data(), bytes.size());
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count <= 0) {
      close(out);
      break;
    }
    total += count;
    held_.append(bytes.data(), count);
    take_messages(messages);
    pass_on(out, held_.rfind('\n') + 1);
    // A message may have begun at the end.
    if (held_.size() >= longest_line + bytes.size()) pass_on(out, longest_line);
  }
  return messages;
}

void line_relay::close(output_queue& out) {
  pass_on(out, held_.size());
  from_ = {};
}

void line_relay::take_messages(std::vector<std::string>& messages) {
  for (std::size_t at = 0; !mark_.empty() && (at = held_.find(mark_, at)) != std::string::npos;) {
    const std::size_t end = held_.find('\n', at);
    if (end == std::string::npos) return;
    messages.push_back(held_.substr(at + mark_.size(), end - at - mark_.size()));
    held_.erase(at, end + 1 - at);
  }
}

void line_relay::pass_on(output_queue& out, std::size_t size) {
  std::string text;
  for (std::string_view rest(held_.data(), size); !rest.empty();) {
    const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    text.append(label_).append(line);
    if (!label_.empty() && !line.ends_with('\n')) text += '\n';
    rest.remove_prefix(line.size());
  }
  held_.erase(0, size);
  out.add(to_, std::move(text));
}

}  // namespace coppice::command
