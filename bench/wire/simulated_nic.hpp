// A NIC and its wire, in virtual time. It behaves as libfabric's rxm does over verbs: a short
// message is sent at once, and a long one is announced, read by its receiver, and acknowledged.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/fabric/fabric.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace wire {

using coppice::duration;
using coppice::detail::fabric;
using coppice::detail::fabric_transfer;
using coppice::detail::instant;

class timeline {
 public:
  instant now() const { return now_; }
  void at(instant time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  /// Goes to the next event, or to `limit` if that is sooner.
  void step(instant limit) {
    if (events_.empty() || events_.begin()->first > limit) {
      now_ = std::max(now_, limit);
      return;
    }
    const auto next = events_.extract(events_.begin());
    now_ = std::max(now_, next.key());
    next.mapped()();
  }

 private:
  instant now_ = instant{} + std::chrono::hours(1);
  std::multimap<instant, std::function<void()>> events_;
};

struct settings {
  const char* name = "";
  std::uint64_t gigabits = 100;  // in a second, of each NIC
  duration latency{};
  int nics = 1;
  fabric::traits limits{};
};

/// What a rank's NICs share. A post waits for the processor; reducing and planning cost nothing.
struct processor {
  static constexpr duration post{200};
  static constexpr std::uint64_t copied_per_ns = 10;

  instant free_at{};

  instant spend(instant now, duration work) { return free_at = std::max(free_at, now) + work; }
};

class simulated_nic final : public fabric {
 public:
  simulated_nic(timeline& time, const settings& given, processor& host)
      : time_(time), settings_(given), host_(host) {
    limits_ = given.limits;
    limits_.caches = true;
  }

  simulated_nic* other_end = nullptr;
  int registrations = 0;  // that a provider's cache would not have spared

  std::string address() override { return "nic"; }
  std::string describe() override { return "simulated"; }
  void connect(std::string_view /*address*/, fabric_transfer& /*alarm*/) override {}
  bool progress() override { return false; }
  int descriptor() override { return -1; }
  bool arm() override { return true; }
  void close() override { closed_ = true; }

  /// Memory that is new to the cache costs what UCX expects it to: 16 µs, and 0.06 ns a byte.
  bool pin(fabric_transfer& memory) override {
    const std::pair<std::byte*, std::byte*> wanted{memory.data, memory.data + memory.size};
    const auto covers = [&](const auto& known) {
      return known.first <= wanted.first && wanted.second <= known.second;
    };
    if (std::ranges::any_of(cache_, covers)) return true;
    cache_.push_back(wanted);
    ++registrations;
    host_.spend(time_.now(), duration(16'000 + memory.size * 6 / 100));
    return true;
  }

  outcome send(std::uint64_t tag, fabric_transfer& message) override {
    letter sent{&message};
    duration work = processor::post;
    if (message.size <= longest_eager) {
      sent.copy.assign(message.data, message.data + message.size);
      work += duration(message.size / processor::copied_per_ns);
    }
    instant left = host_.spend(time_.now(), work);
    if (!sent.copy.empty()) {
      // It takes its share of the wire, but does not wait behind a long read.
      left = last_eager_ = std::max(left, last_eager_) + time_for(message.size);
      wire_free_ = std::max(wire_free_ + time_for(message.size), left);
      finish_at(left + 2 * settings_.latency, message);
    }
    time_.at(left + settings_.latency, [this, tag, sent] {
      other_end->unexpected_.emplace(tag, sent);
      other_end->match(tag);
    });
    return outcome::pending;
  }

  outcome receive(std::uint64_t tag, fabric_transfer& message) override {
    host_.spend(time_.now(), processor::post);
    posted_.emplace(tag, &message);
    match(tag);
    return outcome::pending;
  }

  void cancel(fabric_transfer& message) override {
    if (std::erase_if(posted_, [&](const auto& each) { return each.second == &message; }) > 0)
      finish(message, "cancelled");
  }

 private:
  struct letter {
    fabric_transfer* sending = nullptr;
    std::vector<std::byte> copy{};  // of a short one
  };

  duration time_for(std::size_t bytes) const { return duration(8 * bytes / settings_.gigabits); }

  void finish_at(instant time, fabric_transfer& message) {
    time_.at(time, [this, &message] { finish(message, nullptr); });
  }

  void match(std::uint64_t tag) {
    if (closed_ || !posted_.contains(tag) || !unexpected_.contains(tag)) return;
    fabric_transfer& into = *posted_.extract(posted_.lower_bound(tag)).mapped();
    const letter came = std::move(unexpected_.extract(unexpected_.lower_bound(tag)).mapped());
    if (!came.copy.empty()) {
      std::memcpy(into.data, came.copy.data(), into.size = came.copy.size());
      return finish_at(host_.spend(time_.now(), duration(into.size / processor::copied_per_ns)),
                       into);
    }
    std::memcpy(into.data, came.sending->data, into.size = came.sending->size);
    const instant asked = host_.spend(time_.now(), processor::post) + settings_.latency;
    instant& wire_free = other_end->wire_free_;
    wire_free = std::max(wire_free, asked) + time_for(into.size);
    finish_at(wire_free + settings_.latency, into);
    other_end->finish_at(wire_free + 2 * settings_.latency, *came.sending);
  }

  timeline& time_;
  settings settings_;
  processor& host_;
  instant wire_free_{};  // away from this NIC
  instant last_eager_{};
  std::multimap<std::uint64_t, fabric_transfer*> posted_;
  std::multimap<std::uint64_t, letter> unexpected_;
  std::vector<std::pair<std::byte*, std::byte*>> cache_;
  bool closed_ = false;
};

}  // namespace wire
