// Decides where a job of several ranks meets, and where it lets others in.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/detail/bootstrap/by_allgather.hpp>
#include <coppice/detail/bootstrap/by_store.hpp>
#include <coppice/detail/bootstrap/election.hpp>
#include <coppice/detail/bootstrap/launch.hpp>
#include <coppice/detail/bootstrap/launcher_link.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>
#include <coppice/detail/bootstrap/shared_file.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/formats/detail/hostlist.hpp>

#include <algorithm>
#include <charconv>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::bootstrap {

inline std::string without_brackets(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return std::string(host);
}

/// Of "node0,node1", any of which may have the root.
inline std::vector<std::string> hosts_in(std::string_view list) {
  std::vector<std::string> hosts;
  for (std::size_t comma = 0; comma != std::string_view::npos; list.remove_prefix(comma + 1)) {
    comma = list.find(',');
    hosts.push_back(without_brackets(list.substr(0, comma)));
  }
  return hosts;
}

inline std::shared_ptr<rendezvous> at_given_address(const std::string& text, participant& me) {
  const std::size_t colon = text.rfind(':');
  const std::string_view host = std::string_view(text).substr(0, colon);
  const char* const end = text.data() + text.size();
  std::uint16_t port = 0;
  const bool good = colon != std::string::npos && !host.empty() &&
                    (host.find(':') == std::string::npos || host.ends_with(']')) &&
                    std::from_chars(text.data() + colon + 1, end, port).ptr == end && port != 0;
  if (!good) {
    fail(errc::invalid_argument,
         {"the address ", in_quotes(text), R"( is not like "node0:29500" or "[::1]:29500")"});
  }
  me.ports.spared = port;
  return std::make_shared<fixed_address>("the address", hosts_in(host), std::vector<int>{port});
}

/// A name of any bytes gives keys that are short and printable.
inline std::string prefix_in_store(const participant& me) {
  return concat({"coppice/", hash_of(me.job_name), "/"});
}

inline std::shared_ptr<rendezvous> in_given_store(store& table, participant& me) {
  const std::string prefix = prefix_in_store(me);
  if (me.start_after) me.root_rank = election(table, prefix, me).winner();
  return std::make_shared<by_store>(table, prefix, "the store", me.start_after.has_value());
}

/// `missing` says why the job needs these variables.
inline std::shared_ptr<rendezvous> at_master_address(participant& me, const std::string& missing) {
  const variable host = variable::overridable("MASTER_ADDR");
  const variable port = variable::overridable("MASTER_PORT");
  if (!host || !port)
    fail(errc::invalid_environment, {missing, (host ? port : host).name(), " must be set too"});
  me.ports.spared = port.integer(1, 65535);
  return std::make_shared<fixed_address>(host.name(), hosts_in(host.text()),
                                         std::vector{me.ports.spared});
}

/// For a launcher that names rank 0's host and the job, but no free port. The ports lie below those
/// that the system hands out, and jobs that hit on the same ones know each other apart by `job`.
inline std::shared_ptr<rendezvous> at_derived_ports(const participant& me, const launch& as,
                                                    const std::string& origin,
                                                    std::vector<std::string> hosts,
                                                    const std::string& job) {
  constexpr int most_tried = 8;
  const port_range range = me.ports.first == 0 ? port_range{20000, 28999} : me.ports;
  const auto start = static_cast<int>(hash_of(me.job_name, hash_of(job)) % range.count());
  std::vector<int> ports;
  if (const variable port("COPPICE_MASTER_PORT"); port) {
    ports.push_back(port.integer(1, 65535));
  } else {
    for (int i = 0; i < std::min(most_tried, range.count()); ++i)
      ports.push_back(range.first + ((start + i) % range.count()));
  }
  if (const variable named("COPPICE_MASTER_ADDR"); named)
    return std::make_shared<fixed_address>(named.name(),
                                           std::vector{without_brackets(named.text())}, ports, job);
  if (as.one_host) hosts = {"127.0.0.1"};
  return std::make_shared<fixed_address>(origin, std::move(hosts), ports, job);
}

/// torchrun's store has MASTER_PORT, and a private protocol that changes between releases. The
/// count of restarts is no part of the job's name, since hosts do not always agree on it.
inline std::shared_ptr<rendezvous> beside_torchrun(const participant& me, const launch& as) {
  const variable host("MASTER_ADDR");
  require(host, variable("TORCHELASTIC_USE_AGENT_STORE"));
  return at_derived_ports(
      me, as, host.name(), {without_brackets(host.text())},
      concat({variable("TORCHELASTIC_RUN_ID").text(), " ", variable("MASTER_PORT").text()}));
}

