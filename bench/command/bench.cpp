#include "bench.hpp"

#include <coppice/connect.hpp>
#include <coppice/detail/base/quantities.hpp>
#include <coppice/formats/detail/hostlist.hpp>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "algorithms.hpp"
#include "counts.hpp"
#include "sampler.hpp"
#include "text.hpp"

namespace coppice::command {
namespace {

using detail::concat;
using detail::fail;
using style = benchmark::style;

/// Removes and returns what precedes the first `separator`, or all.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

std::vector<benchmark> benchmarks_named(const std::string& name) {
  const benchmark multicast{"multicast", style::multicast, collective::broadcast};
  for (const benchmark& special :
       {multicast, benchmark{"latency", style::latency}, benchmark{"bandwidth", style::bandwidth},
        benchmark{"bibandwidth", style::bibandwidth}}) {
    if (special.name == name) return {special};
  }
  if (name != "all") {
    const collective kind = collective_named(name, ", all, latency, bandwidth, bibandwidth");
    return {{name_of(kind), style::collective, kind}};
  }
  std::vector<benchmark> all;
  for (const collective kind : all_collectives()) {
    if (detail::is_uneven(kind) || detail::is_scan(kind)) continue;
    all.push_back({name_of(kind), style::collective, kind});
  }
  all.push_back(multicast);
  return all;
}

std::vector<named_planner> planners_for(const bench_options& options) {
  if (options.algorithm == "all") return all_planners(options.segment);
  if (!options.algorithm.empty()) return {planner_named(options.algorithm, options.segment)};
  if (options.segment > 0) return {planner_named("auto", options.segment)};
  return {named_planner{}};
}

/// Finds what mistakes it can before any rank waits for another.
void check_options(const bench_options& options, const std::vector<benchmark>& benchmarks) {
  const element_type& type = type_named(options.type.empty() ? "float" : options.type);
  const bool averages = reduction_named(options.op) == reduction::avg;
  if (averages && type.epsilon == 0)
    fail(errc::invalid_argument, {"--op avg needs a floating-point type, not ", type.name});
  parse_shares(options.shares);
  if (options.members) detail::expand_ranks(*options.members);
  const benchmark& last = benchmarks.back();
  const auto refuse_if = [&](bool misplaced, const char* option) {
    if (misplaced) fail(errc::invalid_argument, {option, " does not apply to ", options.benchmark});
  };
  refuse_if(options.in_place && benchmarks.size() == 1 && !last.works_in_place(), "--in-place");
  refuse_if(options.members && last.form != style::multicast, "--members");
  refuse_if(!options.shares.empty() && !detail::is_uneven(last.kind), "--shares");
  refuse_if(averages && detail::is_scan(last.kind), "--op avg");
  refuse_if(options.peer && !last.is_pairwise(), "--peer");
  refuse_if(options.window && last.form < style::bandwidth, "--window");
  refuse_if(!options.algorithm.empty() && last.is_pairwise(), "--algorithm");
  refuse_if(options.segment > 0 && last.is_pairwise(), "--segment");
  if (options.links && options.format == "csv") {
    fail(errc::invalid_argument, {"--links needs --format table or json"});
  }
}

/// A link_reading that can be sent.
struct flat_reading {
  int peer = -1;  // none: it only fills a block
  int connections = 0;
  std::int64_t detour = -1;
  rate delivered{0};
  duration round_trip{0};
  double loss = 0;
  std::uint64_t bytes_sent = 0;
  std::array<char, 16> congestion_control{};  // as long as Linux's names get
};

/// Collective. Rank 0 gets the links between sites, or all links if there is only one site, as in a
/// job that was told nothing of its network.
std::vector<measured_link> gather_links(communicator& comm, const network& net) {
  const auto is_far = [&](int rank) {
    return topology_of(net).site_of(rank) != topology_of(net).site_of(comm.rank());
  };
  bool one_site = true;
  for (int rank = 0; rank < comm.size(); ++rank) one_site = one_site && !is_far(rank);
  std::vector<flat_reading> own;
  for (const link_reading& link : comm.links()) {
    if (!one_site && !is_far(link.peer)) continue;
    own.push_back({link.peer, link.connections, link.detour, link.delivered, link.round_trip,
                   link.loss, link.bytes_sent});
    auto& name = own.back().congestion_control;
    link.congestion_control.copy(name.data(), name.size() - 1);
  }
  std::array block{std::ssize(own)};
  comm.allreduce(block, maximum{});
  own.resize(block[0]);
  std::vector<flat_reading> all(comm.rank() == 0 ? own.size() * comm.size() : 0);
  comm.gather(own, all, 0);

  std::vector<measured_link> links;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const flat_reading& flat = all[i];
    if (flat.peer < 0) continue;
    const auto from = static_cast<int>(i / own.size());
    links.push_back(
        {from,
         net.place_of(from),
         net.place_of(flat.peer),
         {flat.peer, flat.delivered, flat.round_trip, flat.loss, flat.connections, flat.bytes_sent,
          flat.congestion_control.data(), static_cast<int>(flat.detour)}});
  }
  std::ranges::sort(links, {}, [](const measured_link& link) {
    return std::tuple(~link.reading.bytes_sent, link.from, link.reading.peer);
  });
  return links;
}

class bench_run {
 public:
  bench_run(const bench_options& options, communicator& comm, duration connecting)
      : options_(options), comm_(comm), watch_(comm), prints_(comm.rank() == 0) {
    const auto hosts = static_cast<int>(topology_of(net()).hosts().size());
    job_ = {{}, {}, comm.size(), hosts, connecting, watch_.clock_error()};
    // As rank 0 sees it, whose peers are of every kind in most jobs.
    std::vector<std::string> seen;
    for (int peer = 0; peer < comm.size(); ++peer) {
      const transport_choice choice = comm.transport_to(peer);
      if (choice.name.empty() || std::ranges::count(seen, choice.name) > 0) continue;
      job_.transport += (seen.empty() ? "" : "+") + choice.name;
      job_.transport_details += (seen.empty() ? "" : " and ") + choice.description;
      seen.push_back(choice.name);
    }
    if (seen.empty()) job_.transport = job_.transport_details = "none";
  }

