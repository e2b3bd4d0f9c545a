// What a process keeps of its launcher.
//
// A launcher serves each process once, so this is the one thing that outlives a communicator: the
// address goes round at the first `connect`, and rank 0 keeps that port for the later ones.
#pragma once

#include <coppice/detail/bootstrap/pmi.hpp>
#include <coppice/detail/bootstrap/pmix.hpp>
#include <coppice/detail/bootstrap/root_address.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace coppice::detail::bootstrap {

struct launcher_link {
  static launcher_link& of_process() {
    static auto* const link = new launcher_link;  // never destroyed, so that no child finalizes it
    return *link;
  }

  /// Throws `unsupported` if PMIx cannot be loaded.
  void open_pmix() {
    const std::scoped_lock lock(turn);
    if (pmix_size > 0) return;
    pmix = std::make_unique<pmix_client>();
    pmix_size = pmix->job_size();
  }

  void close_pmix() {
    const std::scoped_lock lock(turn);
    pmix.reset();
  }

  std::mutex turn;
  std::unique_ptr<pmix_client> pmix;  // until the address has gone round
  int pmix_size = 0;
  bool used = false;
  std::optional<root_address> first;
  owned_descriptor listener;
  std::map<std::string, std::uint64_t> jobs;  // so far, by the job's name
};

/// By PMIx if that has been opened, and otherwise by PMI. Both serve only the job's own processes,
/// so a key goes along, for any `connect` that has none.
class by_launcher final : public rendezvous {
 public:
  explicit by_launcher(const participant& me) {
    const std::scoped_lock lock(link_.turn);
    number_ = link_.jobs[me.job_name]++;
  }

  owned_descriptor open(const participant& me, target& opened) override {
    const std::scoped_lock lock(link_.turn);
    if (!link_.used) {
      link_.listener = listen_within(me.chosen, me.ports);
      pass_round(me, root_address::of(link_.listener, me, true).text());
    }
    opened = current(me);
    return duplicate(link_.listener.get());
  }

  target find(const participant& me, std::string& obstacle) override {
    const std::scoped_lock lock(link_.turn);
    if (!link_.used) pass_round(me, {});
    target found = current(me);
    if (found.addresses.empty()) obstacle = "its host has no address but loopback";
    return found;
  }

  bool is_certain() const override { return true; }

 private:
  void pass_round(const participant& me, const std::string& text) {
    const instant deadline = clock::now() + me.longest_wait();
    link_.used = true;
    link_.first = root_address::from(link_.pmix ? link_.pmix->broadcast(me.rank, text, deadline)
                                                : pmi_client(deadline).broadcast(me.rank, text));
    link_.pmix.reset();
  }

  target current(const participant& me) const {
    if (!link_.first) fail(errc::system, {"the launcher has not passed on rank 0's address"});
    target found = link_.first->target_for(me, "the launcher");
    found.token = mix(found.token, number_);
    return found;
  }

  launcher_link& link_ = launcher_link::of_process();
  std::uint64_t number_ = 0;
};

}  // namespace coppice::detail::bootstrap
