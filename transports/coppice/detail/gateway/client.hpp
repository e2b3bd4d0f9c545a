#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/gateway/callbacks.hpp>
#include <coppice/detail/gateway/control_connection.hpp>
#include <coppice/detail/gateway/site_map.hpp>
#include <coppice/detail/model/placement.hpp>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

struct identity {
  std::string job{};
  int rank = 0;
  location where{};
  duration timeout{0};
};

/// A rank's attachment to its site's gateway; or if there is none, to all that can be dialled. It
/// needs a key.
class client {
 public:
  std::function<void(message&)> on_post;  // but for notices and stalls
  std::function<void()> on_silence;       // again and again, while some gateway is silent

  /// What this rank wrote to a chain is held up beyond the first gateway, where TCP cannot see it.
  std::function<void(const member_address& to, std::uint64_t chain)> on_stall;

  /// Returns once attached.
  client(io::context with, const network_description& description, const identity& who)
      : context_(std::move(with)),
        map_(description),
        who_(who),
        me_{map_.at(membership(description, map_.places()).place_of(who.rank, who.where)).name,
            random_id()},
        site_(map_.site_of(me_.place)),
        ticker_(*context_.loop, [this] { tick(); }) {
    if (who.job.size() > longest_name || me_.place.size() > longest_name) {
      fail(errc::invalid_environment,
           {"the names of a job and of a place may have at most ", longest_name, " bytes"});
    }
    for (const int site : map_.sites()) {
      if (map_.has_gateway(site_) ? site == site_ : map_.can_be_dialled(site)) attach_to(site);
    }
    if (attachments_.empty()) {
      reject(description, 0,
             {in_quotes(map_.at(site_).name), " has no gateway, and no other can be dialled"});
    }
    tick();
    await_welcome();
  }

  client(const client&) = delete;
  client& operator=(const client&) = delete;

  ~client() {
    try {
      leave(verdict::gave_up);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the gateway then takes this rank for dead
    }
  }

  io::event_loop& loop() const { return *context_.loop; }
  site_map& map() { return map_; }
  const identity& who() const { return who_; }
  std::uint64_t id() const { return me_.id; }

  const member_address& address() const { return me_; }

  /// By which this rank reaches its gateway.
  const io::address& local_address() const { return local_address_; }

  /// Calls and notices that come earlier wait for this.
  void start(call_handler on_call, std::function<void(std::string_view)> on_notice) {
    on_call_ = std::move(on_call);
    on_notice_ = std::move(on_notice);
    unanswered_.clear();
    for (const auto& [site, ticket] : std::exchange(rings_, {})) call_back(site, ticket);
    if (!notices_.empty()) ticker_.set_now();
  }

  /// Dials the first gateway on the way to a member; or is null, while there is none to ask.
  connection_ptr connect_towards(const member_address& callee) {
    attachment* const via = attachment_for(map_.site_of(callee.place));
    if (!via) return nullptr;
    return std::make_unique<io::connection>(context_, via->control.get()->remote_endpoint());
  }

  /// On such a connection. The answer is the member's own, or a gateway's refusal.
  void call(io::connection& fresh, const member_address& callee, std::string greeting) {
    const auto own = attachments_.find(site_);
    const bool plain = own != attachments_.end() && own->second.plain;
    fresh.chain = random_id();
    say(fresh, {.what = verb::call,
                .plain = plain,
                .number = fresh.chain,
                .job = who_.job,
                .from = me_,
                .to = callee,
                .body = std::move(greeting)});
    fresh.keep_tls(!plain);
  }

  /// It crosses to each site once.
  void post(subject about, std::span<const member_address> recipients, const std::string& body) {
    std::map<int, std::vector<std::uint64_t>> by_site;
    for (const member_address& one : recipients) by_site[map_.site_of(one.place)].push_back(one.id);
    for (auto& [site, ids] : by_site)
      send_to(site, static_cast<std::uint64_t>(about), std::move(ids), body);
  }

  /// Until `is_confirmed`, the posts so far may not have reached a gateway.
  void ask_for_confirmation() {
    ++serial_;
    for (auto& [site, one] : attachments_) {
      if (!one.is_up()) continue;
      one.unconfirmed = serial_;
      send_to(site, serial_, {}, {});
    }
  }

