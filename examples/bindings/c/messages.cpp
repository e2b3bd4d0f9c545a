#include "call.hpp"

using namespace coppice_c;

namespace {

static_assert(COPPICE_ANY_RANK == coppice::any_rank && COPPICE_ANY_KEY == coppice::any_key);

/// A message that is refused was never sent, and has no place to keep.
template <class Body>
int message(coppice_comm* comm, coppice_type type, const coppice_options* options,
            coppice_request** request, Body body) {
  return make_call(comm, type, options, request, body, [](call& /*made*/) {});
}

}  // namespace

int coppice_send(coppice_comm* comm, const void* data, size_t count, coppice_type type, int peer,
                 const coppice_options* options, coppice_request** request) {
  return message(comm, type, options, request, [&](call& made) {
    const auto from = made.input(data, count);
    COPPICE_C_RUN(made, send, from, peer);
  });
}

int coppice_receive(coppice_comm* comm, void* data, size_t count, coppice_type type, int peer,
                    coppice_status* status, const coppice_options* options,
                    coppice_request** request) {
  report({}, status);
  return message(comm, type, options, request, [&](call& made) {
    const auto to = made.output(data, count);
    if (!made.started) return report(made.comm.receive_some(to, peer, made.how), status);
    made.started->inner = made.comm.ireceive_some(to, peer, made.how);
  });
}

int coppice_send_receive(coppice_comm* comm, const void* in, size_t in_count, int to, void* out,
                         size_t out_count, int from, coppice_type type, coppice_status* status,
                         const coppice_options* options) {
  report({}, status);
  return message(comm, type, options, nullptr, [&](call& made) {
    const auto outgoing = made.input(in, in_count);
    const auto incoming = made.output(out, out_count);
    report(made.comm.send_receive(outgoing, to, incoming, from, made.how), status);
  });
}

int coppice_probe(coppice_comm* comm, int peer, int* found, coppice_status* status,
                  const coppice_options* options) {
  report({}, status);
  if (found) *found = 0;
  return message(comm, COPPICE_BYTE, options, nullptr, [&](call& made) {
    if (!found) return report(made.comm.probe(peer, made.how), status);
    if (const std::optional<coppice::received> waiting = made.comm.try_probe(peer, made.how)) {
      *found = 1;
      report(*waiting, status);
    }
  });
}
