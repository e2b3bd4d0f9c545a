// Opens a job's door when this rank is the one to hold it, and keeps it from one job to the next.
#pragma once

#include <coppice/detail/bootstrap/door.hpp>
#include <coppice/detail/bootstrap/late_joins.hpp>
#include <coppice/detail/bootstrap/rank_setup.hpp>
#include <coppice/detail/bootstrap/relayed_door.hpp>
#include <coppice/detail/bootstrap/select.hpp>

#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

/// Several groups may grow at once, so any thread may use it.
class doorkeeper {
 public:
  struct finding {
    bool has_callers = false;
    std::string obstacle{};  // why the door does not open, if that is news
  };

  /// It reads the environment now, and opens nothing. `port` is the one that start-up still holds.
  doorkeeper(rank_setup setup, const std::shared_ptr<held_port>& port)
      : setup_(std::move(setup)), port_(port) {
    try {
      if (!setup_.with_gateways)
        way_ = select_door(setup_.given, setup_.here.launch, setup_.here.me);
    } catch (const error& why) {
      no_way_ = why.what();
    }
  }

  /// A door that fails is no failure of the job's, and is tried again at a later look.
  finding look() {
    const std::scoped_lock lock(turn_);
    try {
      if (!door_ || door_->has_met_stranger()) open();
      if (!door_) return {};
      door_->look();
      return {!door_->waiting().empty()};
    } catch (const std::exception& why) {
      door_.reset();
      next_try_ = clock::now() + pause;
      return {false, std::exchange(obstacle_, why.what()) == why.what() ? "" : why.what()};
    }
  }

  /// Another rank holds the door now, and may need the port.
  void stand_down() {
    const std::scoped_lock lock(turn_);
    door_.reset();
    free_port();
  }

  std::vector<join_request> waiting() {
    const std::scoped_lock lock(turn_);
    return door_ ? door_->waiting() : std::vector<join_request>();
  }

  void answer(std::span<const std::uint64_t> nonces, const join_reply& reply) {
    const std::scoped_lock lock(turn_);
    if (door_) door_->answer(nonces, reply);
  }

  address near() {
    const std::scoped_lock lock(turn_);
    return door_ ? door_->near() : address();
  }

 private:
  static constexpr std::chrono::milliseconds pause{250};

  void free_port() {
    if (const std::shared_ptr<held_port> port = std::exchange(port_, {}).lock()) port->close();
  }

  void open() {
    if (clock::now() < next_try_) return;
    if (setup_.with_gateways) return open_at_gateways(*setup_.with_gateways);
    if (!way_) throw error(errc::invalid_environment, no_way_);
    free_port();
    door_ = std::make_unique<direct_door>(setup_.here.me, setup_.key, way_);
  }

  void open_at_gateways(network_description& described) {
    next_try_ = clock::now() + pause;
    if (door_) {
      std::optional<imported_network> file = setup_.reread_network();
      if (!file || file->text == reread_ || !gateways::are_used(file->description)) return;
      reread_ = std::move(file->text);
      described = std::move(file->description);
    }
    door_ = std::make_unique<relayed_door>(setup_, described);
  }

  std::mutex turn_;
  rank_setup setup_;
  std::weak_ptr<held_port> port_;
  std::shared_ptr<rendezvous> way_;
  std::string no_way_;
  std::unique_ptr<door> door_;
  instant next_try_{};
  std::string obstacle_;
  std::string reread_;  // the network file's text
};

}  // namespace coppice::detail::bootstrap
