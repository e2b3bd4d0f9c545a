#include "contents.hpp"

#include <atomic>

#include "cores.hpp"

namespace cp {
namespace {

/// Returns false if the source has withdrawn the file.
bool receive_file(std::size_t index, intake& coming, const holdings& held, tree_writer& writer,
                  meter& progress) {
  const manifest& tree = coming.plan().tree();
  block_address at{index, 0, tree.first_block_of(index)};
  for (; at.block < tree[index].blocks(); ++at.block, ++at.number) {
    coming.pass(at.number);
    if (held.is_refused(index) || held.block_of(index, at.block).from != origin::nowhere) {
      const bool is_vouched_for = held.is_refused(index) || held.is_trusted(index) ||
                                  at.block + 1 < tree[index].blocks() ||
                                  coming.await_hash(at.number) != digest{};
      if (!is_vouched_for) return false;
      writer.add_held_block(at.block);
      continue;
    }
    const std::optional<std::span<const std::byte>> data = coming.await_block(at);
    if (!data) return false;
    writer.add_sent_block(*data, coming.await_hash(at.number));
    progress.advance(data->size());
    if (writer.has_given_up()) break;
  }
  return true;
}

}  // namespace

std::vector<std::uint32_t> pages_needed(const chunk_plan& plan, const holdings& held,
                                        bool dry_run) {
  std::vector<std::uint32_t> pages;
  for (const chunk_plan::run& page : plan.pages()) {
    bool needed = false;
    plan.for_blocks(page, [&](const block_address& at) {
      if (held.is_trusted(at.index) || held.is_refused(at.index)) return;
      needed = needed || !dry_run || held.of(at.index).has_any();
    });
    if (needed) pages.push_back(page.page);
  }
  return pages;
}

void compare_blocks(intake& coming, holdings& held, meter& progress) {
  const chunk_plan& plan = coming.plan();
  std::vector<const chunk_plan::run*> pages;
  std::uint64_t bytes = 0;
  for (const chunk_plan::run& page : plan.pages()) {
    plan.for_blocks(page, [&](const block_address& at) {
      if (!held.is_doubtful(at.number)) return;
      if (pages.empty() || pages.back() != &page) pages.push_back(&page);
      bytes += plan.bytes_in(at);
    });
  }
  progress.begin(phase::comparing, bytes);
  std::atomic<std::size_t> next = 0;
  on_several_cores(pages.size(), [&] {
    holdings::reader files(held);
    std::vector<std::pair<block_address, holdings::hashes>> found;
    for (std::size_t turn = next++; turn < pages.size(); turn = next++) {
      found.clear();
      plan.for_blocks(*pages[turn], [&](const block_address& at) {
        if (!held.is_doubtful(at.number)) return;
        found.emplace_back(at, files.hash(at.index, at.block));
        progress.advance(plan.bytes_in(at));
      });
      for (const auto& [at, here] : found)
        held.judge(at.number, here, coming.await_hash(at.number));
    }
  });
}

void receive_blocks(intake& coming, const holdings& held, tree_writer& writer, meter& progress) {
  progress.begin(phase::receiving, coming.fetch(held));
  const manifest& tree = coming.plan().tree();
  for (std::size_t index = 0; index < tree.size() && !writer.has_given_up(); ++index) {
    writer.begin(index);
    receive_file(index, coming, held, writer, progress) ? writer.end() : writer.withdraw();
  }
  if (!writer.has_given_up()) coming.pass(tree.blocks());
}

}  // namespace cp
