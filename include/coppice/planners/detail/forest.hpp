// Collectives over trees: the data is cut into slices, and each slice has its own.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/planners/detail/bundles.hpp>
#include <coppice/planners/detail/fan.hpp>
#include <coppice/planners/detail/rank_tree.hpp>

#include <numeric>
#include <vector>

namespace coppice::detail {

class forest final : public recipe {
 public:
  struct slice {
    std::uint64_t share = 1;
    rank_tree in{};   // for reductions
    rank_tree out{};  // for what is spread. An allreduce has both, with one root
  };

  /// An allgather or a reduce-scatter has one group for each set of ranks whose blocks travel
  /// together. Other collectives have one group, and need only its slices.
  struct group {
    std::vector<slice> slices{};
    std::vector<int> ranks{};
    rank_tree gathering{};  // how an allgather's blocks reach the root of the slices
  };

  std::vector<group> groups;
  bool in_turn = false;  // whole messages go to one child after another, as the papers have it

  void lower(builder& out) const override {
    const call& what = out.what();
    if (!in_turn) out.allow_pacing();
    if (what.kind == collective::allgather) place_own_blocks(out);
    for (const group& members : groups) {
      const slice& first = members.slices.front();
      if (what.kind == collective::scatter) return relay_blocks(out, first.out);
      if (what.kind == collective::gather) return relay_blocks(out, first.in);
      std::uint64_t all_shares = 0;
      for (const slice& part : members.slices) all_shares += part.share;
      std::uint64_t bytes = has_blocks(what.kind) ? 0 : what.bytes();
      if (has_blocks(what.kind)) {
        for (const int rank : members.ranks) bytes += out.blocks().size(rank);
      }
      share_cutter cutter(bytes, what.element_size, all_shares);
      if (!members.gathering.edges.empty()) {
        out.next_slice();
        collect_blocks(out, members.gathering);
      }
      for (const slice& part : members.slices) {
        if (!cutter.next(part.share)) continue;
        if (&part != &first || members.gathering.edges.empty()) out.next_slice();
        lower_slice(out, members, part, cutter.begin, cutter.end);
      }
    }
  }

 private:
  void lower_slice(builder& out, const group& members, const slice& part, std::uint64_t begin,
                   std::uint64_t end) const {
    const call& what = out.what();
    const auto in = [&](int buffer) {
      if (!has_blocks(what.kind)) return range_list{{buffer, begin, end - begin}};
      return cut(blocks_of(buffer, members.ranks, out.blocks()), begin, end);
    };
    if (what.kind == collective::reduce) {
      reduce_to(out, part.in, in(byte_range::input), what.root, in(byte_range::output));
    } else if (what.kind == collective::reduce_scatter) {
      reduce_and_deal(out, part.in, in(byte_range::input), members.ranks, begin, end);
    } else {
      const range_list output = in(byte_range::output);
      if (reduces(what.kind)) reduce_to(out, part.in, in(byte_range::input), part.in.root, output);
      fan_out(out, part.out, output, {in_turn, what.kind == collective::allgather});
    }
  }

  static void reduce_to(builder& out, const rank_tree& shape, const range_list& data, int owner,
                        const range_list& result) {
    if (owner == shape.root && !folds(out, shape)) return fan_in(out, shape, data, result);
    const byte_range sum = reduce_to_scratch(out, shape, data);
    out.add({shape.root, owner, sum, result});
  }

  static void reduce_and_deal(builder& out, const rank_tree& shape, const range_list& data,
                              const std::vector<int>& owners, std::uint64_t begin,
                              std::uint64_t end) {
    if (owners.size() == 1) {
      return reduce_to(out, shape, data, owners.front(),
                       {{byte_range::output, begin, end - begin}});
    }
    const byte_range sum = reduce_to_scratch(out, shape, data);
    std::uint64_t first = 0;  // of the owner's block, among those of all owners
    for (const int owner : owners) {
      const std::uint64_t from = std::max(begin, first);
      const std::uint64_t to = std::min(end, first + out.blocks().size(owner));
      if (from < to) {
        out.add({shape.root, owner, byte_range{sum.buffer, from - begin, to - from},
                 byte_range{byte_range::output, from - first, to - from}});
      }
      first += out.blocks().size(owner);
    }
  }

  /// Two shapes reduce serially: a chain that ends at the last rank, and a star that folds.
  static bool folds(const builder& out, const rank_tree& shape) {
    return out.what().order == operand_order::serial && shape.edges.size() > 1 &&
           shape.edges.back().parent == shape.root;
  }

  static byte_range reduce_to_scratch(builder& out, const rank_tree& shape,
                                      const range_list& data) {
    if (folds(out, shape)) {
      std::vector<int> ranks(out.net().size());
      std::iota(ranks.begin(), ranks.end(), 0);
      return fold(out, shape.root, ranks, std::vector<range_view>(ranks.size(), data));
    }
    const byte_range sum = out.scratch(shape.root, range_view(data).bytes());
    fan_in(out, shape, data, {sum});
    return sum;
  }
};

}  // namespace coppice::detail
