// A rendezvous whose root listens where it can, and publishes where that is.
//
// Clients try the addresses and keep the one that works, which also shows each its own. The root's
// key goes with them only through a medium that nobody else can read or write, so a forged address
// leads only to a host that cannot prove to have the key.
#pragma once

#include <coppice/detail/bootstrap/rendezvous.hpp>

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::bootstrap {

/// One word of printable text, which any launcher can carry.
struct root_address {
  static constexpr std::string_view mark = "coppice-meeting,";
  static constexpr std::uint64_t version = 2;
  static constexpr std::size_t longest = 768;

  std::uint64_t token = 0;
  std::uint64_t port = 0;
  std::uint64_t machine = 0;  // a hash; zero unless the host listens on every interface
  std::string key{};
  std::vector<address> addresses{};

  static root_address of(const owned_descriptor& listener, const participant& me, bool with_key) {
    const bool everywhere = me.chosen.is_unspecified();
    const std::string key = with_key && !me.reopens ? io::make_key() : me.key;
    return {random_number(), io::endpoint_of(listener.get()).port(),
            everywhere ? machine_of(me.where) : 0, key,
            everywhere ? outward_addresses() : std::vector{me.chosen}};
  }

  std::string text() const {
    std::string out = concat({mark, version, ",", token, ",", port, ",", machine, ",", key});
    for (const address& ip : addresses) {
      const std::string next = "," + ip.to_string();
      if (out.size() + next.size() < longest) out += next;
    }
    return out;
  }

  static std::optional<root_address> from(std::string_view text) {
    if (!text.starts_with(mark) || text.size() > longest) return std::nullopt;
    text.remove_prefix(mark.size());
    bool good = true;
    const auto word = [&] {
      const std::string_view taken = text.substr(0, text.find(','));
      text.remove_prefix(std::min(text.size(), taken.size() + 1));
      return taken;
    };
    const auto number = [&] {
      std::uint64_t value = 0;
      const std::string_view digits = word();
      const auto [stop, result] = std::from_chars(digits.begin(), digits.end(), value);
      good = good && result == std::errc{} && stop == digits.end();
      return value;
    };
    if (const std::uint64_t theirs = number(); good && theirs != version) {
      fail(errc::protocol, {"the meeting is announced in version ", theirs,
                            " of its format, and this rank reads version ", version});
    }
    root_address read{number(), number(), number(), std::string(word())};
    for (io::error_code result; good && !text.empty(); good = !result) {
      read.addresses.push_back(asio::ip::make_address(std::string(word()), result));
    }
    if (!good || read.port == 0 || read.port > 65535) return std::nullopt;
    return read;
  }

  target target_for(const participant& me, const std::string& medium) const {
    target found{hash_of(me.job_name, token), to_try(me.where)};
    found.loopback_only = !addresses.empty() && addresses.front().is_loopback();
    found.key = key;
    found.name = "through " + medium;
    for (const endpoint& where : found.addresses) found.name += ", " + io::text_of(where);
    return found;
  }

 private:
  static std::uint64_t machine_of(const location& where) {
    return hash_of(where.host, hash_of(where.machine));
  }

  /// Neighbours come first. An address that this host has too, such as a container bridge's, is
  /// the least likely to lead to another.
  std::vector<endpoint> to_try(const location& here) const {
    const auto number = static_cast<std::uint16_t>(port);
    if (machine == machine_of(here)) return {{asio::ip::address_v4::loopback(), number}};
    const std::vector<own_address> own = own_addresses();
    std::vector<endpoint> ordered;
    for (const int wanted : {0, 1, 2}) {
      for (const address& ip : addresses) {
        int distance = 1;
        for (const own_address& mine : own) {
          if (distance != 2 && mine.is_next_to(ip)) distance = mine.ip() == ip ? 2 : 0;
        }
        if (distance == wanted) ordered.emplace_back(ip, number);
      }
    }
    return ordered;
  }
};

class published_rendezvous : public rendezvous {
 public:
  owned_descriptor open(const participant& me, target& opened) override {
    owned_descriptor listener = listen_within(me.chosen, me.ports);
    root_address mine = root_address::of(listener, me, me.needs_key);
    publish(mine);
    opened = mine.target_for(me, medium());
    published_ = opened.token;
    return listener;
  }

  target find(const participant& me, std::string& obstacle) override {
    const std::optional<std::string> text = read();
    const std::optional<root_address> theirs = text ? root_address::from(*text) : std::nullopt;
    if (!theirs) {
      obstacle = text ? "what is there is no address" : "it has left no address there";
      return {.name = "through " + medium()};
    }
    target found = theirs->target_for(me, medium());
    if (!is_private()) found.key.clear();
    if (found.addresses.empty()) obstacle = "its host has no address but loopback";
    return found;
  }

  target rival(const participant& me) override {
    if (shared_resource().empty()) return {};
    std::string obstacle;
    try {
      target found = find(me, obstacle);
      return found.token == published_ ? target() : found;
    } catch (const error& why) {
      if (why.code() != errc::protocol) throw;
      return {};  // it is left from another version
    }
  }

 protected:
  /// It takes the key out unless the medium is private.
  virtual void publish(root_address& mine) = 0;
  /// Whether only the job could read and write what `read` has returned.
  virtual bool is_private() const = 0;
  /// The newest address, if there is one yet.
  virtual std::optional<std::string> read() = 0;
  /// For messages, such as "the store".
  virtual std::string medium() const = 0;

 private:
  std::uint64_t published_ = 0;
};

}  // namespace coppice::detail::bootstrap
