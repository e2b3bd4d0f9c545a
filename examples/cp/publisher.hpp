#pragma once

#include <memory>
#include <mutex>

#include "agent.hpp"
#include "chair.hpp"
#include "reporter.hpp"
#include "settings.hpp"
#include "supply.hpp"

namespace cp {

/// The source's part: rank 0 of a single copy, or a process that has joined a standing job.
class publisher final : public agent {
 public:
  publisher(coppice::communicator comm, const settings& asked, reporter& out);
  ~publisher() override { stop(); }

  /// Prints the summary, and returns how it went for all.
  outcome run();

 private:
  listing list_source();
  void publish(const listing& told);
  void offer();
  void sum_up();

  void settle_in() override;
  void hear(const letter& came) override;
  void work() override;
  void give_up(const std::string& cause) override;

  const settings& asked_;
  reporter& out_;
  summary all_;
  problem_list left_out_;
  std::unique_ptr<progress_view> view_;
  std::shared_ptr<source> source_;
  std::shared_ptr<supply> supply_;
  std::mutex searching_;
  chair chair_;
  edition latest_;  // of another publisher
  bool is_welcome_;
  bool is_over_ = false;
};

}  // namespace cp