inline std::shared_ptr<rendezvous> in_slurm_step(const participant& me, const launch& as) {
  const variable nodes("SLURM_STEP_NODELIST");
  require(nodes, variable("SLURM_STEP_ID"));
  std::vector<std::string> hosts = nodes.parsed(expand_hostlist);
  if (hosts.empty()) nodes.reject({"it names no host"});
  // Only when the user has placed each task can the first be on another node than the first.
  if (!variable("SLURM_DISTRIBUTION").text().starts_with("arbitrary")) hosts.resize(1);
  std::string job;
  for (const char* part : {"CLUSTER_NAME", "JOB_ID", "STEP_ID", "RESTART_COUNT"})
    job += variable(concat({"SLURM_", part})).text() + ' ';
  return at_derived_ports(me, as, "the step's first node", std::move(hosts), job);
}

/// Whether the variable names this very step, and was not inherited from an outer launcher.
inline bool step_has(const char* name, std::string_view prefix) {
  return variable(name).text() ==
         concat({prefix, variable("SLURM_JOB_ID").text(), ".", variable("SLURM_STEP_ID").text()});
}

/// Why PMIx cannot be used; empty if it has been opened.
inline std::string open_pmix(bool offered) {
  if (!offered) return "the launcher offers neither PMIx nor PMI_FD";
  try {
    launcher_link::of_process().open_pmix();
    return {};
  } catch (const error& why) {
    if (why.code() != errc::unsupported) throw;
    return why.what();
  }
}

inline std::shared_ptr<rendezvous> as_launched(const launch& as, participant& me) {
  const bool told = variable("COPPICE_MASTER_ADDR") || variable("COPPICE_MASTER_PORT");
  if (as.by == launcher::plain) {
    if (lower_case(variable("TORCHELASTIC_USE_AGENT_STORE").text()) == "true")
      return beside_torchrun(me, as);
    const variable size = variable::overridable("WORLD_SIZE");
    return at_master_address(me, concat({size.name(), "=", in_quotes(size.text()), ": "}));
  }
  // A launcher's barrier would wait for the ranks that the job may do without.
  if (as.by == launcher::slurm && (told || me.start_after)) return in_slurm_step(me, as);
  if (told) return at_master_address(me, {});
  // Slurm closes the socket of a task that speaks PMI-1 after a library of its has spoken PMI-2.
  const bool has_pmi = as.by == launcher::slurm
                           ? step_has("PMI_JOBID", "") && variable("PMI_FD") && !pmi_is_in_use()
                           : as.by == launcher::pmi && variable("PMI_FD");
  const bool has_pmix = as.by == launcher::slurm ? step_has("PMIX_NAMESPACE", "slurm.pmix.")
                                                 : static_cast<bool>(variable("PMIX_RANK"));
  if (const std::string obstacle = has_pmi ? "" : open_pmix(has_pmix); !obstacle.empty()) {
    return as.by == launcher::slurm ? in_slurm_step(me, as)
                                    : at_master_address(me, obstacle + ", so ");
  }
  if (as.one_host && me.chosen.is_unspecified()) me.chosen = asio::ip::address_v4::loopback();
  return std::make_shared<by_launcher>(me);
}

/// It notes in `me` what follows from the choice, such as who serves the rendezvous.
inline std::shared_ptr<rendezvous> select_rendezvous(const connect_options& given, const launch& as,
                                                     participant& me) {
  if (!given.address.empty()) return at_given_address(given.address, me);
  if (!given.meeting_file.empty()) return std::make_shared<shared_file>(given.meeting_file);
  if (given.store) return in_given_store(*given.store, me);
  if (given.allgather) return std::make_shared<by_allgather>(given.allgather, me.size);
  if (as.by == launcher::options) {
    fail(errc::invalid_argument,
         {"the options do not say where to meet: set address, meeting_file, store or allgather"});
  }
  if (const variable file("COPPICE_MEETING_FILE"); file)
    return std::make_shared<shared_file>(file.text());
  return as_launched(as, me);
}

/// Where joiners and the job meet. It is never through a launcher, which knows only its own ranks.
inline std::shared_ptr<rendezvous> select_door(const connect_options& given, const launch& as,
                                               participant& me) {
  if (!given.address.empty()) return at_given_address(given.address, me);
  if (!given.meeting_file.empty()) return std::make_shared<shared_file>(given.meeting_file);
  if (given.store)
    return std::make_shared<by_store>(*given.store, prefix_in_store(me) + "door/", "the store",
                                      false);
  if (as.by == launcher::options || given.allgather)
    fail(errc::invalid_argument, {"joining needs the option address, meeting_file or store"});
  if (const variable file("COPPICE_MEETING_FILE"); file)
    return std::make_shared<shared_file>(file.text());
  return at_master_address(me, "joining needs an address or COPPICE_MEETING_FILE, so ");
}

}  // namespace coppice::detail::bootstrap
