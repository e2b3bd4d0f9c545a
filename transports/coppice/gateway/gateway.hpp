// A site's gateway, for a service to embed. docs/reference/gateways.md says how gateways are used.
#pragma once

#include <coppice/detail/gateway/keys.hpp>
#include <coppice/detail/gateway/monitor.hpp>
#include <coppice/detail/gateway/server.hpp>
#include <coppice/detail/io/security.hpp>
#include <coppice/error.hpp>
#include <coppice/log.hpp>
#include <coppice/network/description.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice {

struct gateway_options {
  std::string key{};         ///< If empty, COPPICE_KEY, COPPICE_KEY_FILE or the user's own.
  bool encrypt_all = false;  ///< Inside the site too. COPPICE_ENCRYPT=all has the same effect.
  std::string listen{};      ///< "host:port" or ":port", in place of the network's.
  log_sink log{};            ///< It must not call the gateway, but for `stop`.
  std::vector<gateway_key> keys{};  ///< In place of `key`: those of several teams, or a rotation's.
  std::string metrics{};            ///< To serve HTTP: "host:port", or a port of loopback.
  std::size_t threads = 1;  ///< That forward at once, with the one that calls `run` or `poll`.
};

/// Carries all that one site's ranks exchange with other sites, for any number of jobs. It works
/// only inside `run` or `poll`, on one thread at a time, and closes its connections when destroyed.
class gateway {
 public:
  /// Listens at once. Throws if there is no key, the site has no gateway, or the port is taken.
  gateway(const network_description& network, std::string site, gateway_options options = {}) try
      : site_(std::move(site)), listen_(std::move(options.listen)) {
    namespace gateways = detail::gateways;
    if (!options.key.empty() && !options.keys.empty())
      detail::fail(errc::invalid_argument, {"a gateway takes `key` or `keys`, and not both"});
    if (options.keys.empty()) options.keys = lone_key_.emplace(options.key).current();
    keys_ = gateways::sort_into_teams(options.keys);
    detail::io::context with(loop_);
    with.encrypt_all =
        detail::io::read_security(options.keys.front().key).encrypt_all || options.encrypt_all;
    gateways::site_map map(network);
    const int here = find_site(network, map);
    bound_ = address_to_bind(map.at(here), listen_);
    detail::owned_descriptor listening = listen_at(bound_);
    if (!options.metrics.empty()) {
      monitor_ =
          std::make_unique<gateways::monitor>(loop_, listen_at(address_of_metrics(options.metrics)),
                                              [this] { return as_metrics(server_->report()); });
    }
    server_ =
        std::make_unique<gateways::server>(with, std::move(map), here, keys_, std::move(listening),
                                           std::move(options.log), options.threads);
    port_ = server_->where().port();
    if (monitor_) {
      server_->log().inform(
          {"serves http://", detail::io::text_of(monitor_->where()), "/metrics and /healthz"});
    }
  } catch (const boost::system::system_error& why) {
    detail::fail(errc::system, {why.what()});
  }

  /// Serves until `stop`.
  void run() {
    while (!stopped_) {
      const std::unique_lock lock = take_turn();
      loop_.wait(detail::instant::max());
    }
  }

  /// Ends `run`, for good. Any thread may call it, and so may a signal handler.
  void stop() noexcept {
    stopped_ = true;
    loop_.wake();
  }

  /// For another event loop: does a little work, never blocks, and returns whether there was any.
  bool poll() {
    const std::unique_lock lock = take_turn();
    return loop_.poll();
  }

  /// Readable when `poll` has work, once that has returned false.
  int descriptor() { return loop_.descriptor(); }

  std::uint16_t port() const { return port_; }

  /// Bytes, peers and ranks, as a JSON object: of all teams, or only of the one that is named. Any
  /// thread may call it.
  std::string status(std::string_view team = {}) {
    const std::unique_lock lock = interrupt();
    server_->measure();
    return as_json(server_->report(team));
  }

  /// The same figures in Prometheus's text format, without jobs and ranks. Any thread may call it.
  std::string metrics() {
    const std::unique_lock lock = interrupt();
    return as_metrics(server_->report());
  }

