#pragma once

#include <coppice/detail/gateway/message.hpp>
#include <coppice/detail/io/dialler.hpp>
#include <coppice/detail/io/resolver.hpp>
#include <coppice/detail/model/gateways.hpp>

#include <functional>
#include <string>
#include <utility>

namespace coppice::detail::gateways {

inline std::string text_of(const host_and_port& where) {
  const bool bracketed = where.host.find(':') != std::string::npos;
  return concat({bracketed ? "[" : "", where.host, bracketed ? "]:" : ":", where.port});
}

/// A connection to a gateway that is dialled again whenever it breaks.
class control_connection {
 public:
  std::function<void(message&)> on_message;  // the welcome too
  std::function<void()> on_break;            // or on a failed attempt

  control_connection(const io::context& with, io::destination& to, message greeting)
      : to_(to), dialler_(*with.loop) {
    dialler_.patience = patience;
    dialler_.connect = [this, &with]() -> connection_ptr {
      if (const auto where = to_.current())
        return std::make_unique<io::connection>(with, dialled_ = *where);
      if (to_.is_unknown_name()) note_break("has a name that does not resolve", false);
      return nullptr;
    };
    dialler_.on_open = [said = std::move(greeting)](io::connection& fresh) { say(fresh, said); };
    dialler_.on_answer = [this](connection_ptr fresh, const io::message& outer) {
      message heard = unwrap(outer);
      if (heard.what == verb::welcome) return adopt(std::move(fresh), heard);
      redial(heard.body, verdict_of(heard) != verdict::try_again);
    };
    dialler_.on_failure = [this](const error_code& why) {
      redial(io::account_of(why), io::is_refusal(why));
    };
    dialler_.retry();
  }

  /// Null unless it has been welcomed.
  io::connection* get() const { return open_.get(); }

  /// Why it is down. It continues a sentence about the gateway.
  const std::string& obstacle() const { return obstacle_; }

  /// Whether the gateway will have none of it, unless somebody changes something.
  bool is_refused() const { return refused_; }

  /// To be called now and then.
  void check() {
    if (open_ && open_->state().is_silent()) cut();
  }

  void cut(const char* cause = silent) { redial(cause, false); }

  /// After a refusal, if the next attempt will be another.
  void hurry() { dialler_.retry(); }

 private:
  static constexpr const char* silent = "does not answer";

  void adopt(connection_ptr fresh, message& welcome) {
    open_ = std::move(fresh);
    probe_often(*open_);
    keep_for_messages(*open_, [this](message& heard) { call_if_set(on_message, heard); });
    open_->on_end = [this](const error_code& why) { redial(io::account_of(why), false); };
    to_.note_success();
    dialler_.forget_failures();
    obstacle_ = silent;
    refused_ = false;
    call_if_set(on_message, welcome);
  }

  void redial(std::string cause, bool refused) {
    open_ ? open_->reset_on_close() : to_.note_failure(dialled_);
    open_.reset();
    dialler_.retry(seconds(refused ? 1 : 0));
    note_break(std::move(cause), refused);
  }

  void note_break(std::string cause, bool refused) {
    obstacle_ = std::move(cause);
    refused_ = refused;
    call_if_set(on_break);
  }

  io::destination& to_;
  io::endpoint dialled_;
  io::dialler dialler_;
  connection_ptr open_;
  bool refused_ = false;
  std::string obstacle_ = silent;
};

}  // namespace coppice::detail::gateways
