// An optional library, which is loaded when it is needed so that no program has to link to it.
#pragma once

#include <dlfcn.h>
#include <coppice/error.hpp>

namespace coppice::detail {

/// It is never unloaded: some libraries leave threads and hooks behind.
class loaded_library {
 public:
  explicit loaded_library(const char* name)
      : name_(name), handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (!handle_) fail(errc::unsupported, {name, " cannot be loaded: ", ::dlerror()});
  }

  void* find(const char* symbol) const {
    void* const found = ::dlsym(handle_, symbol);
    if (!found) fail(errc::unsupported, {name_, " is too old: it has no ", symbol});
    return found;
  }

 private:
  const char* name_;
  void* handle_;
};

/// Declares a member that stands for the C function of that name, in a struct with a `library`.
#define COPPICE_DETAIL_IMPORT(name) \
  decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(library.find(#name))

}  // namespace coppice::detail
