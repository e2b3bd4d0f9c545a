// Who is in a job and where, and how that travels.
#pragma once

#include <coppice/detail/io/reactor.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::tcp {

struct member {
  location where{};
  endpoint listener{};  // on its way, no address stands for that of the meeting's host
  std::string offer{};  // of its other transports
  int launch_rank = 0;
  asio::ip::address alternative{};  // of the other family, for peers that lack the listener's
  std::string processors{};         // that it may use
};

struct roster {
  std::uint64_t job = 0;
  std::vector<member> members{};
  std::string network_name{};
  std::string network_text{};
  std::string survey{};  // what is to be found out about the network
  bool checked = false;
  std::string trace_file{};
};

class field_writer {
 public:
  void put(std::uint64_t number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void put(std::string_view text) {
    put(text.size());
    bytes += text;
  }

  void put(const member& one) {
    put(one.where.host);
    put(one.where.machine);
    put(one.where.place);
    put(one.listener.address().to_string());
    put(one.listener.port());
    put(one.offer);
    put(static_cast<std::uint64_t>(one.launch_rank));
    put(one.alternative.to_string());
    put(one.processors);
  }

  std::string bytes;
};

/// After a malformed field, `good` is false and all fields are empty.
class field_reader {
 public:
  explicit field_reader(std::string_view bytes) : rest_(bytes) {}

  bool good() const { return good_; }

  std::uint64_t number() {
    std::uint64_t value = 0;
    const std::string_view raw = take(sizeof value);
    if (good_) std::memcpy(&value, raw.data(), sizeof value);
    return value;
  }

  std::string text() { return std::string(take(number())); }

  member one_member() {
    member one{{text(), text(), text()}};
    one.listener.address(address());
    one.listener.port(static_cast<std::uint16_t>(number()));
    one.offer = text();
    one.launch_rank = static_cast<int>(number());
    one.alternative = address();
    one.processors = text();
    return one;
  }

 private:
  asio::ip::address address() {
    error_code result;
    asio::ip::address read = asio::ip::make_address(text(), result);
    good_ = good_ && !result;
    return read;
  }

  std::string_view take(std::uint64_t size) {
    good_ = good_ && size <= rest_.size();
    if (!good_) return {};
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
  bool good_ = true;
};

}  // namespace coppice::detail::tcp
