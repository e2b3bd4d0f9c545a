#include "attempt.hpp"

#include <array>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include "claim.hpp"
#include "contents.hpp"
#include "destination.hpp"
#include "digest.hpp"
#include "holdings.hpp"
#include "tree_writer.hpp"

namespace cp {
namespace {

/// Comes before a text, which is the manifest or the reason why there is none.
struct opening {
  std::uint64_t text_size = 0;
  digest text_hash{};
  std::uint64_t token = 0;
  identity source{};
  bool has_source = false;
  bool trust_times = false;
  bool sync = false;
  std::array<char, 5> padding{};
};

/// Sets the report's `written_by`, or else its `error`. Every rank calls it.
void choose_writer(coppice::communicator& comm, const destination* place, std::uint64_t token,
                   rank_report& report) {
  descriptor top;
  std::optional<claim> mine;
  try {
    const int me = comm.job_rank(comm.rank());
    if (place && place->tree()[0].kind == entry_kind::directory) {
      top = make_directory(*place, -1, 0);
      mine.emplace(top.get(), ".", token, me);
    } else if (place) {
      mine.emplace(place->outside(), place->name_of(0), token, me);
    }
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  comm.barrier();
  try {
    if (mine) report.written_by = mine->winner();
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  comm.barrier();
}

}  // namespace

void give(coppice::communicator& comm, const settings& asked, source* from, rank_report& report,
          std::uint64_t& bytes_sent) {
  std::string text = from ? from->tree().encode() : report.path + ": " + report.error;
  std::random_device random;
  opening first{.text_size = text.size(),
                .text_hash = digest_of(std::as_bytes(std::span(text))),
                .token = std::uniform_int_distribution<std::uint64_t>()(random),
                .source = from ? from->top_identity() : identity{},
                .has_source = from != nullptr,
                .trust_times = asked.trust_times,
                .sync = asked.sync};
  comm.broadcast(first, 0);
  comm.broadcast(text, 0);
  if (!from) return;
  report.problems = from->left_out();
  choose_writer(comm, nullptr, first.token, report);
  const block_set lacking = find_lacking(comm, from->tree(), asked.trust_times, from, nullptr);
  send_blocks(comm, *from, lacking, report.problems, bytes_sent);
}

void take(coppice::communicator& comm, const settings& asked, rank_report& report) {
  report.error.clear();
  report.written_by = -1;
  report.problems = {};

  opening first;
  comm.broadcast(first, 0);
  std::string text(first.text_size, '\0');
  comm.broadcast(text, 0);
  if (digest_of(std::as_bytes(std::span(text))) != first.text_hash) {
    throw bad_manifest("it was damaged on its way here");
  }
  if (!first.has_source) {
    report.error = "rank 0 has nothing to give: " + text;
    return;
  }
  const manifest tree = manifest::decode(std::exchange(text, {}));

  std::optional<destination> place;
  try {
    place.emplace(asked.destination, tree, first.source);
    if (place->is_source()) {
      report.written_by = 0;
      place.reset();
    }
  } catch (const file_error& failure) {
    report.error = failure.what();
  }
  choose_writer(comm, place ? &*place : nullptr, first.token, report);

  const bool trust_times = first.trust_times;
  if (!place || report.written_by != comm.job_rank(comm.rank())) {
    return receive_blocks(comm, tree, find_lacking(comm, tree, trust_times, nullptr, nullptr),
                          nullptr);
  }
  holdings held(*place);
  const block_set lacking = find_lacking(comm, tree, trust_times, nullptr, &held);
  tree_writer writer(*place, held, report);
  receive_blocks(comm, tree, lacking, &writer);
  writer.finish(first.sync);
}

}  // namespace cp
