#pragma once

#include <coppice/error.hpp>

#include <string>

/// The message of the error that `action` throws, which must have this code.
template <class Action>
std::string refusal(coppice::errc code, Action action) {
  try {
    action();
  } catch (const coppice::error& failure) {
    return failure.code() == code ? failure.what() : "an error with another code";
  }
  return "no error";
}
