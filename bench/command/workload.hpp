// One rank's buffers and calls for one row of a benchmark.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/base/blocks.hpp>

#include <string_view>
#include <vector>

#include "pattern.hpp"

namespace coppice::command {

struct benchmark {
  enum class style { collective, multicast, latency, bandwidth, bibandwidth };

  std::string_view name;
  style form = style::collective;
  collective kind = collective::send_receive;

  bool is_pairwise() const { return form >= style::latency; }
  bool reduces() const { return detail::reduces(kind) && kind != collective::barrier; }
  bool works_in_place() const;
};

struct workload_settings {
  benchmark what;
  std::uint64_t size = 0;  ///< Rounded down to whole elements in each block, but not to none.
  const element_type* type = nullptr;
  reduction op = reduction::sum;
  int root = 0;
  int peer = 0;
  int window = 1;
  std::vector<int> members{};
  std::vector<std::uint64_t> shares{};  ///< Of an uneven call's blocks.
  bool in_place = false;
};

class workload {
 public:
  workload(communicator& comm, workload_settings settings);
  workload(const workload&) = delete;
  workload& operator=(const workload&) = delete;

  const workload_settings& settings() const { return settings_; }
  std::uint64_t bytes() const { return bytes_; }

  /// Puts new data in the inputs, and wrong data in the outputs.
  void refill();
  void run(const options& how);
  /// Holds after one `run` that follows a `refill`.
  std::uint64_t count_wrong() const;

  /// How many messages in a row one `run` is, of which the mean is reported.
  int messages() const;
  /// The share of the vector that the busiest port of a flat network carries, as in nccl-tests.
  double bus_factor() const;

 private:
  void lay_out_collective();
  void expect_results(std::span<std::byte> out, const detail::block_layout& blocks);
  void lay_out_pair();
  void run_pair(const options& how);

  communicator& comm_;
  workload_settings settings_;
  pattern data_;
  std::uint64_t bytes_ = 0;
  std::vector<std::uint64_t> counts_;  // by rank, where the call has blocks
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
  detail::invocation call_;
  std::vector<region> given_;
  std::vector<region> expected_;
};

}  // namespace coppice::command
