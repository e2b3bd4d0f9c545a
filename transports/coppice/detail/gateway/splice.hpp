#pragma once

#include <coppice/detail/gateway/line.hpp>
#include <coppice/detail/gateway/throttle.hpp>

#include <sys/socket.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

using byte_count = std::shared_ptr<std::uint64_t>;

/// A gateway's part of one chain. It reads no more until it has passed on what it has, so a slow
/// reader holds up its own writer and nobody else.
class splice {
 public:
  struct ends {
    owned<line> source;
    owned<line> sink;
    std::shared_ptr<throttle::meter> meter;
    std::vector<byte_count> counts;
    std::uint64_t writer = 0;  // the member, if it is attached here
  };

  /// All splices share `scratch`. `on_end` may destroy this one.
  splice(ends given, throttle& limits, std::span<std::byte> scratch, std::function<void()> on_end)
      : ends_(std::move(given)), limits_(limits), scratch_(scratch), on_end_(std::move(on_end)) {
    line& source = *ends_.source;
    line& sink = *ends_.sink;
    source.end_messages();
    sink.end_messages();
    ends_.meter->resume = source.on_readable = sink.on_writable = [this] { move_data(); };
    sink.on_readable = source.on_writable = [this] { move_replies(); };
    // What waits in the kernel delays whatever is urgent.
    tcp::set_option(sink.descriptor(), IPPROTO_TCP, TCP_NOTSENT_LOWAT,
                    static_cast<int>(ends_.meter->portion));
    source.await_readable();
    sink.await_readable();
  }

  splice(const splice&) = delete;
  splice& operator=(const splice&) = delete;
  ~splice() { ends_.meter->resume = nullptr; }

  bool is_cut_off() const { return ends_.sink->is_cut_off() || ends_.source->is_cut_off(); }

  /// A reply to a socket that has been closed would destroy what it has yet to send.
  void note_departure(std::uint64_t member) { replies_.unwanted |= member == ends_.writer; }

 private:
  struct flow {
    std::string held;  // what the kernel has not taken
    bool ended = false;
    bool unwanted = false;
  };

  /// Returns whether all has gone, or never will.
  static bool pass_on(flow& way, const_bytes fresh, line& to) {
    const_bytes rest = fresh.empty() ? std::as_bytes(std::span(way.held)) : fresh;
    const error_code result = way.unwanted ? error_code() : to.write(rest);
    if (result != asio::error::would_block) {
      way.unwanted |= result.failed();
      way.held.clear();
      return true;
    }
    if (fresh.empty()) {
      way.held.erase(0, way.held.size() - rest.size());
    } else {
      way.held.assign(reinterpret_cast<const char*>(rest.data()), rest.size());
    }
    return false;
  }

  /// The chain lasts until its reader closes it, who may be busy for hours yet.
  void move_data() {
    line& source = *ends_.source;
    if (data_.ended || !pass_on(data_, {}, *ends_.sink)) return;
    const std::span<std::byte> room = scratch_.first(ends_.meter->portion);
    for (int turn = 0; turn < 4; ++turn) {
      if (data_.unwanted || !limits_.admits(ends_.meter)) return;
      error_code result;
      const std::size_t size = source.connection.read_some(room, result);
      if (result == asio::error::would_block) break;
      if (result) {
        data_.ended = replies_.unwanted = true;
        source.drop();
        ::shutdown(ends_.sink->descriptor(), SHUT_WR);
        return move_replies();
      }
      throttle::charge(*ends_.meter, size);
      for (const byte_count& count : ends_.counts) *count += size;
      if (!pass_on(data_, room.first(size), *ends_.sink)) return;
      if (size < room.size()) break;
    }
    source.await_readable();
  }

  void move_replies() {
    if (!pass_on(replies_, {}, *ends_.source)) return;
    error_code result;
    const std::size_t size = ends_.sink->connection.read_some(scratch_.first(1024), result);
    if (result && result != asio::error::would_block) return call_if_set(on_end_);
    if (pass_on(replies_, scratch_.first(size), *ends_.source)) ends_.sink->await_readable();
  }

  ends ends_;
  throttle& limits_;
  std::span<std::byte> scratch_;
  std::function<void()> on_end_;
  flow data_;
  flow replies_;
};

}  // namespace coppice::detail::gateways
