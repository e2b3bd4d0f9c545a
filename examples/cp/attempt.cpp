#include "attempt.hpp"

#include <array>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "accounts.hpp"
#include "contents.hpp"
#include "digest.hpp"
#include "links.hpp"
#include "overlap.hpp"
#include "receiver.hpp"
#include "sharing.hpp"
#include "writer_choice.hpp"

namespace cp {
namespace {

/// Comes before a text, which is the manifest or the reason why there is none.
struct opening {
  digest text_hash{};
  std::uint64_t overlap_token = 0;  // these two make the names of claims new
  std::uint64_t writer_token = 0;
  shared_options options{};
  bool has_source = false;
  bool is_whole = false;
  std::array<char, 1> padding{};
};

}  // namespace

void give(coppice::communicator& comm, const settings& asked, source* from, rank_report& report,
          std::atomic<std::uint64_t>& bytes_sent, meter& progress) {
  std::string text = from ? from->tree().encode() : report.path + ": " + report.error;
  std::random_device random;
  std::uniform_int_distribution<std::uint64_t> any_number;
  opening first{
      .text_hash = digest_of(std::as_bytes(std::span(text))),
      .overlap_token = any_number(random),
      .writer_token = any_number(random),
      .options = asked.options,
      .has_source = from != nullptr,
      .is_whole = from != nullptr && from->left_out().count == 0 && from->closed_files().empty()};
  comm.broadcast(first, 0);
  share_all(comm, text);
  if (!from) return;
  std::string argument = asked.source;
  std::string rules = asked.rules.encode();
  std::vector<account> accounts = accounts_of(from->tree());
  share_all(comm, argument);
  share_all(comm, rules);
  share_all(comm, accounts);
  report.problems = from->left_out();
  report.warnings = stray_links(from->tree());
  look_for_overlap(comm, *from, first.overlap_token);
  if (!asked.options.dry_run) choose_writer(comm, {}, first.writer_token, report);
  const block_set lacking =
      find_lacking(comm, from->tree(), asked.options, from, nullptr, progress);
  if (!asked.options.dry_run) {
    return send_blocks(comm, *from, lacking, report.problems, bytes_sent, progress);
  }
  for (const std::size_t index : from->closed_files()) {
    report.problems.add(from->tree().path_of(index), "cannot read it: Permission denied");
  }
}

taken take(coppice::communicator& comm, const settings& asked, rank_report& report,
           std::uint64_t& bytes_received, meter& progress) {
  report.error.clear();
  report.written_by = -1;
  report.problems = {};
  report.warnings = {};
  report.would.reset();

  opening first;
  comm.broadcast(first, 0);
  std::string text;
  share_all(comm, text);
  if (digest_of(std::as_bytes(std::span(text))) != first.text_hash) {
    throw bad_manifest("it was damaged on its way here");
  }
  if (!first.has_source) {
    report.error = "rank 0 has nothing to give: " + text;
    return {};
  }
  manifest tree = manifest::decode(std::exchange(text, {}));
  std::string argument;
  std::string rules;
  std::vector<account> accounts;
  share_all(comm, argument);
  share_all(comm, rules);
  share_all(comm, accounts);
  renumber(tree, accounts);

  const offer given{first.options,       argument,          filter::decode(rules), first.is_whole,
                    first.overlap_token, first.writer_token};
  const bool in_place = receiver(comm, asked, given, tree, report, progress).run(bytes_received);
  return {argument, first.options.dry_run, in_place};
}

}  // namespace cp
