#pragma once

#include <coppice/detail/engine/frame.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/connection.hpp>
#include <coppice/detail/io/reactor.hpp>
#include <coppice/detail/io/sockets.hpp>
#include <coppice/detail/link/striping.hpp>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

namespace coppice::detail::tcp {

/// An ordered stream of bytes each way between two ranks.
///
/// One socket's window caps a long fat path, so a writer may deal its stream out in stripes over
/// several lanes, which the reader visits in the same order. Lane 0 serves both directions. A
/// writer dials its other lanes itself, once it has shown that it has much to say.
///
/// When the network changes, the writer proposes a position from which there is another number of
/// lanes. It stops well short of that until the reader agrees, since a read may be under way.
class pipe : public std::enable_shared_from_this<pipe> {
 public:
  static constexpr int most_lanes = striping::most_lanes;
  static constexpr std::uint64_t stripe = striping::stripe;

  struct shape {
    int lanes = 1;
    int unsent_limit = 0;  // what may wait in the kernel, ahead of something urgent
  };

  pipe(reactor& loop, engine_events& events, int peer, shape out)
      : loop_(loop), events_(&events), peer_(peer), wanted_(out), first_lanes_(out.lanes) {
    loop.pool().add_blocks(2);
    out_.start_with(first_lanes_);
  }

  int first_lanes() const { return first_lanes_; }
  bool is_open() const { return lanes_out_[0] != nullptr; }

  void reshape(shape out) {
    wanted_ = out;
    busy_from_ = out_.position() + stripe / 4;
    for (const auto& lane : connections_) limit_unsent(*lane);
  }

  /// A lane that should be dialled now, or 0.
  int lane_to_dial() {
    return lanes_dialled_ < last_lanes_ && out_.position() > stripe / 4 ? lanes_dialled_++ : 0;
  }

  /// True once, when `proposal` should go to the reader.
  bool proposes_change() {
    if (wanted_.lanes == last_lanes_ || hold_at_ != never || out_.position() <= busy_from_)
      return false;
    hold_at_ = std::max(proposal_.from, out_.position() / stripe * stripe) + striping::longest_run;
    last_lanes_ = wanted_.lanes;
    proposal_ = {hold_at_ + striping::longest_run, static_cast<std::uint64_t>(last_lanes_)};
    return true;
  }

  const striping::change& proposal() const { return proposal_; }
  void expect(const striping::change& proposed) { in_.expect(proposed); }

  void agreed() {
    out_.expect(proposal_);
    hold_at_ = never;
    if (std::exchange(writer_waits_, false)) on_writable({});
  }

  void open(connection first, int lanes_in) {
    lanes_in_[0] = adopt(std::move(first));
    lanes_out_[0] = lanes_in_[0];
    in_.start_with(lanes_in);
    read_next();
    events_->writable(peer_);
  }

  void add_lane_in(int lane, connection opened) {
    if (lane >= most_lanes || lanes_in_[lane]) return;
    lanes_in_[lane] = adopt(std::move(opened));
    if (std::exchange(reader_waits_, false)) read_next();
  }

  void add_lane_out(int lane, connection opened) {
    lanes_out_[lane] = adopt(std::move(opened));
    if (std::exchange(writer_waits_, false)) on_writable({});
  }

  bool write(std::span<const const_bytes> pieces) {
    unwritten_ = pieces;
    skip_ = 0;
    return write_more();
  }

  /// A read that is under way may point into the room.
  void let_go() {
    error_code ignored;
    connection* const lane = lanes_in_[in_.lane()];
    if (lane && direct_ > 0) lane->raw.cancel(ignored);  // NOLINT(bugprone-unused-return-value)
  }

  void shut_down() {
    events_ = nullptr;
    for (const auto& lane : connections_) close(lane->raw);
  }

 private:
  static constexpr std::uint64_t never = ~std::uint64_t{0};

  void limit_unsent(connection& lane) const {
    set_option(lane.raw.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, wanted_.unsent_limit);
  }

  connection* adopt(connection opened) {
    limit_unsent(opened);
    return connections_.emplace_back(std::make_unique<connection>(std::move(opened))).get();
  }

  /// A failed write is left unfinished: the reader reports the loss, once it has read all there is.
  bool write_more() {
    while (flush()) {
      if (unwritten_.empty()) return true;
      connection* const lane = lanes_out_[out_.lane()];
      writer_waits_ = lane == nullptr || out_.position() == hold_at_;
      if (writer_waits_) return false;
      error_code result;
      const std::size_t count =
          lane->write_some(gather(std::min(out_.run(), hold_at_ - out_.position())), result);
      if (result) return await_room(*lane, result);
      if (lane->encrypted()) unflushed_ = lane;
      out_.advance(count);
      for (skip_ += count; !unwritten_.empty() && skip_ >= unwritten_.front().size();) {
        skip_ -= unwritten_.front().size();
        unwritten_ = unwritten_.subspan(1);
      }
    }
    return false;
  }

