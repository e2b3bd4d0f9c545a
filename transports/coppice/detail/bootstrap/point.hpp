// How the ranks of a job find the one that holds their meeting.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/bootstrap/attendance.hpp>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::meeting {

inline std::uint64_t hash_of(std::string_view text, std::uint64_t hash = 0) {
  for (const char c : text) hash = mix(hash, static_cast<unsigned char>(c));
  return hash;
}

/// Where a meeting may be.
struct venue {
  std::uint64_t token = 0;  // by which its host and guests know each other from another job's
  std::vector<endpoint> addresses{};  // the likeliest first
  bool loopback_only = false;
  std::string name{};  // for messages
};

class point {
 public:
  virtual ~point() = default;

  /// For the host: listens, and makes that known. It fills in the token and `loopback_only`.
  virtual tcp::acceptor open(tcp::reactor& loop, const attendee& me, venue& opened) = 0;

  /// For a guest, again and again. If it has no address yet, `obstacle` says why.
  virtual venue find(const attendee& me, std::string& obstacle) = 0;

  /// Whether what answers at the addresses is meant for this job, and not perhaps another's.
  virtual bool is_certain() const { return false; }

  /// For the host, now and then: whether another has taken its place.
  virtual bool is_taken_over() { return false; }

  /// For the host of a job that starts short of ranks, and for those ranks.
  virtual void mark_started() {}
  virtual bool has_started() { return false; }
};

/// A host that all ranks know, and the first free one of a few ports.
class known_address final : public point {
 public:
  /// `origin` names the setting in messages. `job` is what the launcher calls the job.
  known_address(std::string origin, std::string host, std::vector<int> ports, std::string job = {})
      : origin_(std::move(origin)),
        host_(std::move(host)),
        ports_(std::move(ports)),
        job_(std::move(job)) {}

  tcp::acceptor open(tcp::reactor& loop, const attendee& me, venue& opened) override {
    std::string obstacle;
    opened = find(me, obstacle);
    if (opened.addresses.empty()) fail(errc::invalid_environment, {obstacle});
    const address ip = opened.loopback_only ? opened.addresses.front().address() : address();
    tcp::acceptor listener(loop.get_executor());
    tcp::error_code result;
    for (const int port : ports_) {
      result = listen_at(listener, ip, port);
      if (!result) return listener;
    }
    fail(errc::system, {"cannot listen on ", opened.name, ": ", tcp::text_of(result)});
  }

  venue find(const attendee& me, std::string& obstacle) override {
    venue found{hash_of(me.job_name, hash_of(job_))};
    found.name = concat({"host ", host_, ", port ", ports_.front()});
    if (ports_.size() > 1) found.name += concat({" or ", ports_.size() - 1, " others"});
    std::string failure;
    const std::vector<address> all = resolve(host_, failure);
    if (all.empty()) {
      obstacle = concat({origin_, " ", in_quotes(host_), " does not resolve: ", failure});
      return found;
    }
    // A host's own name may stand for 127.0.1.1 there, and for its real address everywhere else.
    tcp::error_code is_name;
    asio::ip::make_address(host_, is_name);
    const std::string name = lower_case(host_);
    found.loopback_only =
        all.front().is_loopback() && (!is_name || name.find("localhost") != std::string::npos);
    for (const int port : ports_) {
      for (const address& ip : all) {
        found.addresses.push_back({ip, static_cast<std::uint16_t>(port)});
      }
    }
    return found;
  }

  bool is_certain() const override { return ports_.size() == 1; }

 private:
  std::string origin_;
  std::string host_;
  std::vector<int> ports_;
  std::string job_;
};

}  // namespace coppice::detail::meeting
