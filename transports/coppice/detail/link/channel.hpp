// One connection of a link, and the segments on it. docs/internals/protocol.md has their form.
#pragma once

#include <coppice/detail/io/connection.hpp>
#include <coppice/detail/link/receive_window.hpp>
#include <coppice/detail/link/send_window.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

/// Slow routes carry segments of a kilobyte or two, so a header leaves out what it can.
struct segment_header {
  /// With room for headers, or a write of a round size would end in a segment of a few bytes.
  static constexpr std::uint32_t longest = (1U << 18U) + 4096;
  static constexpr std::uint32_t wants_acknowledgement = 1;
  static constexpr std::uint32_t last = 2;  // the sender closes in good order
  static constexpr std::uint32_t has_offset = 4;
  static constexpr std::uint32_t has_acknowledgement = 8;
  static constexpr std::uint32_t begins_write = 16;
  static constexpr std::uint32_t ends_write = 32;

  std::uint32_t size : 24 = 0;
  std::uint32_t flags : 8 = 0;
  std::uint32_t ahead = 0;   // how far beyond `acknowledged` the furthest byte is that has come
  std::uint64_t offset = 0;  // without it, a segment follows the last on its connection
  std::uint64_t acknowledged = 0;  // of the stream the other way
  std::uint32_t count = 0;         // of the payload that has come on this connection; it wraps
  timestamp sent = 0;              // or 0, if it may have waited before it left

  /// Each optional part comes with those before it.
  std::size_t length() const {
    if ((flags & has_acknowledgement) != 0) return sizeof *this;
    return (flags & has_offset) != 0 ? offsetof(segment_header, acknowledged) : shortest;
  }

  static constexpr std::size_t shortest = 4;
};

static_assert(sizeof(segment_header) == 32);

class channel {
 public:
  channel(std::unique_ptr<io::connection> opened, send_window& out, receive_window& in)
      : socket_(std::move(opened)), out_(out), in_(in) {
    under_way_.reserve(64);  // so that a steady job allocates nothing
  }

  io::connection& socket() const { return *socket_; }

  /// Whether the kernel has yet to take some of a segment, and where that segment began.
  bool is_writing() const { return writing_; }
  std::uint64_t segment_offset() const { return outgoing_.offset; }
  bool is_writing_data() const { return writing_ && outgoing_.size > 0; }

  /// Writing has failed. Reading goes on until all that came has been taken.
  bool has_failed() const { return failed_; }

  /// Payload that is not known to have come, and that no acknowledgement has been asked for.
  std::uint64_t outstanding() const { return sent_ - arrived_; }
  std::uint64_t unasked() const { return sent_ - asked_; }

  /// The other host has all but these, which TCP knows sooner than an acknowledgement can say.
  void note_in_kernel(std::uint64_t bytes) {
    if (!writing_) note_arrived(sent_ - std::min(bytes, sent_));
  }

  /// When the oldest acknowledgement that is outstanding was asked for.
  instant awaited_since() const {
    const auto first = std::find_if(under_way_.begin(), under_way_.end(),
                                    [](const segment& one) { return one.asks; });
    return first == under_way_.end() ? instant::max() : first->sent;
  }

  /// Hands over the outstanding segments, once.
  template <class Take>
  void give_up_outstanding(Take take) {
    for (segment& one : under_way_) {
      if (!std::exchange(one.given_up, true)) take(one.bytes);
    }
  }

  /// From now on its acknowledgements show the peer the queues on their way.
  void stamp_acknowledgements() { stamps_ = true; }

  bool owes_acknowledgement() const { return owes_acknowledgement_; }
  bool has_heard_last() const { return heard_last_; }

  /// Only while it is not writing. With no bytes, the segment only acknowledges.
  void send(byte_range bytes, std::uint32_t flags, instant now) {
    if (!bytes.empty() && out_.begins_write(bytes)) flags |= segment_header::begins_write;
    if (!bytes.empty() && out_.ends_write(bytes)) flags |= segment_header::ends_write;
    if (bytes.empty()) bytes = {unsent_.end, unsent_.end};
    if (bytes.begin != unsent_.end) flags |= segment_header::has_offset;
    if (owes_acknowledgement_ || bytes.empty()) flags |= segment_header::has_acknowledgement;
    outgoing_ = {.ahead = static_cast<std::uint32_t>(in_.furthest() - in_.delivered()),
                 .offset = bytes.begin,
                 .acknowledged = in_.delivered(),
                 .count = received_};
    if (stamps_ && (flags & segment_header::has_acknowledgement) != 0 && !socket_->has_unsent())
      outgoing_.sent = timestamp_of(clock::now().time_since_epoch());
    sent_ += bytes.size();
    if (!bytes.empty()) note_sent(bytes, now);
    if ((flags & segment_header::wants_acknowledgement) != 0) {
      asked_ = sent_;
      if (!under_way_.empty()) under_way_.back().asks = true;
    }
    outgoing_.size = bytes.size() & 0xffffffU;
    outgoing_.flags = flags & 0xffU;
    unsent_header_ = std::as_bytes(std::span(&outgoing_, 1)).first(outgoing_.length());
    unsent_ = bytes;
    owes_acknowledgement_ = false;
    writing_ = true;
    write_more();
  }

  void write_more() {
    io::error_code result;
    while (!result && !(unsent_header_.empty() && unsent_.empty())) {
      std::array<const_bytes, 20> pieces{unsent_header_};
      std::size_t count = unsent_header_.empty() ? 0 : 1;
      std::size_t size = unsent_header_.size();
      for (byte_range rest = unsent_; !rest.empty() && count < pieces.size(); ++count) {
        pieces[count] = out_.bytes_at(rest);
        rest.begin += pieces[count].size();
        size += pieces[count].size();
      }
      const std::size_t taken = socket_->write_some({pieces.data(), count}, result);
      const std::size_t of_header = std::min(taken, unsent_header_.size());
      unsent_header_ = unsent_header_.subspan(of_header);
      unsent_.begin += taken - of_header;
      if (!result && taken < size && !socket_->tls()) return;
    }
    if (!result) result = socket_->flush();
    writing_ = result.failed();
    failed_ |= writing_ && result != io::asio::error::would_block;
  }

