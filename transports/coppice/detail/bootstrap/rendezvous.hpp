// How the ranks of a job find its root: the rank that they all join, which is normally rank 0.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/bootstrap/join.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

/// Where a root may be listening.
struct target {
  std::uint64_t token = 0;            // tells this job's ranks from another's
  std::vector<endpoint> addresses{};  // the likeliest first
  bool loopback_only = false;
  std::string name{};  // for messages
  std::string key{};   // the one that the root has made, if it could pass it on privately
};

class rendezvous {
 public:
  virtual ~rendezvous() = default;

  /// For the root: listens, makes that known, and fills in `opened`.
  virtual owned_descriptor open(const participant& me, target& opened) = 0;

  /// For a client, again and again. If it has no address yet, `obstacle` says why.
  virtual target find(const participant& me, std::string& obstacle) = 0;

  /// Whether what answers at the addresses is meant for this job, and not perhaps another's.
  virtual bool is_certain() const { return false; }

  /// Names what a second claimant of a rank would use too. Empty if none can, as with a collective.
  virtual std::string shared_resource() const { return {}; }

  /// For the root, before and after `open`: where another process may be claiming its rank.
  virtual target rival(const participant& /*me*/) { return {}; }

  /// For the root of a job that starts short of ranks, and for those ranks.
  virtual void mark_started() {}
  virtual bool has_started() { return false; }
};

/// One of a few hosts that all ranks know, and the first free one of a few ports.
class fixed_address final : public rendezvous {
 public:
  /// `origin` names the setting in messages. `job` is what the launcher calls the job.
  fixed_address(std::string origin, std::vector<std::string> hosts, std::vector<int> ports,
                std::string job = {})
      : origin_(std::move(origin)),
        hosts_(std::move(hosts)),
        ports_(std::move(ports)),
        job_(std::move(job)) {}

  owned_descriptor open(const participant& me, target& opened) override {
    std::string obstacle;
    opened = find(me, obstacle);
    // The name may have gone with the first root's host.
    if (opened.addresses.empty() && !me.reopens) fail(errc::invalid_environment, {obstacle});
    const address ip = opened.loopback_only ? opened.addresses.front().address() : address();
    io::error_code result;
    for (const int port : ports_) {
      owned_descriptor listener = io::listen_at(ip, port, result);
      if (result) continue;
      own_port_ = port;
      return listener;
    }
    fail(errc::system, {"cannot listen on ", opened.name, ": ", io::text_of(result)});
  }

  target find(const participant& me, std::string& obstacle) override {
    const std::string& first = hosts_.front();
    const auto others = [](std::size_t count) {
      return count > 1 ? concat({" or ", count - 1, " others"}) : "";
    };
    target found{hash_of(me.job_name, hash_of(job_))};
    found.name = concat(
        {"host ", first, others(hosts_.size()), ", port ", ports_.front(), others(ports_.size())});
    io::error_code failure;
    std::vector<address> all;
    for (const std::string& host : hosts_) {
      for (const address& ip : io::resolve(host, failure)) all.push_back(ip);
    }
    if (all.empty()) {
      obstacle = concat({origin_, " ", in_quotes(first), " does not resolve: ", failure.message()});
      return found;
    }
    // A host's own name may stand for 127.0.1.1 there, and for its real address everywhere else.
    io::error_code is_name;
    asio::ip::make_address(first, is_name);
    found.loopback_only = all.front().is_loopback() &&
                          (!is_name || lower_case(first).find("localhost") != std::string::npos);
    for (const int port : ports_) {
      for (const address& ip : all) found.addresses.emplace_back(ip, port);
    }
    return found;
  }

  bool is_certain() const override { return ports_.size() == 1; }
  std::string shared_resource() const override { return concat({"port ", ports_.front()}); }

  target rival(const participant& me) override {
    std::string obstacle;
    target found = find(me, obstacle);
    const std::vector<own_address> own = own_addresses();
    const auto is_here = [&](const endpoint& where) {
      return where.address().is_loopback() ||
             std::ranges::count(own, where.address(), &own_address::ip) > 0;
    };
    // A rival on this host holds an earlier port, or else it finds this rank.
    const auto mine = std::ranges::find(ports_, own_port_);
    const bool is_named_host = std::ranges::any_of(found.addresses, is_here);
    std::erase_if(found.addresses, [&](const endpoint& where) {
      return is_named_host && (!is_here(where) || std::ranges::find(ports_, where.port()) >= mine);
    });
    return found;
  }

 private:
  std::string origin_;
  std::vector<std::string> hosts_;
  std::vector<int> ports_;
  std::string job_;
  int own_port_ = 0;
};

}  // namespace coppice::detail::bootstrap
