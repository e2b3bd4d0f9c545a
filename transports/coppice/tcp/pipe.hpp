#pragma once

#include <coppice/core/list.hpp>
#include <coppice/runtime/detail/frame.hpp>
#include <coppice/runtime/detail/transport.hpp>
#include <coppice/tcp/reactor.hpp>
#include <coppice/tcp/sockets.hpp>
#include <coppice/tcp/striping.hpp>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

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
    for (const auto& lane : sockets_) limit_unsent(*lane);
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

  void open(socket first, int lanes_in) {
    lanes_in_[0] = adopt(std::move(first));
    lanes_out_[0] = lanes_in_[0];
    in_.start_with(lanes_in);
    read_next();
    events_->writable(peer_);
  }

  void add_lane_in(int lane, socket opened) {
    if (lane >= most_lanes || lanes_in_[lane]) return;
    lanes_in_[lane] = adopt(std::move(opened));
    if (std::exchange(reader_waits_, false)) read_next();
  }

  void add_lane_out(int lane, socket opened) {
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
    socket* const lane = lanes_in_[in_.lane()];
    if (lane && direct_ > 0) lane->cancel(ignored);  // NOLINT(bugprone-unused-return-value)
  }

  void shut_down() {
    events_ = nullptr;
    for (const auto& lane : sockets_) close(*lane);
  }

 private:
  /// An array of buffers, in the form that Asio takes.
  struct buffer_list {
    const asio::const_buffer* begin() const { return items.data(); }
    const asio::const_buffer* end() const { return items.data() + count; }

    std::array<asio::const_buffer, transport::most_pieces> items{};
    std::size_t count = 0;
  };

  static constexpr std::uint64_t never = ~std::uint64_t{0};

  void limit_unsent(socket& lane) const {
    set_option(lane.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, wanted_.unsent_limit);
  }

  socket* adopt(socket opened) {
    limit_unsent(opened);
    return sockets_.push_back(std::make_unique<socket>(std::move(opened))).get();
  }

  /// A failed write is left unfinished: the reader reports the loss, once it has read all there is.
  bool write_more() {
    while (!unwritten_.empty()) {
      socket* const lane = lanes_out_[out_.lane()];
      writer_waits_ = lane == nullptr || out_.position() == hold_at_;
      if (writer_waits_) return false;
      gather(std::min(out_.run(), hold_at_ - out_.position()));
      error_code result;
      const std::size_t count = gathered_.count == 1 ? lane->write_some(gathered_.items[0], result)
                                                     : lane->write_some(gathered_, result);
      if (result == asio::error::would_block) {
        lane->async_wait(socket::wait_write, loop_.on<&pipe::on_writable>(shared_from_this()));
      }
      if (result && result != asio::error::interrupted) return false;
      out_.advance(count);
      for (skip_ += count; !unwritten_.empty() && skip_ >= unwritten_.front().size();) {
        skip_ -= unwritten_.front().size();
        unwritten_ = unwritten_.subspan(1);
      }
    }
    return true;
  }

  void gather(std::uint64_t most) {
    gathered_.count = 0;
    for (const_bytes piece : unwritten_) {
      if (gathered_.count == 0) piece = piece.subspan(skip_);
      const std::size_t size = std::min<std::uint64_t>(piece.size(), most);
      gathered_.items[gathered_.count++] = {piece.data(), size};
      most -= size;
      if (most == 0) break;
    }
  }

  void on_writable(const error_code& /*result*/) {
    if (events_ && write_more()) events_->writable(peer_);
  }

  /// Payload goes straight to its place. After a long one, only the next header is read with it, so
  /// that the following payload can too.
  void read_next() {
    socket* const lane = lanes_in_[in_.lane()];
    reader_waits_ = lane == nullptr;
    if (reader_waits_) return;
    const std::uint64_t most = in_.run();
    const std::span<std::byte> room = events_->room(peer_);
    direct_ = std::min<std::uint64_t>(room.size(), most);
    const std::size_t spare =
        room.size() > staging_.size() ? sizeof(frame_header) : staging_.size();
    const std::array buffers{
        asio::mutable_buffer(room.data(), direct_),
        asio::mutable_buffer(staging_.data(), std::min<std::uint64_t>(spare, most - direct_))};
    lane->async_read_some(buffers, loop_.on<&pipe::on_read>(shared_from_this()));
  }

  void on_read(const error_code& result, std::size_t bytes) {
    if (!events_) return;
    if (result == asio::error::operation_aborted) return read_next();
    if (result == asio::error::eof) return events_->lost(peer_, "went away without saying goodbye");
    if (result) return events_->lost(peer_, "was lost: " + result.message());
    in_.advance(bytes);
    if (direct_ > 0) events_->filled(peer_, std::min(bytes, direct_));
    if (bytes > direct_) events_->received(peer_, std::span(staging_).first(bytes - direct_));
    read_next();
  }

  reactor& loop_;
  engine_events* events_;
  int peer_;
  shape wanted_;
  list<std::unique_ptr<socket>> sockets_;

  std::array<socket*, most_lanes> lanes_out_{};
  striping out_;
  std::span<const const_bytes> unwritten_;
  std::size_t skip_ = 0;  // of its first piece
  buffer_list gathered_;
  bool writer_waits_ = false;  // for a lane, or for the reader to agree
  int first_lanes_;
  int last_lanes_ = first_lanes_;  // that the reader was told of
  int lanes_dialled_ = 1;
  std::uint64_t busy_from_ = 0;
  std::uint64_t hold_at_ = never;
  striping::change proposal_;

  std::array<socket*, most_lanes> lanes_in_{};
  striping in_;
  std::size_t direct_ = 0;
  bool reader_waits_ = false;
  std::array<std::byte, 16384> staging_{};
};

}  // namespace coppice::detail::tcp