  bool is_confirmed() const {
    for (const auto& [site, one] : attachments_) {
      if (one.unconfirmed != 0) return false;
    }
    return true;
  }

  /// From now on, the gateways on the way to that site are asked whether they are there.
  void watch(int site) {
    for (const int gateway : map_.gateways_between(site_, site)) unanswered_.emplace(gateway, 0);
  }

  void watch(const member_address& other) { watch(map_.site_of(other.place)); }

  /// The names of their sites, in order.
  std::string gateways_to(const member_address& other) {
    std::string names;
    for (const int site : map_.gateways_between(site_, map_.site_of(other.place)))
      names += (names.empty() ? "" : ", ") + map_.at(site).name;
    return names;
  }

  /// Names the first gateway on the way to that site that is silent; or is empty.
  std::string trouble_with(int site) {
    for (const int gateway : map_.gateways_between(site_, site)) {
      const auto own = attachments_.find(gateway);
      if (own != attachments_.end() && !own->second.is_up()) return complaint_about(gateway);
      if (const auto asked = unanswered_.find(gateway);
          asked != unanswered_.end() && asked->second > 2) {
        return complaint_about(gateway);
      }
    }
    return {};
  }

  std::string trouble_with(const member_address& other) {
    return trouble_with(map_.site_of(other.place));
  }

  /// Whether a gateway on the way has left a second's questions unanswered.
  bool is_dark(const member_address& other) {
    const std::vector<int> way = map_.gateways_between(site_, map_.site_of(other.place));
    return std::any_of(way.begin(), way.end(), [&](int gateway) {
      const auto asked = unanswered_.find(gateway);
      return asked != unanswered_.end() && is_silence(asked->second);
    });
  }

  bool has_stalled(std::uint64_t chain) const { return std::ranges::count(stalled_, chain) > 0; }

  /// Afterwards no hook is called.
  void leave(verdict how) {
    for (auto& [site, one] : attachments_) {
      if (one.is_up())
        say(*one.control.get(), {.what = verb::leave, .number = static_cast<std::uint64_t>(how)});
    }
    attachments_.clear();
    answers_.clear();
    rings_.clear();
  }

 private:
  struct attachment {
    attachment(const io::context& with, const host_and_port& where, const message& greeting)
        : address(where.host, where.port),
          control(with, address, greeting),
          lifeline(with, address, for_lifeline(greeting)) {}

    static message for_lifeline(message greeting) {
      greeting.what = verb::lifeline;
      return greeting;
    }

    bool is_up() const { return control.get() != nullptr; }

    io::destination address;
    control_connection control;
    control_connection lifeline;
    bool plain = false;
    std::uint64_t unconfirmed = 0;
  };

  host_and_port address_of(int site) const {
    const gateway_addresses known = addresses_of(map_.at(site));
    return site == site_ || !known.outside ? known.inside : *known.outside;
  }

  std::string complaint_about(int site) const {
    const auto own = attachments_.find(site);
    return concat({map_.gateway_name(site), " (", text_of(address_of(site)), ") ",
                   own == attachments_.end() ? "does not answer" : own->second.control.obstacle()});
  }

  void attach_to(int site) {
    const message greeting{.what = verb::attach,
                           .plain = site == site_ && !context_.encrypt_all,
                           .number = static_cast<std::uint64_t>(who_.rank),
                           .job = who_.job,
                           .from = me_,
                           .to = {map_.at(site).name}};
    attachment& one =
        attachments_.try_emplace(site, context_, address_of(site), greeting).first->second;
    one.control.on_message = [this, site](message& heard) { hear(site, heard); };
    one.control.on_break = [&one] { one.unconfirmed = 0; };
  }

  void await_welcome() {
    for (const instant deadline = clock::now() + who_.timeout;; loop().wait(deadline)) {
      bool refused = true;
      for (const auto& [site, one] : attachments_) {
        refused = refused && one.control.is_refused();
        if (!one.is_up() || !one.lifeline.get()) continue;
        local_address_ = one.control.get()->local_endpoint().address();
        return;
      }
      if (!refused && clock::now() < deadline) continue;
      const std::string complaint = complaint_about(attachments_.begin()->first);
      if (refused) fail(errc::invalid_environment, {complaint});
      fail(errc::timed_out, {"no gateway took this rank within ", format_duration(who_.timeout),
                             " (COPPICE_TIMEOUT): ", complaint});
    }
  }

