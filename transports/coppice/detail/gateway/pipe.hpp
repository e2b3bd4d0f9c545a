#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/gateway/lanes.hpp>
#include <coppice/detail/link/striping.hpp>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// An ordered stream of bytes each way between two ranks, through gateways. Each writer dials its
/// own lanes, so calls never cross, and it alone decides when to dial again.
class pipe {
 public:
  /// What all of a rank's pipes share.
  struct commons {
    client& link;
    int rank = 0;
    engine_events* events = nullptr;
    std::size_t spare = std::size_t{96} << 20U;  // for replay buffers
    std::vector<std::byte> staging = std::vector<std::byte>(4096);
  };

  pipe(commons& shared, int peer, const member_address& address, int lanes)
      : shared_(shared), peer_(peer) {
    out_.start_with(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const lane_note note{static_cast<std::uint64_t>(shared.rank),
                           static_cast<std::uint64_t>(lane), static_cast<std::uint64_t>(lanes)};
      lane_writer& writer = *writers_.emplace_back(
          std::make_unique<lane_writer>(shared.link, address, note, shared.spare));
      writer.on_progress = [this] { go_on_writing(); };
      writer.on_end = [this](verdict why, const std::string& cause) { note_end(why, cause); };
    }
    writers_[0]->start();
  }

  void limit_unsent(std::uint64_t bytes) {
    const std::uint64_t least = writers_.size() > 1 ? 2 * tcp::striping::stripe : 32768;
    for (const auto& writer : writers_) {
      writer->limit_unsent(static_cast<int>(
          std::clamp<std::uint64_t>(bytes / writers_.size(), least, replay_buffer::most)));
    }
  }

  bool write(std::span<const const_bytes> pieces) {
    unwritten_ = pieces;
    skip_ = 0;
    writing_ = !write_more();
    return !writing_;
  }

  void take_call(owned<line> chain, const lane_note& note) {
    if (over_ || note.lane >= readers_.size()) return;
    if (!readers_[note.lane].accept(std::move(chain), note.attempt, [this] { read_more(); }))
      return;
    in_.start_with(static_cast<int>(std::min<std::uint64_t>(note.lanes, readers_.size())));
    if (!std::exchange(open_, true)) shared_.events->writable(peer_);
    read_more();
  }

  void check() {
    for (const auto& writer : writers_) writer->check();
  }

  /// Why a gateway last refused to put a call through, if none has gone through since.
  std::string obstacle() const {
    for (const auto& writer : writers_) {
      if (!writer->obstacle().empty()) return writer->obstacle();
    }
    return {};
  }

  void close(bool in_order) {
    over_ = true;
    for (const auto& writer : writers_) writer->close();
    for (lane_reader& reader : readers_) reader.close(in_order);
  }

 private:
  /// A write is finished only once the kernel has it, since the rank may then compute for hours.
  bool write_more() {
    while (!unwritten_.empty()) {
      const const_bytes rest = unwritten_.front().subspan(skip_);
      const std::size_t taken =
          writers_[out_.lane()]->take(rest.first(std::min<std::uint64_t>(rest.size(), out_.run())));
      if (taken == 0 && !rest.empty()) break;
      out_.advance(taken);
      skip_ = taken == rest.size() ? 0 : skip_ + taken;
      if (skip_ == 0) unwritten_ = unwritten_.subspan(1);
    }
    bool finished = unwritten_.empty();
    for (const auto& writer : writers_) {
      if (out_.position() > tcp::striping::stripe / 4) writer->start();
      finished = writer->flush() && finished;
    }
    return finished;
  }

  void go_on_writing() {
    if (std::exchange(open_, true) && (!writing_ || !write_more())) return;
    writing_ = false;
    shared_.events->writable(peer_);
  }

  /// Payload goes straight to its place.
  void read_more() {
    for (int turn = 0; !over_; ++turn) {
      lane_reader& lane = readers_[in_.lane()];
      if (!lane.is_connected()) return report_end();
      if (turn == 16) return lane.await();
      const std::span<std::byte> direct = shared_.events->room(peer_);
      const std::span<std::byte> room = direct.empty() ? std::span(shared_.staging) : direct;
      const std::size_t size =
          lane.read(room.first(std::min<std::uint64_t>(room.size(), in_.run())));
      if (size == 0) return lane.is_connected() ? lane.await() : report_end();
      in_.advance(size);
      if (direct.empty()) shared_.events->received(peer_, room.first(size));
      if (!direct.empty()) shared_.events->filled(peer_, size);
    }
  }

  void note_end(verdict why, const std::string& cause) {
    if (fate_ == verdict::try_again) {
      fate_ = why;
      cause_ = cause;
    }
    read_more();
  }

  /// The peer's last bytes are read first. Without word of its fate, it will dial again.
  void report_end() {
    if (fate_ == verdict::try_again) return;
    close(false);
    if (fate_ == verdict::closed) shared_.events->parted(peer_);
    const char* const end =
        fate_ == verdict::died ? "went away without saying goodbye" : "has left the job";
    shared_.events->lost(peer_, fate_ == verdict::never ? "cannot be reached: " + cause_ : end);
  }

  commons& shared_;
  int peer_;
  bool open_ = false;
  bool over_ = false;
  verdict fate_ = verdict::try_again;
  std::string cause_;

  std::vector<std::unique_ptr<lane_writer>> writers_;
  tcp::striping out_;
  std::span<const const_bytes> unwritten_;
  std::size_t skip_ = 0;  // of its first piece
  bool writing_ = false;

  std::array<lane_reader, tcp::striping::most_lanes> readers_;
  tcp::striping in_;
};

}  // namespace coppice::detail::gateways
