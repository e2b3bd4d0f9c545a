// What a steered call does inside a site. Its ranks follow a fixed schedule, in which the leader
// sends each flow that starts here to `other_sites`, and receives from there each that ends here.
//
// The shapes depend on where the ranks are and on nothing else, so a site's part of a sum always
// has the same bits.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/planners/detail/bundles.hpp>
#include <coppice/planners/detail/fan.hpp>
#include <coppice/steering/detail/site_call.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

class site_steps final : public recipe {
 public:
  static constexpr std::uint64_t segment = 32768;

  site_steps(const network& net, const site_call& call, const std::vector<team>& teams, int site)
      : call_(call), teams_(teams), site_(site), own_(teams[site]), leader_(own_.front()) {
    // A chain asks least of each port, but a long one takes long to fill.
    constexpr std::size_t longest_chain = 32;
    const team_shape shape = own_.size() <= longest_chain ? team_shape::chain : team_shape::binary;
    shape_ = tree_of(net, costs(net), own_, shape, segment).inside;
  }

  void lower(builder& out) const override {
    using enum collective;
    const collective kind = even_twin(out.what().kind);
    if (kind == broadcast && site_ == call_.dealer)
      fan_out(out, shape_, whole(out, byte_range::output));
    if (kind == allgather) share_own_blocks(out);
    if (kind == scatter || kind == gather || kind == alltoall) move_own_blocks(out, kind);
    for (const site_call::flow& flow : call_.flows) {
      if (flow.starts_at(site_)) out.cross_border(action::send, leader_, source_of(out, flow));
      if (flow.ends_at(site_)) take_in(out, flow);
    }
  }

 private:
  static range_list whole(const builder& out, int buffer) {
    return {{buffer, 0, out.what().bytes()}};
  }

  static byte_range own_block(const builder& out, int buffer, int rank) {
    return {buffer, 0, out.blocks().size(rank)};
  }

  void share_own_blocks(builder& out) const {
    place_own_blocks(out);
    collect_blocks(out, shape_);
    fan_out(out, shape_, blocks_of(byte_range::output, own_, out.blocks()), {.spare_owners = true});
  }

  void move_own_blocks(builder& out, collective kind) const {
    constexpr int input = byte_range::input;
    constexpr int output = byte_range::output;
    for (const int rank : own_) {
      if (kind == collective::scatter && site_ == call_.dealer)
        out.add({leader_, rank, block_of(input, rank, out.blocks()), own_block(out, output, rank)});
      if (kind == collective::gather && site_ == call_.dealer)
        out.add({rank, leader_, own_block(out, input, rank), block_of(output, rank, out.blocks())});
      for (const int to : kind == collective::alltoall ? own_ : team{})
        out.add(
            {rank, to, block_of(input, to, out.blocks()), block_of(output, rank, out.blocks())});
    }
  }

  /// Brings the flow's bytes to the leader, and returns where they lie.
  range_list source_of(builder& out, const site_call::flow& flow) const {
    using enum collective;
    const collective kind = even_twin(out.what().kind);
    if (kind == broadcast) return whole(out, byte_range::output);
    if (kind == allgather) return blocks_of(byte_range::output, own_, out.blocks());
    if (kind == scatter) return blocks_of(byte_range::input, teams_[flow.sink], out.blocks());
    if (flow.is_sum()) {
      range_list data = kind == reduce_scatter
                            ? blocks_of(byte_range::input, teams_[flow.sink], out.blocks())
                            : whole(out, byte_range::input);
      if (own_.size() == 1) return data;
      range_list sum = kind == allreduce ? whole(out, byte_range::output)
                                         : range_list{out.scratch(leader_, flow.bytes)};
      fan_in(out, shape_, data, sum);
      return sum;
    }
    return through_leader(out, flow.bytes, [&](auto stage) {
      for (const int rank : own_) {
        const range_list data = kind == gather
                                    ? range_list{own_block(out, byte_range::input, rank)}
                                    : blocks_of(byte_range::input, teams_[flow.sink], out.blocks());
        out.add({rank, leader_, data, stage(range_view(data).bytes())});
      }
    });
  }

  /// `use` is given a function that hands out the leader's scratch, piece after piece.
  template <class Use>
  range_list through_leader(builder& out, std::uint64_t bytes, Use use) const {
    const byte_range room = out.scratch(leader_, bytes);
    std::uint64_t at = 0;
    use([&](std::uint64_t size) {
      return byte_range{room.buffer, std::exchange(at, at + size), size};
    });
    return {room};
  }

  void take_in(builder& out, const site_call::flow& flow) const {
    using enum collective;
    const collective kind = even_twin(out.what().kind);
    if (!has_blocks(kind) || kind == allgather || kind == gather) {
      const range_list target =
          has_blocks(kind) ? blocks_of(byte_range::output, teams_[flow.source], out.blocks())
                           : whole(out, byte_range::output);
      out.cross_border(action::receive, leader_, target);
      if (flow.sink == steering::all_sites) fan_out(out, shape_, target);
      return;
    }
    const byte_range room = out.scratch(leader_, flow.bytes);
    out.cross_border(action::receive, leader_, room);
    std::uint64_t at = 0;
    for (const int from : kind == alltoall ? teams_[flow.source] : team{-1}) {
      for (const int rank : own_) {
        const byte_range target = from < 0 ? own_block(out, byte_range::output, rank)
                                           : block_of(byte_range::output, from, out.blocks());
        out.add({leader_, rank, byte_range{room.buffer, at, target.size}, target});
        at += target.size;
      }
    }
  }

  const site_call& call_;
  const std::vector<team>& teams_;
  int site_;
  const team& own_;
  int leader_;
  rank_tree shape_;
};

}  // namespace coppice::detail
