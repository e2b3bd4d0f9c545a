#pragma once

#include <coppice/detail/gateway/control_connection.hpp>
#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/site_map.hpp>

#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace coppice::detail::gateways {

/// Another site's gateway, and the control connection to it.
class neighbour {
 public:
  std::function<void(message&)> on_message;
  std::function<void()> on_absence;

  /// Of two that can both be dialled, the one whose name comes first dials.
  neighbour(const io::context& with, const site_map& map, int here, int there, const logger& log)
      : log_(log), name_(map.gateway_name(there)) {
    if (!map.can_be_dialled(there)) return;
    const host_and_port where = addresses_of(map.at(there)).outside.value_or(host_and_port{});
    destination_ = std::make_unique<io::destination>(where.host, where.port);
    name_ += concat({" (", text_of(where), ")"});
    if (map.can_be_dialled(here) && map.at(here).name > map.at(there).name) return;
    dialled_ = std::make_unique<control_connection>(
        with, *destination_,
        message{.what = verb::hello, .gateway = map.at(here).name, .to = {map.at(there).name}});
    dialled_->on_message = [this](message& heard) { hear(heard); };
    dialled_->on_break = [this] { note_absence(dialled_->obstacle()); };
  }

  const std::string& name() const { return name_; }

  /// Null if it only dials out.
  io::destination* address() { return destination_.get(); }

  io::connection* control() const {
    return accepted_ || !dialled_ ? accepted_.get() : dialled_->get();
  }

  void admit(connection_ptr fresh) {
    if (accepted_) note_absence("has dialled again");
    accepted_ = std::move(fresh);
    keep_for_messages(*accepted_, [this](message& heard) { hear(heard); });
    accepted_->on_end = [this](const error_code& why) { hang_up(io::account_of(why)); };
    say(*accepted_, {.what = verb::welcome});
    note_presence();
  }

  void sweep() {
    constexpr seconds longest_silence{10};
    if (destination_) destination_->current();  // so that a name is known before it is needed
    io::connection* const open = control();
    if (!open) return;
    const instant now = clock::now();
    if (open->state().is_cut_off() ||
        (now - last_heard_ > longest_silence && !open->is_in_mid_message())) {
      return accepted_ ? hang_up("does not answer") : dialled_->cut();
    }
    if (now < next_beat_) return;
    next_beat_ = now + seconds(1);
    say(*open, {.what = verb::beat});
  }

 private:
  void hear(message& heard) {
    last_heard_ = clock::now();
    if (heard.what == verb::welcome) return note_presence();
    on_message(heard);
  }

  void hang_up(const std::string& cause) {
    accepted_.reset();
    note_absence(cause);
  }

  void note_presence() {
    last_heard_ = clock::now();
    obstacle_.clear();
    log_.inform({"connected to ", name_});
  }

  void note_absence(const std::string& cause) {
    if (std::exchange(obstacle_, cause) != cause) log_.warn({name_, " ", cause});
    on_absence();
  }

  const logger& log_;
  std::string name_;
  std::unique_ptr<io::destination> destination_;
  std::unique_ptr<control_connection> dialled_;
  connection_ptr accepted_;
  std::string obstacle_;
  instant last_heard_{};
  instant next_beat_{};
};

}  // namespace coppice::detail::gateways
