// The two steps that concern the files' contents. All ranks take both.
#pragma once

#include <coppice/communicator.hpp>

#include <atomic>
#include <cstdint>

#include "block_set.hpp"
#include "holdings.hpp"
#include "manifest.hpp"
#include "meter.hpp"
#include "problems.hpp"
#include "settings.hpp"
#include "source.hpp"
#include "tree_writer.hpp"

namespace cp {

/// The blocks that some destination lacks. Only a block that all seem to have is read for that, so
/// a first copy starts to send at once. Rank 0 gives `from`, and a rank that writes gives `held`.
/// A dry run reads every block that any seems to have, so that each knows what it lacks itself.
block_set find_lacking(coppice::communicator& comm, const manifest& tree,
                       const shared_options& options, source* from, holdings* held,
                       meter& progress);

/// `bytes_sent` grows by what has certainly left this rank, even if the stream fails.
void send_blocks(coppice::communicator& comm, source& from, const block_set& lacking,
                 problem_list& problems, std::atomic<std::uint64_t>& bytes_sent, meter& progress);

/// A rank with no `writer` only relays.
void receive_blocks(coppice::communicator& comm, const manifest& tree, const block_set& lacking,
                    tree_writer* writer, std::uint64_t& bytes_received, meter& progress);

}  // namespace cp
