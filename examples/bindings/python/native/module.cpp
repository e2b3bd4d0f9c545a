// coppice._core: what the package needs of the library. _core.pyi has its types.
#include <coppice/builtin_operator.hpp>
#include <coppice/connect.hpp>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "calls.hpp"
#include "pending_call.hpp"
#include "python_store.hpp"
#include "waiting.hpp"

namespace binding {
namespace {

using free_of_gil = nb::call_guard<without_gil>;

std::optional<coppice::duration> duration_of(std::optional<double> seconds) {
  if (!seconds) return std::nullopt;
  if (!(*seconds >= 0)) throw std::invalid_argument("a time must be 0 seconds or more");
  const std::chrono::duration<double> time(*seconds);
  if (time >= coppice::forever) return coppice::forever;
  return std::chrono::duration_cast<coppice::duration>(time);
}

std::span<std::byte> bytes_of(nb::handle view) {
  if (!PyMemoryView_Check(view.ptr())) throw nb::type_error("a memoryview is needed");
  const Py_buffer* const buffer = PyMemoryView_GET_BUFFER(view.ptr());
  return {static_cast<std::byte*>(buffer->buf), static_cast<std::size_t>(buffer->len)};
}

/// A message may quote a path or a peer, so it need not be UTF-8.
nb::object python_error_of(const coppice::error& failure) {
  const nb::object text = nb::bytes(failure.what()).attr("decode")("utf-8", "backslashreplace");
  const nb::object type = nb::module_::import_("coppice._errors").attr("Error");
  return type(text, failure.code().value(), failure.rank());
}

nb::object python_error_of(const std::optional<coppice::error>& failure) {
  return failure ? python_error_of(*failure) : nb::none();
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const coppice::error& failure) {
    const nb::object raised = python_error_of(failure);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

nb::object tuple_of(const std::optional<coppice::received>& got) {
  return got ? nb::object(nb::make_tuple(got->rank, got->count, got->key)) : nb::none();
}

/// With nanobind's own shared_ptr, a background thread would need the GIL to let go of it.
struct shared_store {
  explicit shared_store(nb::handle table) : shared(std::make_shared<python_store>(table)) {}
  std::shared_ptr<python_store> shared;
};

/// Work that goes on in the background keeps a copy.
struct communicator {
  std::shared_ptr<python_store> store;  // which `grow` uses
  std::shared_ptr<coppice::communicator> shared;

  coppice::communicator* operator->() const { return shared.get(); }

  communicator with(coppice::communicator other) const {
    return {store, std::make_shared<coppice::communicator>(std::move(other))};
  }
};

/// `start` runs without the GIL.
template <class Start>
std::unique_ptr<pending_call> pending(call kind, nb::handle input, nb::handle output, Start start) {
  nb::object buffers = nb::make_tuple(input, output);
  coppice::request started = [&] {
    const without_gil free;
    return start();
  }();
  const bool receives = kind == call::receive || kind == call::receive_some || kind == call::probe;
  return std::make_unique<pending_call>(std::move(started), std::move(buffers), receives);
}

std::unique_ptr<pending_call> move(const communicator& comm, call kind, nb::handle input,
                                   nb::handle output, std::size_t width, int root,
                                   std::vector<int> members, blocks counts, blocks receive_counts,
                                   const coppice::options& how) {
  const arguments given{bytes_of(input),   bytes_of(output),          root, std::move(members),
                        std::move(counts), std::move(receive_counts), how};
  return pending(kind, input, output, [&] {
    return with_element_of(width, [&]<class T>(std::type_identity<T>) {
      return start_moving<T>(*comm.shared, kind, given);
    });
  });
}

std::unique_ptr<pending_call> reduce(const communicator& comm, call kind, nb::handle input,
                                     nb::handle output, coppice::element_type type,
                                     coppice::reduction_kind op, int root, blocks counts,
                                     const coppice::options& how) {
  const arguments given{bytes_of(input), bytes_of(output), root, {}, std::move(counts), {}, how};
  return pending(kind, input, output,
                 [&] { return start_reducing(*comm.shared, kind, {type, op}, given); });
}

coppice::recovery_options recovery(bool majority) {
  return {majority ? coppice::quorum::majority : coppice::quorum::none};
}

void bind_enums(nb::module_& module) {
  using type = coppice::element_type;
  nb::enum_<type>(module, "ElementType")
      .value("bool", type::boolean)
      .value("int8", type::int8)
      .value("int16", type::int16)
      .value("int32", type::int32)
      .value("int64", type::int64)
      .value("uint8", type::uint8)
      .value("uint16", type::uint16)
      .value("uint32", type::uint32)
      .value("uint64", type::uint64)
      .value("float16", type::float16)
      .value("bfloat16", type::bfloat16)
      .value("float32", type::float32)
      .value("float64", type::float64)
      .value("complex64", type::complex64)
      .value("complex128", type::complex128);
  using op = coppice::reduction_kind;
  nb::enum_<op>(module, "Reduction")
      .value("sum", op::sum)
      .value("product", op::product)
      .value("min", op::minimum)
      .value("max", op::maximum)
      .value("average", op::average)
      .value("bit_and", op::bit_and)
      .value("bit_or", op::bit_or)
      .value("bit_xor", op::bit_xor)
      .value("logical_and", op::logical_and)
      .value("logical_or", op::logical_or);
  nb::enum_<call>(module, "Call")
      .value("barrier", call::barrier)
      .value("broadcast", call::broadcast)
      .value("multicast", call::multicast)
      .value("scatter", call::scatter)
      .value("gather", call::gather)
      .value("allgather", call::allgather)
      .value("alltoall", call::alltoall)
      .value("scatterv", call::scatterv)
      .value("gatherv", call::gatherv)
      .value("allgatherv", call::allgatherv)
      .value("alltoallv", call::alltoallv)
      .value("send", call::send)
      .value("receive", call::receive)
      .value("receive_some", call::receive_some)
      .value("probe", call::probe)
      .value("reduce", call::reduce)
      .value("allreduce", call::allreduce)
      .value("reduce_scatter", call::reduce_scatter)
      .value("reduce_scatterv", call::reduce_scatterv)
      .value("inclusive_scan", call::inclusive_scan)
      .value("exclusive_scan", call::exclusive_scan);
}

void bind_requests(nb::module_& module) {
  // Never destroyed: a forked child inherits its condition variable with a waiter that is gone.
  nb::class_<ended_calls>(module, "EndedCalls")
      .def_static(
          "make", [] { return new ended_calls; }, nb::rv_policy::reference)
      .def("put", &ended_calls::put)
      .def("take", &ended_calls::take);
  nb::class_<pending_call>(module, "PendingCall")
      .def("test", &pending_call::test)
      .def("wait", &pending_call::wait)
      .def("withdraw", &pending_call::withdraw)
      .def("cancel", &pending_call::cancel)
      .def("report_to", &pending_call::report_to)
      .def("disown", &pending_call::disown)
      .def("outcome", [](const pending_call& self) { return tuple_of(self.outcome()); });
  module.def("call_options", [](std::uint32_t key, std::optional<double> timeout, bool reproducible,
                                bool sustained) {
    coppice::options how{.key = key, .reproducible = reproducible, .sustained = sustained};
    if (const auto time = duration_of(timeout))
      how.deadline = std::chrono::steady_clock::now() + *time;
    return how;
  });
}

void bind_groups(nb::class_<communicator>& type) {
  using self = const communicator&;
  type.def("split",
           [](self comm, int color, int order) {
             return interruptibly([=] { return comm.with(comm->split(color, order)); });
           })
      .def(
          "group",
          [](self comm, const std::vector<int>& ranks, std::uint32_t key) {
            return comm.with(comm->group(ranks, key));
          },
          free_of_gil())
      .def("agree",
           [](self comm, std::uint32_t flags, bool majority) {
             return interruptibly([=] { return comm->agree(flags, recovery(majority)); });
           })
      .def("shrink",
           [](self comm, bool majority) {
             return interruptibly([=] { return comm.with(comm->shrink(recovery(majority))); });
           })
      .def("grow",
           [](self comm, bool majority) {
             return interruptibly([=] { return comm.with(comm->grow(recovery(majority))); });
           })
      .def("close", [](self comm) { interruptibly([=] { comm->close(); }); })
      // It is then never destroyed, since that would close it, and wait for its peers.
      .def("abandon", [](self comm) { static_cast<void>(new communicator(comm)); });
}

void bind_communicator(nb::module_& module) {
  using self = const communicator&;
  nb::class_<communicator> type(module, "Communicator");
  bind_groups(type);
  type.def("rank", [](self comm) { return comm->rank(); })
      .def("size", [](self comm) { return comm->size(); })
      .def("job_rank", [](self comm, int rank) { return comm->job_rank(rank); })
      .def("job_size", [](self comm) { return comm->job_size(); })
      .def("move", move)
      .def("reduce", reduce)
      .def(
          "revoke", [](self comm) { comm->revoke(); }, free_of_gil())
      .def("failure", [](self comm) { return python_error_of(comm->failure()); })
      .def("loss_of", [](self comm, int rank) { return python_error_of(comm->loss_of(rank)); })
      .def(
          "poll", [](self comm) { comm->poll(); }, free_of_gil())
      .def(
          "use_progress_thread", [](self comm, bool on) { comm->use_progress_thread(on); },
          free_of_gil());
}

void bind_connect(nb::module_& module) {
  using given = coppice::connect_options;
  nb::class_<shared_store>(module, "Store")
      .def(nb::init<nb::handle>())
      .def("detach", [](const shared_store& store) { store.shared->detach(); });
  nb::class_<given>(module, "ConnectOptions")
      .def(nb::init<>())
      .def_rw("rank", &given::rank)
      .def_rw("size", &given::size)
      .def_rw("join", &given::join)
      .def_rw("address", &given::address)
      .def_rw("meeting_file", &given::meeting_file)
      .def_rw("job_name", &given::job_name)
      .def_rw("network_file", &given::network_file)
      .def_rw("place", &given::place)
      .def_rw("key", &given::key)
      .def_rw("transport", &given::transport)
      .def_rw("interface", &given::interface)
      .def_rw("ports", &given::ports)
      .def_rw("progress_thread", &given::progress_thread)
      .def_rw("checked", &given::checked)
      .def_rw("trace_file", &given::trace_file);
  module.def("connect",
             [](given options, std::optional<double> timeout, std::optional<double> start_after,
                const std::optional<shared_store>& store) {
               const communicator first{store ? store->shared : nullptr, nullptr};
               options.timeout = duration_of(timeout);
               options.start_after = duration_of(start_after);
               options.store = first.store.get();
               return interruptibly([=] { return first.with(coppice::connect(options)); });
             });
}

/// A view of memory that has no buffer protocol, such as a tensor's. It keeps `owner` alive.
auto memory_at(std::uintptr_t address, std::size_t size, nb::handle owner) {
  if (address == 0) throw std::invalid_argument("the tensor has no memory");
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return nb::ndarray<nb::memview, std::uint8_t>(reinterpret_cast<void*>(address), {size}, owner);
}

}  // namespace
}  // namespace binding

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);  // daemon threads and tracebacks may keep objects to the end
  nanobind::register_exception_translator(binding::translate);
  const nanobind::class_<coppice::options> options(module, "CallOptions");
  binding::bind_enums(module);
  binding::bind_requests(module);
  binding::bind_communicator(module);
  binding::bind_connect(module);
  module.def("memory_at", binding::memory_at);
  module.def("size_of", coppice::size_of);
  module.attr("ANY_RANK") = coppice::any_rank;
  module.attr("ANY_KEY") = coppice::any_key;
}
