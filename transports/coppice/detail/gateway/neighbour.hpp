#pragma once

#include <coppice/detail/gateway/callbacks.hpp>
#include <coppice/detail/gateway/control_connection.hpp>
#include <coppice/detail/gateway/keys.hpp>
#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/site_map.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// How this gateway and another get in touch.
struct contact {
  /// Of two that can both be dialled, the one whose name comes first dials.
  contact(const site_map& map, int here, int there)
      : address(addresses_of(map.at(there)).outside),
        we_dial(address && (!map.can_be_dialled(here) || map.at(here).name < map.at(there).name)) {}

  std::optional<host_and_port> address;
  bool we_dial;

  friend bool operator==(const contact&, const contact&) = default;
};

/// Another site's gateway, and one team's control connection to it. The two need only share one of
/// the team's keys, and what is dialled has the key that the control connection has proved.
class neighbour {
 public:
  std::function<void(message&)> on_message;
  call_handler on_call;  // on a connection for which it rang
  std::function<void()> on_absence;

  /// `keys` are the team's, and are never empty.
  neighbour(io::context with, const std::vector<key_ptr>& keys, const site_map& map, int here,
            int there, const logger& log)
      : context_(std::move(with)),
        keys_(keys),
        log_(log),
        contact_(map, here, there),
        name_(map.gateway_name(there)) {
    context_.keys = keys.front();
    if (!contact_.address) return;
    const host_and_port& where = *contact_.address;
    destination_ = std::make_unique<io::destination>(where.host, where.port);
    name_ += concat({" (", text_of(where), ")"});
    if (!contact_.we_dial) return;
    dialled_ = std::make_unique<control_connection>(
        context_, *destination_,
        message{.what = verb::hello, .gateway = map.at(here).name, .to = {map.at(there).name}});
    dialled_->on_message = [this](message& heard) { hear(heard); };
    dialled_->on_break = [this] { note_break(); };
  }

  const std::string& name() const { return name_; }
  const contact& way() const { return contact_; }
  const io::context& context() const { return context_; }

  /// Null if it only dials out.
  io::destination* address() { return destination_.get(); }

  io::connection* control() const {
    return accepted_ || !dialled_ ? accepted_.get() : dialled_->get();
  }

  /// Nothing if it only dials out, or if its name is not known.
  std::optional<io::endpoint> endpoint() {
    return destination_ ? destination_->current() : std::nullopt;
  }

  /// Unlike a rank, a gateway can come back with another key.
  void note_removed_key() {
    constexpr const char* cause = "must connect again, since a key was removed";
    context_.keys = keys_.front();
    refusals_ = 0;
    answers_.clear();
    if (accepted_) hang_up(cause);
    if (dialled_) dialled_->cut(cause);
  }

  void admit(connection_ptr fresh, key_ptr key) {
    if (accepted_) note_absence("has dialled again");
    context_.keys = std::move(key);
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
    if (open->state().is_silent() ||
        (now - last_heard_ > longest_silence && !open->is_in_mid_message())) {
      open->reset_on_close();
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
    if (heard.what != verb::ring) return on_message(heard);
    if (const auto where = endpoint()) answers_.dial(*where, heard.number, on_call);
  }

  /// A refusal counts only once every key has been tried.
  void note_break() {
    if (dialled_->is_refused() && !accepted_) {
      context_.keys = keys_[++refusals_ % keys_.size()];
      if (refusals_ % keys_.size() != 0) return dialled_->hurry();
    }
    note_absence(dialled_->obstacle());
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

  io::context context_;
  const std::vector<key_ptr>& keys_;
  std::size_t refusals_ = 0;
  const logger& log_;
  contact contact_;
  std::string name_;
  std::unique_ptr<io::destination> destination_;
  std::unique_ptr<control_connection> dialled_;
  connection_ptr accepted_;
  callbacks answers_{context_};
  std::string obstacle_;
  instant last_heard_{};
  instant next_beat_{};
};

}  // namespace coppice::detail::gateways
