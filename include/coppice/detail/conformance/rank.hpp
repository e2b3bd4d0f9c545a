// One rank of the conformance suite: it writes known bytes, and judges every event.
#pragma once

#include <coppice/error.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::conformance {

/// The bytes of every pipe. Their period is prime, so that a block out of place shows.
class pattern {
 public:
  pattern() : bytes_(period) {
    std::uint32_t state = 1;
    for (std::byte& each : bytes_) {
      state = state * 1664525U + 1013904223U;
      each = static_cast<std::byte>(state >> 24U);
    }
  }

  static std::uint64_t start_of(int from, int to) { return 7919U * from + 613U * to; }

  void fill(std::span<std::byte> out, std::uint64_t offset) const {
    for (std::size_t done = 0, count = 0; done < out.size(); done += count) {
      const std::size_t at = (offset + done) % period;
      count = std::min(out.size() - done, period - at);
      std::memcpy(&out[done], &bytes_[at], count);
    }
  }

  bool matches(std::span<const std::byte> in, std::uint64_t offset) const {
    for (std::size_t done = 0, count = 0; done < in.size(); done += count) {
      const std::size_t at = (offset + done) % period;
      count = std::min(in.size() - done, period - at);
      if (std::memcmp(&in[done], &bytes_[at], count) != 0) return false;
    }
    return true;
  }

 private:
  static constexpr std::size_t period = 65521;
  std::vector<std::byte> bytes_;
};

class rank final : public transport_events {
 public:
  struct pipe {
    bool open = false;
    bool writing = false;
    bool dead = false;  // the peer has closed
    bool lost = false;
    mapped_pipe* mapping = nullptr;
    std::uint64_t written = 0;
    std::uint64_t finished = 0;
    std::uint64_t arrived = 0;
    std::size_t room_size = 0;  // of the next room; zero offers none
    std::vector<std::byte> out;
    std::vector<std::span<const std::byte>> pieces;
    std::vector<std::byte> in;
    std::span<std::byte> room;
    std::vector<std::byte> old_out;  // which the transport is to let go of
    std::vector<std::byte> old_in;
    bool room_withdrawn = false;
    bool is_early = false;  // what comes, so the transport may leave it
  };

  rank(std::unique_ptr<transport> tested, int number, int size, const pattern& bytes)
      : pipes_(size), tested_(std::move(tested)), number_(number), bytes_(bytes) {}

  ~rank() override { tested_->close(); }

  transport& tested() { return *tested_; }
  pipe& to(int peer) { return pipes_[peer]; }
  bool closed() const { return closed_; }
  std::uint64_t events() const { return events_; }

  /// The first thing that was wrong.
  const std::string& offence() const { return offence_; }

  void accuse(std::initializer_list<text_piece> what) {
    if (offence_.empty()) offence_ = concat({"rank ", number_, " ", concat(what)});
  }

  /// The pieces lie at odd addresses, with gaps between them.
  void write(int peer, const std::vector<std::size_t>& sizes) {
    pipe& line = pipes_[peer];
    std::size_t total = 0;
    for (const std::size_t size : sizes) total += size + 1;
    line.out.resize(total);
    line.pieces.clear();
    std::size_t at = 1;
    for (const std::size_t size : sizes) {
      const std::span<std::byte> piece(line.out.data() + at, size);
      bytes_.fill(piece, pattern::start_of(number_, peer) + line.written);
      line.pieces.emplace_back(piece);
      line.written += size;
      at += size + 1;
    }
    line.writing = true;
    const bool in_place = ++writes_ % 2 == 0 && write_in_place(line, total - sizes.size());
    if (in_place || tested_->write(peer, line.pieces)) finish_write(line);
  }

  /// As when a call fails.
  void withdraw(int peer) {
    pipe& line = pipes_[peer];
    line.old_out = line.out;
    line.old_out.swap(line.out);
    for (std::span<const std::byte>& piece : line.pieces) {
      piece = {line.out.data() + (piece.data() - line.old_out.data()), piece.size()};
    }
    line.old_in = std::exchange(line.in, {});
    line.room_withdrawn = !std::exchange(line.room, {}).empty();
    line.room_size = 0;
  }

  /// Asks for what was withdrawn, and says whether the transport gave it.
  bool gets_back(int peer) {
    pipe& line = pipes_[peer];
    polling_ = true;  // it may ask for the room
    const bool given = tested_->let_go(peer);
    polling_ = false;
    if (!given) return false;
    spoil(line.old_out);
    spoil(line.old_in);
    return true;
  }

  void check_withdrawn_room(int peer) {
    if (!is_spoilt(pipes_[peer].old_in)) accuse({"wrote to a room that it had let go of"});
    pipes_[peer].old_in.clear();
  }

  bool poll() {
    if (++polls_ % 3 == 0 && read_in_place()) return true;
    const std::uint64_t before = events_;
    polling_ = true;
    const bool said = tested_->poll();
    polling_ = false;
    if (!said && events_ != before) accuse({"reported something from a poll that returned false"});
    return said;
  }

  void close() {
    tested_->close();
    closed_ = true;
    for (pipe& line : pipes_) {
      line.mapping = nullptr;
      spoil(line.out);
      spoil(line.in);
    }
  }

