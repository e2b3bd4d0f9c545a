#include "attempt.hpp"

#include <array>
#include <filesystem>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "accounts.hpp"
#include "claim.hpp"
#include "contents.hpp"
#include "destination.hpp"
#include "digest.hpp"
#include "holdings.hpp"
#include "overlap.hpp"
#include "own_files.hpp"
#include "sharing.hpp"
#include "tree_writer.hpp"

namespace cp {
namespace {

/// Comes before a text, which is the manifest or the reason why there is none.
struct opening {
  digest text_hash{};
  std::uint64_t overlap_token = 0;  // these two make the names of claims new
  std::uint64_t writer_token = 0;
  bool has_source = false;
  bool trust_times = false;
  bool sync = false;
  std::array<char, 5> padding{};
};

/// `a/`, `./a` and `a` are the same argument.
bool is_same_argument(const std::string& ours, const std::string& theirs) {
  const auto plain = [](const std::string& path) {
    return (std::filesystem::path(path) / ".").lexically_normal();
  };
  return ours == any_source || plain(ours) == plain(theirs);
}

/// Sets the report's `written_by`, or else its `error`. Every rank calls it.
void choose_writer(coppice::communicator& comm, const destination* place, std::uint64_t token,
                   rank_report& report) {
  descriptor top;
  std::optional<writer_claim> mine;
  try {
    if (place && place->tree()[0].kind == entry_kind::directory) {
      top = make_directory(*place, -1, 0);
      mine.emplace(top.get(), claim_name(".", token));
    } else if (place) {
      place->check_not_refused(0);
      mine.emplace(place->outside(), claim_name(place->name_of(0), token));
    }
    if (mine) mine->make(comm.job_rank(comm.rank()));
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  comm.barrier();
  try {
    if (mine && report.error.empty()) report.written_by = mine->winner();
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  comm.barrier();
}

}  // namespace

void give(coppice::communicator& comm, const settings& asked, source* from, rank_report& report,
          std::atomic<std::uint64_t>& bytes_sent) {
  std::string text = from ? from->tree().encode() : report.path + ": " + report.error;
  std::random_device random;
  std::uniform_int_distribution<std::uint64_t> any_number;
  opening first{.text_hash = digest_of(std::as_bytes(std::span(text))),
                .overlap_token = any_number(random),
                .writer_token = any_number(random),
                .has_source = from != nullptr,
                .trust_times = asked.trust_times,
                .sync = asked.sync};
  comm.broadcast(first, 0);
  share_all(comm, text);
  if (!from) return;
  std::string argument = asked.source;
  std::vector<account> accounts = accounts_of(from->tree());
  share_all(comm, argument);
  share_all(comm, accounts);
  report.problems = from->left_out();
  look_for_overlap(comm, *from, first.overlap_token);
  choose_writer(comm, nullptr, first.writer_token, report);
  const block_set lacking = find_lacking(comm, from->tree(), asked.trust_times, from, nullptr);
  send_blocks(comm, *from, lacking, report.problems, bytes_sent);
}

void take(coppice::communicator& comm, const settings& asked, rank_report& report,
          std::uint64_t& bytes_received) {
  report.error.clear();
  report.written_by = -1;
  report.problems = {};

  opening first;
  comm.broadcast(first, 0);
  std::string text;
  share_all(comm, text);
  if (digest_of(std::as_bytes(std::span(text))) != first.text_hash) {
    throw bad_manifest("it was damaged on its way here");
  }
  if (!first.has_source) {
    report.error = "rank 0 has nothing to give: " + text;
    return;
  }
  manifest tree = manifest::decode(std::exchange(text, {}));
  std::string argument;
  std::vector<account> accounts;
  share_all(comm, argument);
  share_all(comm, accounts);
  renumber(tree, accounts);

  std::optional<destination> place;
  try {
    if (!is_same_argument(asked.source, argument)) {
      throw file_error("this rank waits for " + printable(asked.source) + ", but rank 0 gives " +
                       printable(argument) + "; give - as SOURCE to take any");
    }
    place.emplace(asked.destination, tree);
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  find_overlap(comm, place ? &*place : nullptr, first.overlap_token);
  if (place && place->is_source()) {
    report.written_by = 0;
    place.reset();
  }
  choose_writer(comm, place ? &*place : nullptr, first.writer_token, report);

  const bool trust_times = first.trust_times;
  if (!place || report.written_by != comm.job_rank(comm.rank())) {
    return receive_blocks(comm, tree, find_lacking(comm, tree, trust_times, nullptr, nullptr),
                          nullptr, bytes_received);
  }
  holdings held(*place);
  const block_set lacking = find_lacking(comm, tree, trust_times, nullptr, &held);
  tree_writer writer(*place, held, first.sync || asked.sync, report);
  receive_blocks(comm, tree, lacking, &writer, bytes_received);
  writer.finish();
}

}  // namespace cp
