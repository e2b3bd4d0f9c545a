#pragma once

#include <coppice/error.hpp>
#include <coppice/store.hpp>

#include <nanobind/nanobind.h>

#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "waiting.hpp"

namespace binding {

/// A store of the program's. A `connect` that was interrupted may outlast it, and the interpreter
/// too, so its owner takes it back with `detach`.
class python_store final : public coppice::store {
 public:
  explicit python_store(nb::handle table) : table_(table) {}

  void set(std::string_view key, std::string_view value) override {
    const std::unique_lock held = attached();
    const nb::gil_scoped_acquire gil;
    table_.attr("set")(nb::str(key.data(), key.size()), nb::bytes(value.data(), value.size()));
  }

  std::optional<std::string> get(std::string_view key) override {
    const std::unique_lock held = attached();
    const nb::gil_scoped_acquire gil;
    const nb::object found = table_.attr("get")(nb::str(key.data(), key.size()));
    if (found.is_none()) return std::nullopt;
    if (!nb::isinstance<nb::bytes>(found))
      throw nb::type_error("a store's get() must return bytes or None");
    const auto value = nb::borrow<nb::bytes>(found);
    return std::string(value.c_str(), value.size());
  }

  void detach() {
    const without_gil free;
    const std::scoped_lock held(mutex_);
    table_ = {};
  }

 private:
  std::unique_lock<std::mutex> attached() {
    std::unique_lock held(mutex_);
    if (!table_) throw coppice::error(coppice::errc::cancelled, "the store is gone");
    return held;
  }

  std::mutex mutex_;  // is taken before the GIL
  nb::handle table_;
};

}  // namespace binding