  void check_rooms_are_untouched() {
    for (const pipe& line : pipes_) {
      if (!is_spoilt(line.in)) accuse({"had a room written to after it closed"});
    }
  }

  void writable(int peer) override {
    if (!admit(peer, "writable")) return;
    pipe& line = pipes_[peer];
    line.mapping = tested_->mapping_of(peer);
    if (!std::exchange(line.open, true)) return;
    if (!line.writing) return accuse({"reported rank ", peer, " writable once too often"});
    finish_write(line);
  }

  std::span<std::byte> room(int peer) override {
    if (!admit(peer, "room")) return {};
    --events_;
    pipe& line = pipes_[peer];
    if (line.room.empty() && line.room_size > 0) {
      line.in.resize(line.room_size + 2 * guard, spoilt);
      line.room = std::span(line.in).subspan(guard, line.room_size);
    }
    return line.room;
  }

  void filled(int peer, std::size_t bytes) override {
    if (!admit(peer, "filled")) return;
    if (std::exchange(pipes_[peer].room_withdrawn, false))
      return void(pipes_[peer].arrived += bytes);
    const std::span<std::byte> given = pipes_[peer].room;
    if (bytes == 0 || bytes > given.size()) {
      return accuse({"filled ", bytes, " bytes of a room of ", given.size()});
    }
    if (!is_spoilt({given.data() - guard, guard}) ||
        !is_spoilt({given.data() + given.size(), guard})) {
      accuse({"wrote outside a room"});
    }
    take(peer, given.first(bytes));
    spoil(given.first(bytes));
  }

  void received(int peer, std::span<const std::byte> bytes) override {
    if (admit(peer, "received")) take(peer, bytes);
  }

  bool may_postpone(int peer, std::span<const std::byte> /*next*/) override {
    return pipes_[peer].is_early;
  }

  void lost(int peer, std::string_view how) override {
    if (!admit(peer, "lost")) return;
    pipes_[peer].lost = true;
    if (!pipes_[peer].dead) accuse({"said that rank ", peer, ", which is alive, ", how});
  }

  void broken(std::string_view cause) override { accuse({"broke: ", cause}); }

 private:
  static constexpr std::size_t guard = 61;
  static constexpr std::byte spoilt{0xdd};

  static void spoil(std::span<std::byte> bytes) {
    if (!bytes.empty()) std::memset(bytes.data(), static_cast<int>(spoilt), bytes.size());
  }

  static bool is_spoilt(std::span<const std::byte> bytes) {
    return bytes.empty() || (bytes[0] == spoilt &&
                             std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
  }

  static void finish_write(pipe& line) {
    line.writing = false;
    line.finished = line.written;
    spoil(line.out);
    for (std::span<const std::byte>& piece : line.pieces) piece = std::span(line.out).first(1);
  }

  static bool write_in_place(const pipe& line, std::size_t size) {
    if (!line.mapping) return false;
    line.mapping->expect_write();
    std::byte* place = line.mapping->reserve(size);
    if (!place) return false;
    for (const auto piece : line.pieces) place = std::copy(piece.begin(), piece.end(), place);
    line.mapping->commit(size);
    return true;
  }

  /// Some bytes are only looked at, and must still be reported.
  bool read_in_place() {
    for (int peer = 0; peer < std::ssize(pipes_); ++peer) {
      if (!pipes_[peer].mapping || pipes_[peer].lost) continue;
      const std::span<const std::byte> bytes = pipes_[peer].mapping->peek();
      if (bytes.empty() || polls_ % 4 == 0) continue;
      ++events_;
      take(peer, bytes);
      pipes_[peer].mapping->skip();
      return true;
    }
    return false;
  }

  bool admit(int peer, const char* event) {
    ++events_;
    if (closed_) {
      accuse({"called `", event, "` after it closed"});
    } else if (!polling_) {
      accuse({"called `", event, "` outside `poll`"});
    } else if (peer < 0 || peer >= std::ssize(pipes_) || peer == number_) {
      accuse({"called `", event, "` for rank ", peer});
    } else if (pipes_[peer].lost && std::strcmp(event, "lost") != 0) {
      accuse({"called `", event, "` for rank ", peer, " after it was lost"});
    }
    return offence_.empty();
  }

  void take(int peer, std::span<const std::byte> bytes) {
    pipe& line = pipes_[peer];
    if (!line.open) accuse({"reported bytes from rank ", peer, " before the pipe was open"});
    if (!bytes_.matches(bytes, pattern::start_of(peer, number_) + line.arrived)) {
      accuse({"got wrong bytes from rank ", peer, " among the ", bytes.size(), " after ",
              line.arrived});
    }
    line.arrived += bytes.size();
    line.room = {};
    line.room_withdrawn = false;
  }

  std::vector<pipe> pipes_;  // first, so that it outlives the transport
  std::unique_ptr<transport> tested_;
  int number_;
  const pattern& bytes_;
  std::string offence_;
  std::uint64_t events_ = 0;
  std::uint64_t writes_ = 0;
  std::uint64_t polls_ = 0;
  bool polling_ = false;
  bool closed_ = false;
};

}  // namespace coppice::detail::conformance
