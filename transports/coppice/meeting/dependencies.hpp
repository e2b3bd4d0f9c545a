// The outside headers that start-up needs: see quick_build_begin.hpp.
#pragma once

#include <coppice/detail/dependencies.hpp>
#include <coppice/detail/owned_descriptor.hpp>

#if !defined(COPPICE_WITHOUT_PMIX) && __has_include(<pmix.h>)
#define COPPICE_DETAIL_PMIX
#include <pmix.h>
#endif

#include <net/if.h>

#include <map>
#include <mutex>
#include <thread>
