// The outside headers that start-up needs: see quick_build_begin.hpp.
#pragma once

#include <coppice/detail/dependencies.hpp>
#include <coppice/detail/owned_descriptor.hpp>

#include <net/if.h>

#include <mutex>
#include <thread>
