// Gloo over TCP. The harness comes first: Gloo's headers rely on standard ones that they leave out.
#include "harness.hpp"

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/math.h>
#include <gloo/reduce.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/scatter.h>
#include <gloo/transport/tcp/device.h>

namespace race {
namespace {

class gloo_library final : public library {
 public:
  gloo_library() {
    gloo::transport::tcp::attr where;
    where.iface = variable("RACE_DEVICE");
    where.ai_family = AF_INET;
    auto device = gloo::transport::tcp::CreateDevice(where);
    gloo::rendezvous::FileStore store(variable("RACE_FOLDER"));
    context_->connectFullMesh(store, device);
  }

  int rank() const override { return context_->rank; }
  int size() const override { return context_->size; }

  void barrier() override {
    gloo::BarrierOptions options(context_);
    gloo::barrier(options);
  }

  void broadcast(words& data) override {
    gloo::BroadcastOptions options(context_);
    options.setOutput(data.data(), data.size());
    options.setRoot(0);
    gloo::broadcast(options);
  }

  void scatter(words& in, words& out) override {
    gloo::ScatterOptions options(context_);
    std::vector<word*> blocks;
    for (std::size_t at = 0; at < in.size(); at += out.size()) blocks.push_back(&in[at]);
    if (rank() == 0) options.setInputs(blocks, out.size());
    options.setOutput(out.data(), out.size());
    options.setRoot(0);
    gloo::scatter(options);
  }

  void gather(words& in, words& out) override {
    auto options = between<gloo::GatherOptions>(in, out);
    options.setRoot(0);
    gloo::gather(options);
  }

  void allgather(words& in, words& out) override {
    auto options = between<gloo::AllgatherOptions>(in, out);
    gloo::allgather(options);
  }

  void alltoall(words& in, words& out) override {
    auto options = between<gloo::AlltoallOptions>(in, out);
    gloo::alltoall(options);
  }

  void reduce(words& in, words& out) override {
    auto options = between<gloo::ReduceOptions>(in, out);
    options.setRoot(0);
    options.setReduceFunction(sum);
    gloo::reduce(options);
  }

  void allreduce(words& in, words& out) override {
    auto options = between<gloo::AllreduceOptions>(in, out);
    options.setReduceFunction(sum);
    gloo::allreduce(options);
  }

  void send(words& data, int to) override {
    const auto buffer = unbound(data);
    buffer->send(to, 0);
    buffer->waitSend();
  }

  void receive(words& data, int from) override {
    const auto buffer = unbound(data);
    buffer->recv(from, 0);
    buffer->waitRecv();
  }

 private:
  std::unique_ptr<gloo::transport::UnboundBuffer> unbound(words& data) {
    return context_->createUnboundBuffer(data.data(), data.size() * sizeof(word));
  }

  template <class Options>
  Options between(words& in, words& out) {
    Options options(context_);
    options.setInput(in.data(), in.size());
    options.setOutput(out.data(), out.size());
    return options;
  }

  static void sum(void* out, const void* a, const void* b, std::size_t count) {
    gloo::sum<word>(out, a, b, count);
  }

  std::shared_ptr<gloo::rendezvous::Context> context_ = std::make_shared<gloo::rendezvous::Context>(
      std::stoi(variable("RANK")), std::stoi(variable("WORLD_SIZE")));
};

}  // namespace
}  // namespace race

int main(int argc, char** argv) { return race::main_for<race::gloo_library>(argc, argv); }
