// Turns the typed arguments of sends, receives and probes into invocations.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/call/describe.hpp>

namespace coppice::detail {

template <call_form Form, class Data>
invocation sending_message(Data& data, int peer) {
  invocation made = sending<Form, Data>(data, peer);
  made.match = matching::exact;
  return made;
}

template <class Data>
invocation receiving(matching match, Data& data, int peer) {
  invocation made = filling<Data>(collective::send_receive, data, peer);
  made.match = match;
  return made;
}

template <class Element>
invocation probing(int peer) {
  return {.kind = collective::send_receive,
          .element_size = sizeof(Element),
          .root = peer,
          .match = matching::peek};
}

}  // namespace coppice::detail
