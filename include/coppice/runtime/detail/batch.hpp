#pragma once

#include <coppice/runtime/detail/frame.hpp>
#include <coppice/runtime/detail/operation.hpp>
#include <coppice/runtime/detail/transport.hpp>

#include <array>
#include <cstring>
#include <span>

namespace coppice::detail {

/// The frames of one write. Headers and scraps of payload are copied here; the rest is pointed at.
class batch {
 public:
  struct cargo {
    operation* op = nullptr;
    int task = 0;
    std::uint64_t bytes = 0;
  };

  bool empty() const { return piece_count_ == 0; }
  std::span<const const_bytes> pieces() const { return {pieces_.data(), piece_count_}; }
  std::span<const cargo> cargoes() const { return {cargoes_.data(), cargo_count_}; }
  void clear() { used_ = piece_count_ = cargo_count_ = 0; }

  /// Whether another frame of any kind fits.
  bool has_room() const {
    return used_ + sizeof(frame_header) + scrap <= copied_.size() &&
           piece_count_ + 2 <= pieces_.size() && cargo_count_ < cargoes_.size();
  }

  void add(const frame_header& header, const_bytes short_payload = {}) {
    copy(std::as_bytes(std::span(&header, 1)));
    if (!short_payload.empty()) copy(short_payload);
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
    header.kind_and_length |= static_cast<std::uint32_t>(added << 8U);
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
  std::array<const_bytes, transport::most_pieces> pieces_{};
  std::array<cargo, 32> cargoes_{};
  std::size_t used_ = 0;
  std::size_t piece_count_ = 0;
  std::size_t cargo_count_ = 0;
};

}  // namespace coppice::detail