  /// Between two sites without gateways only posts pass, by way of any.
  attachment* attachment_for(int site) {
    const std::vector<int> way = map_.gateways_between(site_, site);
    for (auto& [its_site, one] : attachments_) {
      if (one.is_up() && (way.empty() || way.front() == its_site)) return &one;
    }
    return nullptr;
  }

  void send_to(int site, std::uint64_t number, std::vector<std::uint64_t> ids,
               const std::string& body) {
    const attachment* const via = site == site_map::none ? nullptr : attachment_for(site);
    if (!via) return;
    say(*via->control.get(), {.what = verb::post,
                              .number = number,
                              .to = {map_.at(site).name},
                              .recipients = std::move(ids),
                              .body = body});
  }

  void hear(int site, message& heard) {
    attachment& one = attachments_.at(site);
    if (heard.what == verb::welcome) one.plain = heard.plain;
    if (heard.what == verb::ring) call_back(site, heard.number);
    if (heard.what != verb::post) return;
    if (heard.from.id != 0 && heard.number == static_cast<std::uint64_t>(subject::notice)) {
      notices_.push_back(std::move(heard.body));
      return deliver_notices();
    }
    if (heard.from.id != 0 && heard.number == static_cast<std::uint64_t>(subject::stall))
      return note_stall(heard.from, io::decoder(heard.body).number());
    if (heard.from.id != 0) return call_if_set(on_post, heard);
    const int origin = map_.site_of(heard.from.place);
    if (const auto asked = unanswered_.find(origin); asked != unanswered_.end()) asked->second = 0;
    if (origin == site && heard.number == one.unconfirmed) one.unconfirmed = 0;
  }

  void note_stall(const member_address& to, std::uint64_t chain) {
    constexpr std::size_t most_remembered = 4096;
    if (chain == 0) return;
    if (!has_stalled(chain)) stalled_.push_back(chain);
    if (stalled_.size() > most_remembered) stalled_.pop_front();
    call_if_set(on_stall, to, chain);
  }

  void call_back(int site, std::uint64_t ticket) {
    if (!on_call_) {
      rings_.emplace_back(site, ticket);
      return;
    }
    const attachment& via = attachments_.at(site);
    if (!via.is_up()) return;
    const io::endpoint gateway = via.control.get()->remote_endpoint();
    answers_.dial(gateway, ticket, [this, &via](connection_ptr chain, message& call) {
      if (call.to != me_ || (call.plain && !via.plain)) return;
      chain->keep_tls(!call.plain);
      chain->chain = call.number;
      on_call_(std::move(chain), call);
    });
  }

  duration interval() const {
    return std::clamp<duration>(who_.timeout / 8, milliseconds(10), milliseconds(500));
  }

  /// The last question has had no time.
  bool is_silence(int questions) const { return (questions - 1) * interval() >= seconds(1); }

  /// Silence is counted in questions and not in time, since the rank may have been computing.
  void tick() {
    if (attachments_.empty()) return;
    ticker_.set_in(interval());
    for (auto& [site, one] : attachments_) {
      one.control.check();
      one.lifeline.check();
      unanswered_.emplace(site, 0);
    }
    bool silence = false;
    for (auto& [site, count] : unanswered_) {
      silence |= is_silence(++count);
      send_to(site, 0, {}, {});
    }
    deliver_notices();
    if (silence) call_if_set(on_silence);
  }

  void deliver_notices() {
    if (!on_notice_) return;
    for (const std::string& notice : std::exchange(notices_, {})) on_notice_(notice);
  }

  io::context context_;
  site_map map_;
  identity who_;
  member_address me_;
  int site_;
  io::address local_address_;
  std::map<int, attachment> attachments_;
  std::map<int, int> unanswered_;      // by site: questions to its gateway since the last echo
  std::deque<std::uint64_t> stalled_;  // chains, the oldest first
  std::uint64_t serial_ = 0;
  std::vector<std::pair<int, std::uint64_t>> rings_;
  callbacks answers_{context_};
  call_handler on_call_;
  std::vector<std::string> notices_;
  std::function<void(std::string_view)> on_notice_;
  io::timer ticker_;
};

}  // namespace coppice::detail::gateways
