// The last part of start-up: finding out about the network, as far as the environment asks.
#pragma once

#include <coppice/detail/bootstrap/known_network.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/detail/job/job_group.hpp>
#include <coppice/detail/probe/live_instruments.hpp>
#include <coppice/detail/survey/measurement.hpp>
#include <coppice/detail/survey/sketch.hpp>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// Rank 0's count for all. They are plain bytes, so that they can travel.
struct survey_wishes {
  duration time = default_survey_time;
  std::uint64_t bytes = default_survey_bytes;
  bool measure = false;  // COPPICE_NETWORK names no file
  bool ping = true;
  bool adapt = true;
  bool slurm = false;
};

/// The switches of an address such as "spine.leaf3.node17", as a place. The pattern,
/// "switch.switch.node", tells them from a host's name that has dots.
inline std::string slurm_place(std::string_view address, std::string_view pattern) {
  const std::string_view dotted = pattern.empty() ? address : pattern;
  auto switches = std::count(dotted.begin(), dotted.end(), '.');
  std::string path;
  for (const char c : address) {
    if (c == '.' && --switches == 0) break;
    if (switches <= 0) break;
    if (c != '.') {
      path += c == '/' ? '_' : c;
    } else if (!path.empty() && path.back() != '/') {  // a level may have no switch
      path += '/';
    }
  }
  if (path.ends_with('/')) path.pop_back();
  return path;
}

inline std::string read_slurm_place() {
  return slurm_place(variable("SLURM_TOPOLOGY_ADDR").text(),
                     variable("SLURM_TOPOLOGY_ADDR_PATTERN").text());
}

inline survey_wishes read_survey_wishes(bool measure, bool heeds_launcher) {
  survey_wishes wishes;
  wishes.measure = measure;
  wishes.ping = variable("COPPICE_DISCOVER").flag(true);
  wishes.adapt = variable("COPPICE_ADAPT").flag(true);
  wishes.slurm = heeds_launcher && !read_slurm_place().empty();
  if (const variable time("COPPICE_MEASURE_TIME"); time) wishes.time = time.parsed(parse_duration);
  if (const variable bytes("COPPICE_MEASURE_BYTES"); bytes) wishes.bytes = bytes.parsed(parse_size);
  return wishes;
}

/// Gives the ranks that named no place the one that Slurm names. Each name travels once.
inline void place_by_slurm(live_instruments& tools, int rank, std::vector<location>& job) {
  constexpr std::size_t words_each = 32;
  const std::string mine = read_slurm_place().substr(0, 8 * words_each - 1);
  numbers hashes(job.size());
  hashes[rank] = hash_of(mine);
  tools.tally(hashes);
  const std::vector<int> order = ascending(hashes);
  numbers slot(job.size());
  numbers names;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const bool fresh = i == 0 || hashes[order[i]] != hashes[order[i - 1]];
    if (fresh) names.resize(names.size() + words_each);
    slot[order[i]] = std::ssize(names) - words_each;
    if (fresh && order[i] == rank)
      mine.copy(reinterpret_cast<char*>(&names[slot[rank]]), mine.size());
  }
  tools.tally(names);
  for (std::size_t other = 0; other < job.size(); ++other) {
    if (job[other].place.empty()) job[other].place = reinterpret_cast<char*>(&names[slot[other]]);
  }
}

/// Measures the places that the job has, and plans for the result from then on.
inline void measure_and_use(backend& job, instruments& tools, duration time, std::uint64_t bytes) {
  const network placed = job.job_network();
  const measurement made(placed, tools, time, bytes);
  job.use_network({made.found, made.job});
}

/// The sites that were found, without all that varies from run to run: the latencies, the rates,
/// and the smaller places unless they were `named`. Nothing if there is only one site.
inline std::optional<network> bare_sites(const topology& found, bool named) {
  const std::vector<int> homes = homes_of(found);
  std::vector<location> job = locations_in(found);
  bool several = false;
  for (int rank = 0; rank < found.size(); ++rank) {
    const int home = homes[found.place_of(rank)];
    const std::size_t length = found.places()[home].name.size();
    std::string& place = job[rank].place;
    std::replace(place.begin(), place.begin() + length, '/', '.');
    if (!named) place.resize(length);
    several |= home != homes[found.place_of(0)];
  }
  return several ? std::optional(assumed_network(std::move(job))) : std::nullopt;
}

/// `running` has the file's network, or else the assumed one. `known` is the roster's.
inline void survey(job_group& running, const survey_wishes& wishes, std::span<const location> job,
                   bool has_file, const std::string& known) {
  bool one_host = true;
  for (const location& where : job) {
    one_host &= where.host == job.front().host && where.machine == job.front().machine;
  }
  if (!has_file && (!one_host || wishes.measure)) {
    live_instruments tools(running, running.rank());
    std::vector<location> placed(job.begin(), job.end());
    if (wishes.slurm) place_by_slurm(tools, running.rank(), placed);
    if (name_known_places(placed, known) || wishes.slurm)
      running.use_network(assumed_network(std::move(placed)));
    const bool named = topology_of(running.job_network()).places().size() > 2;
    if (wishes.ping) running.use_network(discover(running.job_network(), tools));
    if (!use_known_network(running, known) && wishes.measure)
      measure_and_use(running, tools, wishes.time, wishes.bytes);
    if (std::optional<network> bare = bare_sites(topology_of(running.job_network()), named))
      running.use_network_for_inexact(std::move(*bare));
  } else {
    use_known_network(running, known);
  }
  running.steer(wishes.adapt);
}

}  // namespace coppice::detail
