#pragma once

#include <coppice/detail/gateway/journal.hpp>
#include <coppice/detail/gateway/site_map.hpp>
#include <coppice/detail/gateway/tether.hpp>

#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// Another site's gateway, and the control connection to it.
class neighbour {
 public:
  std::function<void(message&)> on_message;
  std::function<void()> on_absence;

  /// Of two that can both be dialled, the one whose name comes first dials.
  neighbour(tcp::reactor& loop, const site_map& map, int here, int there, const journal& log)
      : log_(log), name_(map.gateway_name(there)) {
    if (!map.can_be_dialled(there)) return;
    destination_ = std::make_unique<destination>(
        addresses_of(map.at(there)).outside.value_or(host_and_port{}));
    name_ += concat({" (", text_of(destination_->where()), ")"});
    if (map.can_be_dialled(here) && map.at(here).name > map.at(there).name) return;
    dialled_ = std::make_unique<tether>(
        loop, *destination_,
        message{.what = verb::hello, .gateway = map.at(here).name, .to = {map.at(there).name}});
    dialled_->on_message = [this](message& heard) { hear(heard); };
    dialled_->on_break = [this] { note_absence(dialled_->obstacle()); };
  }

  const std::string& name() const { return name_; }

  /// Null if it only dials out.
  destination* address() { return destination_.get(); }

  line* control() const {
    if (accepted_) return &*accepted_;
    return dialled_ ? dialled_->get() : nullptr;
  }

  void admit(owned<line> fresh) {
    if (accepted_) note_absence("has dialled again");
    accepted_ = std::move(fresh);
    accepted_->keep_for_messages();
    accepted_->on_message = [this](message& heard) { hear(heard); };
    accepted_->on_end = [this](const error_code& why) { hang_up(account_of(why)); };
    accepted_->send({.what = verb::welcome});
    note_presence();
  }

  void sweep() {
    constexpr seconds longest_silence{10};
    look_up_name();
    if (dialled_) dialled_->check();
    line* const open = control();
    if (!open) return;
    const instant now = clock::now();
    if (open->is_cut_off() || (now - last_heard_ > longest_silence && !open->is_in_mid_message())) {
      return accepted_ ? hang_up("does not answer") : dialled_->cut();
    }
    if (now < next_beat_) return;
    next_beat_ = now + seconds(1);
    open->send({.what = verb::beat});
  }

 private:
  /// On a thread, since a slow name server must not hold up the traffic.
  void look_up_name() {
    if (lookup_.valid()) {
      if (lookup_.wait_for(seconds(0)) != std::future_status::ready) return;
      destination_->learn(lookup_.get());
    } else if (destination_ && destination_->needs_lookup()) {
      lookup_ = std::async(std::launch::async, look_up, destination_->where(), 0);
    }
  }

  void hear(message& heard) {
    last_heard_ = clock::now();
    if (heard.what == verb::welcome) return note_presence();
    on_message(heard);
  }

  void hang_up(const std::string& cause) {
    accepted_ = {};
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

  const journal& log_;
  std::string name_;
  std::unique_ptr<destination> destination_;
  std::future<std::vector<tcp::endpoint>> lookup_;
  std::unique_ptr<tether> dialled_;
  owned<line> accepted_;
  std::string obstacle_;
  instant last_heard_{};
  instant next_beat_{};
};

}  // namespace coppice::detail::gateways
