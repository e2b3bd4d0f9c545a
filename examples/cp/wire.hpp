// Plain values, strings and vectors in a row. All ranks have the same byte order.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace cp {

template <class Value>
concept has_items = requires(Value value) { value.resize(0); };

template <class... Values>
std::string packed(const Values&... values) {
  std::string out;
  const auto put_bytes = [&](const void* data, std::size_t size) {
    if (size > 0) out.append(static_cast<const char*>(data), size);
  };
  const auto put = [&]<class Value>(const Value& value) {
    if constexpr (has_items<Value>) {
      const std::uint64_t count = value.size();
      put_bytes(&count, sizeof count);
      put_bytes(value.data(), count * sizeof(typename Value::value_type));
    } else {
      static_assert(std::has_unique_object_representations_v<Value>, "padding would be sent");
      put_bytes(&value, sizeof value);
    }
  };
  (put(values), ...);
  return out;
}

template <class... Values>
void unpack(std::string_view in, Values&... values) {
  const auto need = [&](std::uint64_t count, std::size_t each) {
    if (count > in.size() / each) throw std::runtime_error("another rank's message is cut short");
  };
  const auto take_bytes = [&](void* data, std::size_t size) {
    need(size, 1);
    if (size > 0) std::memcpy(data, in.data(), size);
    in.remove_prefix(size);
  };
  const auto take = [&]<class Value>(Value& value) {
    if constexpr (has_items<Value>) {
      std::uint64_t count = 0;
      take_bytes(&count, sizeof count);
      need(count, sizeof(typename Value::value_type));
      value.resize(count);
      take_bytes(value.data(), count * sizeof(typename Value::value_type));
    } else {
      take_bytes(&value, sizeof value);
    }
  };
  (take(values), ...);
}

}  // namespace cp
