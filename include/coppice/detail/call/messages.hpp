// Turns the typed arguments of sends, receives and probes into invocations.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/call/describe.hpp>

namespace coppice::detail {

inline invocation matched_as(matching match, invocation made) {
  made.match = match;
  return made;
}

template <call_form Form, class Data>
invocation sending_message(Data& data, int peer) {
  return matched_as(matching::exact, sending<Form, Data>(data, peer));
}

template <class Data>
invocation receiving(matching match, Data& data, int peer) {
  return matched_as(match, filling<Data>(collective::send_receive, data, peer));
}

template <class Element>
invocation probing(int peer) {
  return matched_as(
      matching::peek,
      {.kind = collective::send_receive, .element_size = sizeof(Element), .root = peer});
}

}  // namespace coppice::detail
