#pragma once

#include <coppice/detail/engine/frame.hpp>
#include <coppice/detail/engine/operation.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

/// The frames of one write. Headers and scraps of payload are copied here; the rest is pointed at.
class batch {
 public:
  struct cargo {
    operation* op = nullptr;  // null once it has failed
    int task = 0;
    std::uint64_t bytes = 0;
  };

  bool empty() const { return piece_count_ == 0; }
  std::span<const const_bytes> pieces() const { return {pieces_.data(), piece_count_}; }
  std::span<const cargo> cargoes() const { return {cargoes_.data(), cargo_count_}; }

  void clear() {
    used_ = piece_count_ = cargo_count_ = 0;
    copied_out_ = false;
    kept_.clear();
  }

  /// Whether another frame of any kind fits.
  bool has_room() const {
    return used_ + sizeof(frame_header) + scrap <= copied_.size() &&
           piece_count_ + 2 <= pieces_.size() && cargo_count_ < cargoes_.size();
  }

  void add(const frame_header& header, const_bytes short_payload = {}) {
    copy(std::as_bytes(std::span(&header, 1)));
    if (!short_payload.empty()) copy(short_payload);
  }

  void add(const frame_header& header, std::shared_ptr<const std::string> text) {
    add(header);
    pieces_[piece_count_++] = std::as_bytes(std::span(*kept_.emplace_back(std::move(text))));
  }

  /// Lays out one frame in an empty batch, which stays empty unless `hold` follows.
  std::span<const const_bytes> lay_out(const frame_header& header, const_bytes payload) {
    lone_header_ = header;
    pieces_[0] = std::as_bytes(std::span(&lone_header_, 1));
    pieces_[1] = payload;
    return {pieces_.data(), 2};
  }

  void hold() { piece_count_ = 2; }

  /// Lets an unfinished write go on without `op` or its memory. Returns whether it had any of it.
  bool disown(const operation& op) {
    bool carried = false;
    for (cargo& each : std::span(cargoes_).first(cargo_count_)) {
      carried |= each.op == &op;
      if (each.op == &op) each.op = nullptr;
    }
    if (!carried || std::exchange(copied_out_, true)) return carried;
    for (const_bytes& piece : std::span(pieces_).first(piece_count_)) {
      const auto copy = std::make_shared<const std::string>(
          reinterpret_cast<const char*>(piece.data()), piece.size());
      piece = std::as_bytes(std::span(*kept_.emplace_back(copy)));
    }
    return true;
  }

  /// Adds up to `bytes` more of a send, and returns how many.
  std::uint64_t add_data(frame_header header, operation& op, int id, std::uint64_t bytes) {
    std::byte* const header_at = copied_.data() + used_;
    add(header);
    std::uint64_t added = 0;
    while (added < bytes && piece_count_ < pieces_.size()) {
      const const_bytes run =
          op.readable(op.task_at(id).left, op.states[id].moved + added, bytes - added);
      if (run.size() <= scrap && used_ + run.size() <= copied_.size()) {
        copy(run);
      } else {
        pieces_[piece_count_++] = run;
      }
      added += run.size();
    }
    header.kind_and_length |= frame_header::length_bits(added);
    std::memcpy(header_at, &header, sizeof header);
    add_cargo({&op, id, added});
    return added;
  }

  void add_cargo(const cargo& carried) { cargoes_[cargo_count_++] = carried; }

 private:
  static constexpr std::size_t scrap = 256;

  void copy(const_bytes bytes) {
    std::byte* const to = copied_.data() + used_;
    std::memcpy(to, bytes.data(), bytes.size());
    if (used_ > 0 && last().data() + last().size() == to) {
      last() = {last().data(), last().size() + bytes.size()};
    } else {
      pieces_[piece_count_++] = {to, bytes.size()};
    }
    used_ += bytes.size();
  }

  const_bytes& last() { return pieces_[piece_count_ - 1]; }

  std::array<std::byte, 4096> copied_{};
  frame_header lone_header_;
  std::array<const_bytes, transport_set::most_pieces> pieces_{};
  std::array<cargo, 32> cargoes_{};
  std::vector<std::shared_ptr<const std::string>> kept_;
  std::size_t used_ = 0;
  std::size_t piece_count_ = 0;
  std::size_t cargo_count_ = 0;
  bool copied_out_ = false;
};

}  // namespace coppice::detail