  /// Takes a new network and new keys, while jobs go on. Given no keys, it keeps those that it was
  /// last given, or reads its key file again. If it throws, nothing has changed. Any thread may
  /// call it.
  void reload(const network_description& network, const std::vector<gateway_key>& keys = {}) {
    namespace gateways = detail::gateways;
    const std::scoped_lock alone(reloading_);
    gateways::site_map map(network);
    const int here = find_site(network, map);
    if (const auto wanted = address_to_bind(map.at(here), listen_); wanted != bound_) {
      detail::reject(network, 0,
                     {"to listen on ", gateways::text_of(wanted), " in place of ",
                      gateways::text_of(bound_), ", the gateway must be restarted"});
    }
    gateways::keys_by_team teams = keys_;
    if (!keys.empty()) {
      teams = gateways::sort_into_teams(keys);
      lone_key_.reset();
    } else if (lone_key_) {
      teams = gateways::sort_into_teams(lone_key_->read_again());
    }
    keys_ = std::move(teams);
    const std::unique_lock lock = interrupt();
    server_->reload(std::move(map), here, keys_);
    loop_.wake();  // for a loop that waits on `descriptor`
  }

 private:
  /// By way of the queue, so that `status` gets its turn however much there is to do.
  std::unique_lock<std::mutex> take_turn() {
    const std::scoped_lock next(queue_);
    return std::unique_lock(busy_);
  }

  /// Likewise, for a thread that does not run the loop.
  std::unique_lock<std::mutex> interrupt() {
    const std::scoped_lock next(queue_);
    loop_.wake();
    return std::unique_lock(busy_);
  }

  /// Throws unless the network can be served from here.
  int find_site(const network_description& network, detail::gateways::site_map& map) const {
    const int here = map.places().find(site_);
    if (!map.has_gateway(here)) {
      const char* const lack = here < 0 ? "there is no place " : "there is no gateway at ";
      detail::reject(network, 0, {lack, detail::in_quotes(site_), sites_with_gateways(map)});
    }
    for (const int site : map.sites()) {
      if (map.has_gateway(site)) detail::addresses_of(map.at(site));
    }
    return here;
  }

  static std::string sites_with_gateways(const detail::gateways::site_map& map) {
    std::string names;
    for (const int site : map.sites()) {
      if (map.has_gateway(site))
        detail::gateways::add_item(names, {detail::in_quotes(map.at(site).name)});
    }
    return names.empty() ? "; no site has a gateway" : "; these sites have gateways: " + names;
  }

  /// A gateway that is known only by a loopback address is not opened to the world.
  static detail::host_and_port address_to_bind(const place& site, const std::string& wish) {
    if (!wish.empty()) {
      if (const auto parts = detail::split_address(wish)) return *parts;
      detail::fail(errc::invalid_argument,
                   {"the address ", detail::in_quotes(wish), " ", detail::address_form});
    }
    const detail::gateway_addresses known = detail::addresses_of(site);
    detail::io::error_code is_name;
    const bool local = boost::asio::ip::make_address(known.inside.host, is_name).is_loopback() &&
                       (!known.outside || known.outside->host == known.inside.host);
    return local && site.gateway_listen.empty() ? known.inside : known.listen;
  }

  static detail::host_and_port address_of_metrics(const std::string& wish) {
    const std::size_t before_port = wish.find_last_not_of("0123456789");
    const bool is_port = before_port == std::string::npos;
    auto parts = detail::split_address(is_port ? ":" + wish : wish);
    if (!parts || (!is_port && wish[before_port] != ':')) {
      detail::fail(errc::invalid_argument, {"the address of the metrics, ", detail::in_quotes(wish),
                                            R"(, must be like "9400" or "10.0.0.1:9400")"});
    }
    if (parts->host.empty()) parts->host = "127.0.0.1";
    return *parts;
  }

  static detail::owned_descriptor listen_at(const detail::host_and_port& where) {
    detail::io::error_code result;
    const std::vector<detail::io::address> found = where.host.empty()
                                                       ? std::vector<detail::io::address>(1)
                                                       : detail::io::resolve(where.host, result);
    detail::owned_descriptor made;
    if (!found.empty()) made = detail::io::listen_at(found.front(), where.port, result);
    if (made) return made;
    detail::fail(errc::system,
                 {"cannot listen on ", detail::gateways::text_of(where), ": ",
                  found.empty() ? "the name does not resolve" : detail::io::text_of(result)});
  }

  std::string site_;
  std::string listen_;
  detail::host_and_port bound_;
  std::mutex reloading_;  // guards the next two, so that reading a file holds up no traffic
  std::optional<detail::gateways::lone_key> lone_key_;
  detail::gateways::keys_by_team keys_;
  detail::io::event_loop loop_;
  std::unique_ptr<detail::gateways::monitor> monitor_;
  std::unique_ptr<detail::gateways::server> server_;
  std::uint16_t port_ = 0;
  std::mutex queue_;
  std::mutex busy_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace coppice