  bool flush() {
    if (!unflushed_) return true;
    if (const error_code result = unflushed_->flush()) return await_room(*unflushed_, result);
    unflushed_ = nullptr;
    return true;
  }

  bool await_room(connection& lane, const error_code& result) {
    if (result == asio::error::would_block)
      lane.wait_writable(loop_.on<&pipe::on_writable>(shared_from_this()));
    return false;
  }

  std::span<const const_bytes> gather(std::uint64_t most) {
    std::size_t count = 0;
    for (const_bytes piece : unwritten_) {
      if (count == 0) piece = piece.subspan(skip_);
      gathered_[count] = piece.first(std::min<std::uint64_t>(piece.size(), most));
      most -= gathered_[count++].size();
      if (most == 0) break;
    }
    return {gathered_.data(), count};
  }

  void on_writable(const error_code& /*result*/) {
    if (events_ && write_more()) events_->writable(peer_);
  }

  /// Payload goes straight to its place. After a long one, only the next header is read with it, so
  /// that the following payload can too.
  void read_next() {
    connection* const lane = lanes_in_[in_.lane()];
    reader_waits_ = lane == nullptr;
    if (reader_waits_) return;
    if (lane->encrypted()) {
      direct_ = 0;
      return lane->wait_readable(loop_.on<&pipe::on_records>(shared_from_this()));
    }
    const std::uint64_t most = in_.run();
    const std::span<std::byte> room = events_->room(peer_);
    direct_ = std::min<std::uint64_t>(room.size(), most);
    const std::size_t spare =
        room.size() > staging_.size() ? sizeof(frame_header) : staging_.size();
    const std::array buffers{
        asio::mutable_buffer(room.data(), direct_),
        asio::mutable_buffer(staging_.data(), std::min<std::uint64_t>(spare, most - direct_))};
    lane->raw.async_read_some(buffers, loop_.on<&pipe::on_read>(shared_from_this()));
  }

  void on_read(const error_code& result, std::size_t bytes) {
    if (!events_) return;
    if (result == asio::error::operation_aborted) return read_next();
    if (result) return report_loss(result);
    in_.advance(bytes);
    if (direct_ > 0) events_->filled(peer_, std::min(bytes, direct_));
    if (bytes > direct_) events_->received(peer_, std::span(staging_).first(bytes - direct_));
    read_next();
  }

  /// Records are decrypted only now, so no room is held while they are awaited.
  void on_records(const error_code& /*result*/) {
    if (!events_) return;
    connection* const lane = lanes_in_[in_.lane()];
    int turns = 16;
    do {
      const std::span<std::byte> room = events_->room(peer_);
      const std::span<std::byte> place = room.empty() ? staging_ : room;
      error_code result;
      const std::size_t bytes =
          lane->read_some(place.first(std::min<std::uint64_t>(place.size(), in_.run())), result);
      if (result == asio::error::would_block) break;
      if (result) return report_loss(result);
      in_.advance(bytes);
      room.empty() ? events_->received(peer_, place.first(bytes)) : events_->filled(peer_, bytes);
    } while (--turns > 0 && lane == lanes_in_[in_.lane()] && lane->has_input());
    read_next();
  }

  void report_loss(const error_code& why) {
    if (why == asio::error::eof) return events_->lost(peer_, "went away without saying goodbye");
    events_->lost(peer_, concat({"was lost: ", why == refusal::garbled ? "its connection " : "",
                                 why.message()}));
  }

  reactor& loop_;
  engine_events* events_;
  int peer_;
  shape wanted_;
  std::vector<std::unique_ptr<connection>> connections_;

  std::array<connection*, most_lanes> lanes_out_{};
  striping out_;
  std::span<const const_bytes> unwritten_;
  std::size_t skip_ = 0;  // of its first piece
  std::array<const_bytes, coppice::transport::most_pieces> gathered_{};
  connection* unflushed_ = nullptr;  // which may hold records that the kernel has not taken
  bool writer_waits_ = false;        // for a lane, or for the reader to agree
  int first_lanes_;
  int last_lanes_ = first_lanes_;  // that the reader was told of
  int lanes_dialled_ = 1;
  std::uint64_t busy_from_ = 0;
  std::uint64_t hold_at_ = never;
  striping::change proposal_;

  std::array<connection*, most_lanes> lanes_in_{};
  striping in_;
  std::size_t direct_ = 0;
  bool reader_waits_ = false;
  std::array<std::byte, 16384> staging_{};
};

}  // namespace coppice::detail::tcp