  void run(const benchmark& what, const std::vector<named_planner>& planners) {
    for (const std::uint64_t size : options_.sizes) {
      workload work(comm_, settings_for(what, size));
      for (const named_planner& how : planners) {
        if (planners.size() == 1 || how.plans(what.kind)) report(measure(work, how));
      }
      if (what.kind == collective::barrier) break;
    }
  }

  /// Returns the exit code. Rank 0 alone gives the cause of a failure, by throwing.
  int finish() {
    if (options_.links) job_.links = gather_links(comm_, net());
    if (prints_ && job_.links && options_.format == "table") write_text(links_table(*job_.links));
    if (prints_ && options_.format == "json") write_text(as_json(job_, rows_));
    comm_.barrier();  // once a rank has failed, a launcher may end the others
    comm_.close();
    std::uint64_t wrong = 0;
    bool measured = false;
    for (const measurement& row : rows_) {
      wrong += row.wrong;
      measured = measured || row.refusal.empty();
    }
    if (wrong == 0 && measured) return 0;
    if (!prints_) return 1;
    if (wrong > 0) fail(errc::mismatch, {"wrong elements arrived: ", wrong, " in all"});
    fail(errc::unsupported, {"nothing was measured: ", rows_.front().refusal});
  }

 private:
  network net() const { return backend_of(comm_).job_network(); }

  int checked(const char* role, int rank) const {
    if (rank < comm_.size()) return rank;
    fail(errc::invalid_argument, {role, " ", rank, " is not among ", comm_.size(), " ranks"});
  }

