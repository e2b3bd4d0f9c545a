// A receiver's two steps that concern the files' contents.
#pragma once

#include <cstdint>
#include <vector>

#include "holdings.hpp"
#include "intake.hpp"
#include "meter.hpp"
#include "tree_writer.hpp"

namespace cp {

/// The pages that the source has to hash for this destination.
std::vector<std::uint32_t> pages_needed(const chunk_plan& plan, const holdings& held, bool dry_run);

/// Finds which of the doubtful blocks are right, on several cores.
void compare_blocks(intake& coming, holdings& held, meter& progress);

void receive_blocks(intake& coming, const holdings& held, tree_writer& writer, meter& progress);

}  // namespace cp
