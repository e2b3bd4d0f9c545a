// What any snippet in the docs may use without declaring it.
#pragma once

#include <coppice/connect.hpp>
#include <coppice/network/plogp_model.hpp>
#include <coppice/planners/automatic.hpp>
#include <coppice/planners/pipelined.hpp>
#include <coppice/planners/scheduled.hpp>
#include <coppice/schedule/simulate.hpp>
#include <coppice/schedule/verify.hpp>
#include <coppice/schedulers/link_scheduling.hpp>
#include <coppice/segmenters/plogp.hpp>
#include <coppice/trees/fastest_node_first.hpp>
#include <coppice/trees/grow.hpp>
#include <coppice/trees/metrics.hpp>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace snippets {

using namespace std::chrono_literals;

extern coppice::communicator comm;
extern std::vector<float> data, in, out, mine, all;
extern int rank, size, root, peer;
extern std::uint64_t bytes, count, segment;

extern coppice::network net;
extern coppice::schedule plan;
extern coppice::costs among;
extern coppice::resource_graph graph;
extern coppice::plogp_costs wide, local;

}  // namespace snippets
