// Opens this rank's transports, and tells the other ranks of them.
#pragma once

#include <coppice/detail/bootstrap/environment.hpp>
#include <coppice/detail/bootstrap/roster.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/fabric/devices.hpp>
#include <coppice/detail/fabric/ofi.hpp>
#include <coppice/detail/fabric/ucx.hpp>
#include <coppice/detail/mux/fabric_trials.hpp>
#include <coppice/detail/mux/routes.hpp>
#include <coppice/detail/mux/transport_table.hpp>
#include <coppice/error.hpp>

#include <unistd.h>

#include <algorithm>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

inline std::string encoded(const capabilities& made) {
  io::encoder out;
  out.number(static_cast<std::uint64_t>(made.wish));
  out.number(static_cast<std::uint64_t>(made.fabric));
  out.number(made.has_rdma ? 1 : 0);
  out.number(made.user);
  out.text(made.shm_address);
  out.text(made.fabric_address);
  out.text(made.obstacle);
  out.text(made.gateway_address);
  out.number(made.several_nics ? 1 : 0);
  return out.bytes;
}

inline std::vector<capabilities> offers_of(const bootstrap::roster& job) {
  std::vector<capabilities> all;
  for (const bootstrap::member& one : job.members) {
    io::decoder in(one.offer);
    const auto kind = [&] {
      return static_cast<transport_kind>(
          std::min(in.number(), static_cast<std::uint64_t>(transport_kind::user)));
    };
    all.push_back({kind(), kind(), in.number() != 0, in.number(), in.text(), in.text(), in.text(),
                   in.text(), in.number() != 0});
  }
  return all;
}

/// All that can be offered before the job's network is known.
inline capabilities open_locally(const environment& here, transport_table::parts& opened) {
  capabilities made{
      .wish = here.transport, .user = ::geteuid(), .several_nics = rdma_devices().size() > 1};
  try {
    if (made.wish == transport_kind::automatic || made.wish == transport_kind::shm) {
      opened.shm = std::make_unique<shm::shm_transport>();
      made.shm_address = opened.shm->address();
    }
    // Shared memory crosses no wire.
    if (here.security.encrypt_all && made.wish != transport_kind::shm &&
        made.wish != transport_kind::tcp)
      fail(errc::unsupported, {"COPPICE_ENCRYPT is all, and only TCP can encrypt"});
    if (made.wish == transport_kind::automatic) {
      check_rdma_is_possible({.rdma_only = true});
      made.has_rdma = true;
    }
  } catch (const error& why) {
    made.obstacle = why.what();
  }
  return made;
}

/// Two ranks may look alike and yet be kept apart, as root in two users' containers is, or by a
/// security module. Each finds that out by dialling the other, and both then use TCP. One that
/// answers speaks for its whole sandbox, but one that does not may merely have ended.
inline void drop_unreachable_shm(int rank, const router& routes,
                                 std::vector<capabilities>& offers) {
  if (offers[rank].wish != transport_kind::automatic) return;
  std::set<std::uint64_t> reached;
  for (int peer = 0; peer < std::ssize(offers); ++peer) {
    if (peer == rank || routes.between(rank, peer).kind != transport_kind::shm) continue;
    std::string& address = offers[peer].shm_address;
    const std::uint64_t sandbox = shm::socket_address::from(address).sandbox;
    if (reached.contains(sandbox) || shm::shm_transport::can_reach(address)) {
      reached.insert(sandbox);
    } else {
      address.clear();
    }
  }
}

inline std::unique_ptr<coppice::transport> open_choice(fabric_wishes wishes,
                                                       const fabric_choice& choice) {
  wishes.tested = choice.tested;
  wishes.nearest = choice.nearest;
  return choice.kind == transport_kind::ofi ? ofi::open_transport(wishes)
                                            : ucx::open_transport(wishes);
}

/// Opens afresh what the trials have chosen.
inline void open_fabric(const fabric_wishes& wishes, const fabric_trials::verdict& tried,
                        capabilities& made, transport_table::parts& opened) {
  if (!tried.choice) {
    if (made.obstacle.empty()) made.obstacle = tried.failures;
    return;
  }
  try {
    opened.fabric = open_choice(wishes, *tried.choice);
    made.fabric_address = opened.fabric->address();
    made.fabric = tried.choice->kind;
    made.obstacle.clear();
  } catch (const error& why) {
    made.obstacle = why.what();
  }
}

/// Whatever goes wrong with it becomes an obstacle, of which all ranks then hear.
inline void open_users_transport(const connect_options& given, capabilities& made,
                                 transport_table::parts& opened) {
  constexpr std::size_t longest_address = 4096;
  try {
    opened.fabric = given.make_transport();
    if (!opened.fabric) fail(errc::invalid_argument, {"make_transport returned nothing"});
    std::string address = opened.fabric->address();
    if (address.size() > longest_address)
      fail(errc::invalid_argument, {"its address is longer than 4 KiB"});
    made.fabric_address = std::move(address);
    made.fabric = transport_kind::user;
  } catch (const std::exception& why) {
    made.obstacle = concat({"it did not open: ", why.what()});
  }
}

/// Every rank's bytes, one after another. They pass through rank 0, as the roster did.
inline std::string share_with_all(backend& job, int rank, std::string mine) {
  const auto pass = [&](int peer, std::string& text, bool sends) {
    std::uint64_t size = text.size();
    const auto move = [&](void* data, std::size_t count) {
      invocation call{.kind = collective::send_receive, .root = peer, .sends = sends};
      if (sends) call.input = {static_cast<std::byte*>(data), count};
      if (!sends) call.output = {static_cast<std::byte*>(data), count};
      job.run({&call, 1}, {.key = own_key});
    };
    move(&size, sizeof size);
    text.resize(size);
    move(text.data(), size);
  };
  if (rank > 0) {
    pass(0, mine, true);
    pass(0, mine, false);
    return mine;
  }
  const int size = job.job_network().size();
  std::string theirs;
  for (int peer = 1; peer < size; ++peer) {
    pass(peer, theirs, false);
    mine += theirs;
  }
  for (int peer = 1; peer < size; ++peer) pass(peer, mine, true);
  return mine;
}

}  // namespace coppice::detail
