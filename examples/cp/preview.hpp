#pragma once

#include <cstddef>

#include "destination.hpp"
#include "holdings.hpp"
#include "report.hpp"
#include "surplus.hpp"

namespace cp {

/// Puts into the report what a copy would change and what it would refuse. It only reads. `held`
/// must have compared all that it has. `lost` is null if nothing would be deleted.
void preview_copy(const destination& place, const holdings& held, const surplus* lost,
                  std::size_t most_listed, rank_report& report);

}  // namespace cp
