#pragma once

#include <coppice/detail/io/quiet_thread.hpp>
#include <coppice/detail/io/sockets.hpp>

#include <boost/asio/io_context.hpp>

#include <algorithm>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::io {

/// It blocks. IPv4 comes first, so that all ranks mean the same by `localhost`.
inline std::vector<address> resolve(const std::string& host, error_code& result) {
  asio::io_context unused;
  std::vector<address> all;
  for (const auto& entry : asio::ip::tcp::resolver(unused).resolve(host, "0", result))
    all.push_back(entry.endpoint().address());
  std::rotate(all.begin(), std::find_if(all.begin(), all.end(), std::mem_fn(&address::is_v4)),
              all.end());
  return all;
}

/// A host's addresses, of which the one that works is kept. A name is looked up on a thread, so
/// that a slow name server holds up nothing, and again when none works, since a host may move.
class destination {
 public:
  destination(std::string host, std::uint16_t port) : host_(std::move(host)), port_(port) {
    error_code is_name;
    const address ip = asio::ip::make_address(host_, is_name);
    if (!is_name) addresses_ = {ip};
    if (!is_name) next_lookup_ = instant::max();
  }

  std::optional<endpoint> current() {
    look_up();
    if (addresses_.empty()) return {};
    return endpoint(addresses_[failures_ % addresses_.size()], port_);
  }

  bool is_unknown_name() const { return addresses_.empty() && next_lookup_ != instant{}; }

  void note_failure(const endpoint& tried) { failures_ += current() == tried ? 1 : 0; }
  void note_success() { failures_ %= std::max<std::size_t>(addresses_.size(), 1); }

 private:
  void look_up() {
    if (!lookup_.valid()) {
      if (failures_ < addresses_.size() || clock::now() < next_lookup_) return;
      std::packaged_task<std::vector<address>()> task([host = host_] {
        error_code ignored;
        return resolve(host, ignored);
      });
      lookup_ = task.get_future();
      quiet_thread(std::move(task)).detach();
    } else if (lookup_.wait_for(seconds(0)) == std::future_status::ready) {
      if (std::vector<address> found = lookup_.get(); !found.empty()) addresses_ = std::move(found);
      failures_ = 0;
      next_lookup_ = clock::now() + seconds(addresses_.empty() ? 1 : 5);
    }
  }

  std::string host_;
  std::uint16_t port_;
  std::vector<address> addresses_;
  std::size_t failures_ = 0;
  instant next_lookup_{};
  std::future<std::vector<address>> lookup_;
};

}  // namespace coppice::detail::io
