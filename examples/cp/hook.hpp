#pragma once

#include <string>

#include "settings.hpp"

namespace cp {

/// Runs this rank's --hook with the shell, and waits for it. Returns why it failed, or nothing.
std::string run_hook(const settings& asked, const std::string& source);

}  // namespace cp