  /// Takes some of what has come. Payload that is next in the stream goes straight to its place.
  io::error_code read(std::span<std::byte> staging) {
    for (int turn = 0; turn < 16; ++turn) {
      const std::span<std::byte> room = in_.room_for(unread_);
      // After a long payload only the next headers are read, so that the following one can too.
      const bool streaming = socket_->tls() == nullptr && room.size() > short_read;
      const std::size_t ahead = is_in_order() ? short_read : staging.size();
      const auto spare = staging.first(streaming ? 128 : ahead);
      io::error_code result;
      const std::size_t size = room.empty() ? socket_->read_some(spare, result)
                                            : socket_->read_some(room, result, spare);
      if (result) return result == io::asio::error::would_block ? io::error_code() : result;
      const std::size_t direct = std::min(size, room.size());
      const bool had_gap = in_.has_gap();
      const std::uint64_t before = in_.delivered();
      if (direct > 0) in_.filled(direct);
      if (direct > 0) note_payload(direct);
      if (!parse(spare.first(size - direct))) return io::refusal::garbled;
      // The sender may be waiting to hear that the gap has closed.
      owes_acknowledgement_ |= had_gap && in_.delivered() > before;
      if (socket_->tls() ? !socket_->has_input() : size < room.size() + spare.size()) break;
    }
    return {};
  }

 private:
  static constexpr std::size_t short_read = 16384;

  struct segment {
    byte_range bytes;
    std::uint64_t count = 0;  // with it
    instant sent{};
    bool asks = false;
    bool given_up = false;
  };

  void note_arrived(std::uint64_t count) {
    arrived_ = std::clamp(count, arrived_, sent_);
    std::erase_if(under_way_, [&](const segment& one) { return one.count <= arrived_; });
  }

  /// Short ones that follow each other are kept as one.
  void note_sent(byte_range bytes, instant now) {
    segment* const last = under_way_.empty() ? nullptr : &under_way_.back();
    if (last && last->bytes.end == bytes.begin && !last->asks && !last->given_up) {
      last->bytes.end = bytes.end;
      last->count = sent_;
      last->sent = now;
    } else {
      under_way_.push_back({bytes, sent_, now});
    }
  }

  bool is_in_order() const { return unread_.empty() || unread_.begin == in_.delivered(); }

  /// Returns whether the bytes could have come from a peer that follows the protocol.
  bool parse(const_bytes bytes) {
    while (!bytes.empty()) {
      const std::size_t missing = unread_.empty() ? header_length() - header_read_ : unread_.size();
      const const_bytes part = bytes.first(std::min(bytes.size(), missing));
      bytes = bytes.subspan(part.size());
      if (!unread_.empty()) {
        in_.receive(unread_.begin, part);
        note_payload(part.size());
        continue;
      }
      std::memcpy(reinterpret_cast<std::byte*>(&incoming_) + header_read_, part.data(),
                  part.size());
      header_read_ += part.size();
      if (header_read_ == header_length() && !take_header()) return false;
    }
    return true;
  }

  std::size_t header_length() const {
    return header_read_ < segment_header::shortest ? segment_header::shortest : incoming_.length();
  }

  bool take_header() {
    const segment_header& head = incoming_;
    const bool acknowledges = std::exchange(header_read_, 0) == sizeof head;
    const std::uint64_t offset =
        (head.flags & segment_header::has_offset) != 0 ? head.offset : unread_.end;
    const std::uint64_t limit = in_.delivered() + send_window::most;
    if (offset > limit || head.size > limit - offset) return false;
    if (acknowledges) {
      if (head.acknowledged > out_.end() || head.ahead > out_.end() - head.acknowledged)
        return false;
      const instant now = clock::now();
      out_.acknowledge(head.acknowledged, head.acknowledged + head.ahead, now);
      const std::uint32_t behind = static_cast<std::uint32_t>(sent_) - head.count;
      note_arrived(sent_ - std::min<std::uint64_t>(behind, sent_));
      if (head.sent != 0) in_.note_timed(head.sent, now);
    }
    unread_ = {offset, offset + head.size};
    in_.note_edges(unread_, (head.flags & segment_header::begins_write) != 0,
                   (head.flags & segment_header::ends_write) != 0);
    heard_last_ |= (head.flags & segment_header::last) != 0;
    note_payload(0);
    return true;
  }

  void note_payload(std::size_t bytes) {
    unread_.begin += bytes;
    received_ += static_cast<std::uint32_t>(bytes);
    owes_acknowledgement_ |=
        unread_.empty() && (incoming_.flags & segment_header::wants_acknowledgement) != 0;
  }

  std::unique_ptr<io::connection> socket_;
  send_window& out_;
  receive_window& in_;

  segment_header outgoing_;
  const_bytes unsent_header_;
  byte_range unsent_;
  bool writing_ = false;
  bool failed_ = false;
  bool stamps_ = false;
  std::uint64_t sent_ = 0;  // these count payload
  std::uint64_t asked_ = 0;
  std::uint64_t arrived_ = 0;
  std::vector<segment> under_way_;

  segment_header incoming_;
  std::size_t header_read_ = 0;
  std::uint32_t received_ = 0;
  byte_range unread_;
  bool owes_acknowledgement_ = false;
  bool heard_last_ = false;
};

}  // namespace coppice::detail::tcp
