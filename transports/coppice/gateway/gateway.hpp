// A site's gateway, for a service to embed. docs/reference/gateways.md says how gateways are used.
#pragma once

#include <coppice/detail/gateway/server.hpp>
#include <coppice/detail/io/security.hpp>
#include <coppice/error.hpp>
#include <coppice/log.hpp>
#include <coppice/network/description.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace coppice {

struct gateway_options {
  std::string key{};         ///< If empty, COPPICE_KEY, COPPICE_KEY_FILE or the user's own.
  bool encrypt_all = false;  ///< Inside the site too. COPPICE_ENCRYPT=all has the same effect.
  std::string listen{};      ///< "host:port" or ":port", in place of the network's.
  log_sink log{};            ///< It must not call the gateway, but for `stop`.
};

/// Carries all that one site's ranks exchange with other sites, for any number of jobs. It works
/// only inside `run` or `poll`, on one thread at a time, and closes its connections when destroyed.
class gateway {
 public:
  /// Listens at once. Throws if there is no key, the site has no gateway, or the port is taken.
  gateway(const network_description& network, const std::string& site,
          gateway_options options = {}) try {
    detail::io::context with(loop_, security_of(options));
    detail::gateways::site_map map(network);
    const int here = map.places().find(site);
    if (!map.has_gateway(here)) {
      const char* const lack = here < 0 ? "there is no place " : "there is no gateway at ";
      detail::reject(network, 0, {lack, detail::in_quotes(site), sites_with_gateways(map)});
    }
    const detail::host_and_port listen = address_to_bind(map.at(here), options.listen);
    server_ = std::make_unique<detail::gateways::server>(std::move(with), std::move(map), here,
                                                         listen_at(listen), std::move(options.log));
    port_ = server_->where().port();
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

  /// Bytes, peers and ranks, as a JSON object. Any thread may call it.
  std::string status() {
    const std::scoped_lock next(queue_);
    loop_.wake();
    const std::scoped_lock lock(busy_);
    return server_->status();
  }

 private:
  /// By way of the queue, so that `status` gets its turn however much there is to do.
  std::unique_lock<std::mutex> take_turn() {
    const std::scoped_lock next(queue_);
    return std::unique_lock(busy_);
  }

  static detail::io::security security_of(const gateway_options& options) {
    detail::io::security found = detail::io::read_gateway_security(options.key);
    found.encrypt_all |= options.encrypt_all;
    return found;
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

  detail::io::event_loop loop_;
  std::unique_ptr<detail::gateways::server> server_;
  std::uint16_t port_ = 0;
  std::mutex queue_;
  std::mutex busy_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace coppice
