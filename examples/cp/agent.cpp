#include "agent.hpp"

#include <unistd.h>

#include <chrono>
#include <set>
#include <utility>

#include "own_files.hpp"
#include "text.hpp"
#include "wire.hpp"

namespace cp {

agent::agent(coppice::communicator comm, bool stands, joiner join)
    : stands_(stands), members_(std::move(comm), stands, bell_, std::move(join)) {
  own_.process = new_token();
  own_.number = members_.me();
  ::gethostname(own_.host.data(), own_.host.size() - 1);
}

void agent::start() {
  thread_ = std::jthread([this](const std::stop_token& stopping) { run(stopping); });
}

void agent::stop() {
  thread_.request_stop();
  bell_->ring();
  thread_.join();
}

void agent::run(const std::stop_token& stopping) {
  using namespace std::chrono_literals;
  auto pause = 0ms;
  for (bool was_rung = true; !stopping.stop_requested(); was_rung = bell_->await(pause)) {
    const lock held(mutex_);
    // A chair may be due, and a task rings just before its result is ready.
    pause = was_rung || stands_ || members_.leader() == members_.me() ? 50ms : 250ms;
    changed_.notify_all();
    try {
      const std::vector<letter> letters = members_.work();
      if (members_.has_moved()) settle_in();
      for (const letter& each : letters) hear(each);
      work();
    } catch (const std::exception& why) {
      failure_ = std::current_exception();
      return give_up(printable(why.what()));
    }
  }
}

void agent::await(lock& held, const std::function<bool()>& ready) {
  bell_->ring();
  changed_.wait(held, [&] { return failure_ || ready(); });
  if (failure_) std::rethrow_exception(failure_);
}

void agent::send_status(int chair, std::uint64_t edition, bool at_once) {
  if (!at_once && now() < next_status_) return;
  // A relay cannot go on without this, and so hears more often.
  const int slowness = members_.is_fully_linked() ? slowness_among(members_.ranks().size()) : 1;
  next_status_ = now() + slowness * std::chrono::milliseconds(240);
  own_.progress = progress.read();
  for (const int rank : std::set{chair, members_.upstream()}) {
    members_.send(rank, {topic::status, edition, 0, packed(own_)});
  }
}

void agent::check_welcome(const letter& came) const {
  if ((came.number != 0) == stands_) return;
  throw std::runtime_error(stands_ ? "the job there is a single copy, and not one that --stay began"
                                   : "the job there stands, and needs --stay or --publish");
}

}  // namespace cp