  workload_settings settings_for(const benchmark& what, std::uint64_t size) const {
    const char* usual_type = what.reduces() ? "float" : "uint8";
    workload_settings settings{
        .what = what,
        .size = size,
        .type = &type_named(options_.type.empty() ? usual_type : options_.type),
        .op = what.reduces() ? reduction_named(options_.op) : reduction::sum,
        .root = checked("root", options_.root),
        .shares = parse_shares(options_.shares),
        .in_place = options_.in_place && what.works_in_place()};
    if (what.form == style::multicast) settings.members = members();
    if (what.is_pairwise()) {
      const int last = comm_.size() - 1;
      settings.peer = checked("peer", options_.peer.value_or(settings.root == last ? 0 : last));
      if (settings.peer == settings.root) {
        fail(errc::invalid_argument, {what.name, " needs two different ranks"});
      }
      // OSU's 64 messages could take minutes on a wide-area link.
      const std::uint64_t affordable =
          detail::bytes_in(options_.budget / 3, net().bandwidth(settings.root, settings.peer));
      settings.window = options_.window.value_or(
          std::clamp<std::uint64_t>(affordable / std::max<std::uint64_t>(size, 1), 1, 64));
    }
    return settings;
  }

  std::vector<int> members() const {
    std::vector<int> ranks;
    if (options_.members) ranks = detail::expand_ranks(*options_.members);
    for (int rank = 1; !options_.members && rank < comm_.size(); rank += 2) ranks.push_back(rank);
    for (const int rank : ranks) checked("member", rank);
    return ranks;
  }

  measurement measure(workload& work, const named_planner& how) {
    const workload_settings& settings = work.settings();
    measurement row{.collective = settings.what.name,
                    .bytes = work.bytes(),
                    .type = settings.type->name,
                    .op = settings.what.reduces() ? std::string_view(options_.op) : "",
                    .in_place = settings.in_place,
                    .requested = how.name};
    progress line(prints_, concat({row.collective, " of ", detail::format_size(row.bytes),
                                   how.name.empty() ? "" : " by ", how.name}));
    sampler(comm_, watch_, options_, work, {.planner = how.planner}, line).measure(row);
    return row;
  }

  void report(measurement row) {
    if (prints_ && options_.format == "table") {
      write_text((rows_.empty() ? table_heading(job_) : "") + table_line(row));
    } else if (prints_ && options_.format == "csv") {
      write_text((rows_.empty() ? csv_heading() : "") + csv_line(job_, row));
    }
    rows_.push_back(std::move(row));
  }

  const bench_options& options_;
  communicator& comm_;
  stopwatch watch_;
  bool prints_;
  job_summary job_;
  std::vector<measurement> rows_;
};

}  // namespace

std::vector<std::uint64_t> parse_sizes(std::string_view text) {
  std::vector<std::uint64_t> sizes;
  do {
    const std::string_view item = take_until(text, ',');
    std::string_view rest = item;
    const std::uint64_t first = detail::parse_size(take_until(rest, ':'));
    const bool range = item.find(':') != std::string_view::npos;
    const std::uint64_t last = range ? detail::parse_size(take_until(rest, ':')) : first;
    const std::uint64_t factor = rest.empty() ? 2 : detail::parse_size(rest);
    if (last < first || factor < 2) {
      fail(errc::invalid_argument, {"the range ", detail::in_quotes(item), " does not rise"});
    }
    for (std::uint64_t size = first; size <= last;
         size = size == 0 ? 1 : detail::mul_div(size, factor, 1)) {
      sizes.push_back(size);
    }
  } while (!text.empty());
  return sizes;
}

int bench(const bench_options& options) {
  const std::vector<benchmark> benchmarks = benchmarks_named(options.benchmark);
  const std::vector<named_planner> planners = planners_for(options);
  check_options(options, benchmarks);

  const auto begin = std::chrono::steady_clock::now();
  communicator comm = connect();
  bench_run job(options, comm, std::chrono::steady_clock::now() - begin);
  for (const benchmark& what : benchmarks) job.run(what, planners);
  return job.finish();
}

}  // namespace coppice::command
