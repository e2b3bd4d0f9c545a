#include "publisher.hpp"

#include <chrono>
#include <utility>

#include "links.hpp"
#include "overlap.hpp"
#include "own_files.hpp"
#include "wire.hpp"

namespace cp {

publisher::publisher(coppice::communicator comm, const settings& asked, reporter& out)
    : agent(std::move(comm), asked.publishes,
            [](auto /*timeout*/) -> coppice::communicator {
              throw std::runtime_error("it has lost the job");
            }),
      asked_(asked),
      out_(out),
      view_(std::make_unique<progress_view>(asked.progress)),
      chair_([this](int rank, letter message) {
        message.edition = supply_ ? supply_->head().id : 0;
        members_.send(rank, std::move(message));
      }),
      is_welcome_(!stands_) {
  all_.dry_run = asked.options.dry_run;
  all_.ranks = {{.number = own_.number,
                 .host = printable(own_.host.data()),
                 .path = printable(asked.source)}};
  for (int rank = 1; !stands_ && rank < members_.job_size(); ++rank) {
    if (!members_.is_here(rank))
      chair_.note_missed(rank, "", "it had not come when the job started");
  }
  members_.has_moved();
  settle_in();
  sum_up();
  start();
}

outcome publisher::run() {
  using namespace std::chrono_literals;
  publish(list_source());
  supply_->hash();
  lock held(mutex_);
  await(held, [&] { return is_over_; });
  view_.reset();
  sum_up();
  if (!all_.ranks[0].error.empty()) all_.result = outcome::failed;
  out_.conclude(all_);
  if (stands_) return all_.result;
  // Only now may a rank leave with an error, at which a launcher would end the job.
  chair_.send_verdicts(all_);
  const instant latest = now() + 10s;
  await(held, [&] { return members_.ranks().size() == 1 || now() > latest; });
  return all_.result;
}

listing publisher::list_source() {
  listing told{.options = asked_.options,
               .overlap_token = new_token(),
               .writer_token = new_token(),
               .source = asked_.source,
               .rules = asked_.rules.encode()};
  try {
    if (asked_.source == any_source) throw file_error("rank 0 needs a path as its SOURCE");
    if (const lock held(mutex_); members_.job_size() == 1) {
      throw file_error(
          "nothing was copied, since this is the only rank: start one on each machine");
    }
    source_ = std::make_shared<source>(asked_);
  } catch (const std::runtime_error& failure) {
    const lock held(mutex_);
    all_.ranks[0].error = failure.what();
    told.error = all_.ranks[0].path + ": " + failure.what();
    return told;
  }
  const manifest& tree = source_->tree();
  told.is_whole = source_->left_out().count == 0 && source_->closed_files().empty();
  told.tree = tree.encode();
  told.accounts = accounts_of(tree);
  told.identities = source_->identities();
  problem_list warnings = stray_links(tree);

  const lock held(mutex_);
  all_.count(tree);
  all_.ranks[0].warnings = std::move(warnings);
  left_out_ = source_->left_out();
  for (const std::size_t index : source_->closed_files()) {
    left_out_.add(tree.path_of(index), "cannot read it: Permission denied");
  }
  return told;
}

void publisher::publish(const listing& told) {
  lock held(mutex_);
  await(held, [&] { return is_welcome_ || is_over_; });
  const edition name = latest_.next(members_.me());
  held.unlock();
  auto made = std::make_shared<supply>(told, source_, name, out_.bytes_sent);
  held.lock();
  supply_ = std::move(made);
  if (is_over_) return supply_->stop();
  if (stands_ && !source_) return give_up(all_.ranks[0].error);  // the last version stays

  const bool reads_little = asked_.options.trust_times || asked_.options.dry_run;
  // Whoever comes after the publisher has gone needs all hashes, and so does a relay.
  if (!reads_little || stands_ || !members_.is_fully_linked()) supply_->demand_all();
  chair_.open(
      [this](std::uint64_t token, std::vector<std::int64_t> numbers) {
        return std::async(std::launch::async, [this, token, askers = std::move(numbers)] {
          const std::scoped_lock turn(searching_);
          return search_source(*source_, token, askers);
        });
      },
      told.overlap_token);
  progress.begin(phase::sending, all_.bytes);
  if (view_) view_->begin_sending(all_.bytes);
  sum_up();
  offer();
}

void publisher::offer() {
  members_.replicate(supply_);
  members_.send_to_others({topic::offer, 0, 0, packed(supply_->head())});
}

void publisher::sum_up() {
  all_.ranks[0].problems = left_out_;
  if (supply_ && source_) supply_->add_problems(all_.ranks[0].problems);
  chair_.sum_up(all_);
  out_.update(all_);
}

void publisher::settle_in() {
  members_.send_to_others(stands_ ? letter{topic::guest}
                                  : letter{topic::welcome, 0, 0, packed(std::vector<status>())});
  if (is_over_) return;
  for (const int rank : members_.ranks()) {
    if (rank != members_.me() && !members_.is_guest(rank)) chair_.admit(rank);
  }
  if (supply_) offer();
}

void publisher::hear(const letter& came) {
  if (came.what >= topic::lost) {
    const int rank = static_cast<int>(came.number);
    // One that left before it said a word may be a publisher, and is as if it had left earlier.
    const bool is_unknown = stands_ && came.what == topic::lost && !chair_.has_heard(rank);
    return is_unknown ? chair_.dismiss(rank) : chair_.lose(came);
  }
  if (came.what == topic::guest) return chair_.dismiss(came.from);
  if (came.what == topic::refusal) return give_up("most of the job's receivers are out of reach");
  if (came.what == topic::welcome) {
    check_welcome(came);
    std::vector<status> absent;
    unpack(came.text, absent);
    if (std::exchange(is_welcome_, true)) return;
    for (const status& each : absent) {
      chair_.note_missed(each.number, printable(each.host.data()),
                         "it is silent, and will catch up when it is back");
    }
  } else if (came.what == topic::offer) {
    edition other;
    unpack(came.text, other);
    if (other.is_after(latest_)) latest_ = other;
    if (other.publisher != members_.me()) chair_.dismiss(static_cast<int>(other.publisher));
  } else if (came.what == topic::status || (supply_ && came.edition == supply_->head().id)) {
    if (came.what != topic::demand) {
      // A status is of use only if it concerns no other edition.
      const bool fits = came.edition == (supply_ ? supply_->head().id : 0);
      return fits ? chair_.hear(came.from, came) : chair_.note_heard(came.from);
    }
    std::vector<std::uint32_t> pages;
    unpack(came.text, pages);
    supply_->demand(pages);
  }
}

void publisher::work() {
  if (is_over_) return;
  if (stands_) send_status(members_.leader(), 0);
  if (members_.is_joining()) return give_up("the job went on without this publisher");
  if (supply_ && latest_.is_after(supply_->head())) return give_up("a later version has come");
  if (const std::string why = members_.running() ? members_.running()->failure() : "";
      !why.empty()) {
    return give_up(why);
  }
  if (stands_ && members_.leader() == members_.me())
    is_welcome_ = true;  // nobody is left to say so
  chair_.work();
  if (view_ && view_->is_due()) {
    if (chair_.has_news()) sum_up();
    if (supply_) progress.reach(out_.bytes_sent);
    std::vector<progress_view::row> rows = chair_.rows();
    rows.insert(rows.begin(), {own_.number, all_.ranks[0].host, progress.read(), false, false});
    view_->show(rows, all_.elapsed());
  }
  if (!supply_ || !chair_.has_all_reports() || !members_.close_door()) return;
  is_over_ = true;
  supply_->stop();
}

void publisher::give_up(const std::string& cause) {
  all_.give_up(cause);
  is_over_ = true;
  members_.close_door();
  if (supply_) supply_->stop();
}

}  // namespace cp
