// The stream holds each lacking block's hash and then its bytes, with nothing between the files. A
// hash of zeros has no bytes after it, and withdraws the rest of its file.
#include "contents.hpp"

#include <coppice/runtime/broadcast_stream.hpp>

#include <functional>
#include <optional>
#include <stdexcept>
#include <vector>

#include "digest.hpp"
#include "progress.hpp"
#include "sent_counter.hpp"
#include "snapshot.hpp"

namespace cp {
namespace {

struct block_address {
  std::size_t index;
  std::uint64_t block;
};

/// Calls `visit` with each block whose number is `chosen`.
template <class Choice, class Visitor>
void for_blocks(const manifest& tree, Choice chosen, Visitor visit) {
  for (std::size_t index = 0; index < tree.size(); ++index) {
    for (std::uint64_t block = 0; block < tree[index].blocks(); ++block) {
      if (chosen(tree.first_block_of(index) + block)) visit(block_address{index, block});
    }
  }
}

template <class Choice>
std::uint64_t bytes_of(const manifest& tree, Choice chosen) {
  std::uint64_t bytes = 0;
  for_blocks(tree, chosen, [&](block_address at) { bytes += tree[at.index].length_of(at.block); });
  return bytes;
}

/// All ranks hash the blocks at the same time. Returns the positions of those that someone lacks.
block_set compare(coppice::communicator& comm, std::span<const block_address> blocks, source* from,
                  holdings* held) {
  std::vector<digest> right(blocks.size());
  std::vector<holdings::hashes> here(blocks.size());
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (held) here[i] = held->hash(blocks[i].index, blocks[i].block);
    try {
      if (from) right[i] = digest_of(from->read(blocks[i].index, blocks[i].block));
    } catch (const file_error&) {
      right[i] = {};  // so it will be asked for, and reported then
    }
  }
  comm.broadcast(right, 0);
  block_set lacking(blocks.size());
  for (std::size_t i = 0; held && i < blocks.size(); ++i) {
    if (held->lacks(blocks[i].index, blocks[i].block, here[i], right[i])) lacking.add(i);
  }
  comm.allreduce(lacking.words(), std::bit_or{});
  return lacking;
}

template <class Data>
void read_all(coppice::broadcast_reader& stream, Data&& data) {
  if (stream.read(data) != std::span(data).size_bytes()) {
    throw std::runtime_error("rank 0 sent less than it had listed");
  }
}

}  // namespace

block_set find_lacking(coppice::communicator& comm, const manifest& tree,
                       const shared_options& options, source* from, holdings* held,
                       meter& progress) {
  block_set lacking(tree.blocks());
  block_set doubtful(tree.blocks());
  if (held) held->survey(options.trust_times, lacking, doubtful);
  coppice::request first = comm.iallreduce(lacking.words(), std::bit_or{});
  comm.allreduce(doubtful.words(), std::bit_or{});
  first.wait();

  // A round is long beside a round trip, and bounds both memory and the others' wait.
  constexpr std::uint64_t round_bytes = std::uint64_t{256} << 20U;
  constexpr std::size_t round_blocks = 16384;
  const auto undecided = [&](std::uint64_t number) {
    return doubtful.contains(number) && (options.dry_run || !lacking.contains(number));
  };
  progress_bar bar(progress, phase::comparing, bytes_of(tree, undecided));
  std::vector<block_address> round;
  std::uint64_t bytes = 0;
  const auto decide = [&] {
    const block_set wrong = compare(comm, round, from, held);
    for (std::size_t i = 0; i < round.size(); ++i) {
      if (wrong.contains(i)) lacking.add(tree.first_block_of(round[i].index) + round[i].block);
    }
    round.clear();
    bar.advance(std::exchange(bytes, 0));
  };
  for_blocks(tree, undecided, [&](block_address at) {
    round.push_back(at);
    bytes += tree[at.index].length_of(at.block);
    if (bytes >= round_bytes || round.size() == round_blocks) decide();
  });
  if (!round.empty()) decide();
  return lacking;
}

void send_blocks(coppice::communicator& comm, source& from, const block_set& lacking,
                 problem_list& problems, std::atomic<std::uint64_t>& bytes_sent, meter& progress) {
  const manifest& tree = from.tree();
  const auto is_lacking = [&](std::uint64_t number) { return lacking.contains(number); };
  progress_bar bar(progress, phase::sending, bytes_of(tree, is_lacking));
  sent_counter counter(bytes_sent);
  coppice::broadcast_writer stream(comm, {}, [&](std::size_t bytes) { counter.note_sent(bytes); });
  std::optional<snapshot> file;  // empty once it is withdrawn
  std::size_t begun = tree.size();
  for_blocks(tree, is_lacking, [&](block_address at) {
    bar.advance(tree[at.index].length_of(at.block));
    if (std::exchange(begun, at.index) != at.index) file.emplace(from, at.index, lacking);
    if (!file) return;
    try {
      const std::span<const std::byte> data = file->next();
      counter.add_block(sizeof(digest) + data.size(), data.size());
      stream.write(digest_of(data));
      stream.write(data);
    } catch (const file_error& failure) {
      problems.add(tree.path_of(at.index), failure.what());
      counter.add_block(sizeof(digest), 0);
      stream.write(digest{});
      file.reset();
    }
  });
  stream.close();
}

void receive_blocks(coppice::communicator& comm, const manifest& tree, const block_set& lacking,
                    tree_writer* writer, std::uint64_t& bytes_received, meter& progress) {
  const auto is_lacking = [&](std::uint64_t number) { return lacking.contains(number); };
  progress.begin(phase::receiving, bytes_of(tree, is_lacking));
  coppice::broadcast_reader stream(comm, 0);
  std::vector<std::byte> buffer(block_size);
  const auto take = [&](std::size_t index, std::uint64_t block) {
    if (!lacking.contains(tree.first_block_of(index) + block)) {
      if (writer) writer->add_held_block(block);
      return true;
    }
    digest hash{};
    read_all(stream, hash);
    if (hash == digest{}) return false;
    const std::span data = std::span(buffer).first(tree[index].length_of(block));
    read_all(stream, data);
    bytes_received += data.size();
    if (writer) writer->add_sent_block(data, hash);
    progress.advance(data.size());
    return true;
  };
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (writer) writer->begin(index);
    bool whole = true;
    for (std::uint64_t block = 0; whole && block < tree[index].blocks(); ++block) {
      whole = take(index, block);
    }
    if (writer) whole ? writer->end() : writer->withdraw();
  }
  if (stream.read(buffer) != 0) throw std::runtime_error("rank 0 sent more than it had listed");
}

}  // namespace cp
