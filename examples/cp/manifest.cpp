// On the wire, an entry is these numbers and texts. A number has seven bits in each byte, the low
// ones first, and a text follows its length.
//
//   depth, mode × 4 + kind, length of the name's start that the previous name has too, rest of the
//   name, seconds, owner and group, each XOR the previous entry's, nanoseconds
//   of a file: size; 0, or if it is sparse 1 + the number of holes; for each, the blocks before it
//   since the last one, and its own
//   of a directory: 1 if it is incomplete, or 0
//   of a link: target
//   of a hard link: the index of its file
#include "manifest.hpp"

#include <unistd.h>

#include <limits>
#include <utility>

namespace cp {
namespace {

constexpr std::size_t longest_name = 1024;  // some file systems count 255 characters, not bytes
constexpr std::size_t longest_target = 4096;
constexpr std::uint64_t most_bytes = std::uint64_t{1} << 52U;
constexpr unsigned all_mode_bits = 07777;

void put_number(std::string& out, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) out += static_cast<char>(number | 0x80U);
  out += static_cast<char>(number);
}

void put_text(std::string& out, std::string_view text) {
  put_number(out, text.size());
  out += text;
}

std::uint64_t take_number(std::string_view& in,
                          std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    if (in.empty()) throw bad_manifest("it is cut short");
    const std::uint64_t byte = static_cast<unsigned char>(in.front());
    in.remove_prefix(1);
    if (shift == 63 && byte > 1) break;
    number |= (byte & 0x7fU) << shift;
    if (number > most) break;
    if (byte < 0x80) return number;
  }
  throw bad_manifest("a number is too large");
}

std::string_view take_text(std::string_view& in) {
  const std::uint64_t length = take_number(in);
  if (length > in.size()) throw bad_manifest("it is cut short");
  const std::string_view text = in.substr(0, length);
  in.remove_prefix(length);
  return text;
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= longest_name && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos &&
         !name.starts_with(own_prefix);
}

bool is_target(std::string_view target) {
  return !target.empty() && target.size() <= longest_target &&
         target.find('\0') == std::string_view::npos;
}

bool has_valid_holes(const entry& file) {
  std::uint64_t reached = 0;
  for (const block_range& hole : file.holes) {
    if (!file.sparse || hole.first < reached || hole.end <= hole.first) return false;
    reached = hole.end;
  }
  return reached <= (file.size == 0 ? 0 : file.blocks());
}

void put_holes(std::string& out, const entry& file) {
  put_number(out, file.sparse ? file.holes.size() + 1 : 0);
  std::uint64_t reached = 0;
  for (const block_range& hole : file.holes) {
    put_number(out, hole.first - std::exchange(reached, hole.end));
    put_number(out, hole.end - hole.first);
  }
}

void take_holes(std::string_view& in, entry& file) {
  std::uint64_t left = take_number(in);
  file.sparse = left > 0;
  for (std::uint64_t reached = 0; left > 1; --left) {
    const std::uint64_t first = reached + take_number(in, file.blocks() - reached);
    reached = first + take_number(in, file.blocks() - first);
    file.holes.push_back({first, reached});
  }
}

}  // namespace

void manifest::add(entry next, std::size_t depth) {
  if (nodes_.empty()) {
    if (depth != 0 || !next.name.empty() || next.kind == entry_kind::link) {
      throw bad_manifest("it does not begin with a file or a directory");
    }
  } else if (depth == 0 || depth > lineage_.size() ||
             (*this)[lineage_[depth - 1]].kind != entry_kind::directory) {
    throw bad_manifest("an entry lies in no directory");
  } else if (!is_plain_name(next.name)) {
    throw bad_manifest("a name could lead outside its directory, or is reserved");
  } else if (depth < lineage_.size() && next.name <= (*this)[lineage_[depth]].name) {
    throw bad_manifest("a name is repeated or out of order");
  }
  if (next.kind == entry_kind::link && !is_target(next.target)) {
    throw bad_manifest("a link has no valid target");
  }
  if (next.kind == entry_kind::hard_link &&
      (next.same_as >= size() || (*this)[next.same_as].kind != entry_kind::file)) {
    throw bad_manifest("a hard link names no earlier file");
  }
  if (!has_valid_holes(next)) throw bad_manifest("a hole is empty or out of place");
  if (next.size > most_bytes - bytes_) throw bad_manifest("its files exceed 4 PiB");

  lineage_.resize(depth);
  const std::size_t parent = depth == 0 ? 0 : lineage_.back();
  lineage_.push_back(nodes_.size());
  bytes_ += next.size;
  const std::uint64_t first_block = std::exchange(blocks_, blocks_ + next.blocks());
  nodes_.push_back({std::move(next), parent, depth, first_block});
}

std::string manifest::path_of(std::size_t index) const {
  if (index == 0) return ".";
  std::vector<std::size_t> way;
  for (; index != 0; index = parent_of(index)) way.push_back(index);
  std::string path;
  for (; !way.empty(); way.pop_back()) {
    if (!path.empty()) path += '/';
    path += (*this)[way.back()].name;
  }
  return path;
}

std::string manifest::encode() const {
  std::string out;
  const entry nothing;
  const entry* previous = &nothing;
  for (const node& each : nodes_) {
    const entry& next = each.what;
    const std::size_t shared =
        std::ranges::mismatch(next.name, previous->name).in1 - next.name.begin();
    put_number(out, each.depth);
    put_number(out, next.mode * 4U + static_cast<unsigned>(next.kind));
    put_number(out, shared);
    put_text(out, std::string_view(next.name).substr(shared));
    put_number(out, static_cast<std::uint64_t>(next.seconds ^ previous->seconds));
    put_number(out, next.owner ^ previous->owner);
    put_number(out, next.group ^ previous->group);
    put_number(out, next.nanoseconds);
    if (next.kind == entry_kind::link) put_text(out, next.target);
    if (next.kind == entry_kind::hard_link) put_number(out, next.same_as);
    if (next.kind == entry_kind::file) {
      put_number(out, next.size);
      put_holes(out, next);
    }
    if (next.kind == entry_kind::directory) put_number(out, next.incomplete ? 1 : 0);
    previous = &next;
  }
  return out;
}

manifest manifest::decode(std::string_view bytes) {
  manifest result;
  const entry nothing;
  do {
    const entry& previous = result.size() == 0 ? nothing : result[result.size() - 1];
    entry next;
    const std::uint64_t depth = take_number(bytes);
    const std::uint64_t mode_and_kind = take_number(bytes, all_mode_bits * 4 + 3);
    next.mode = static_cast<std::uint16_t>(mode_and_kind / 4);
    next.kind = static_cast<entry_kind>(mode_and_kind % 4);
    next.name = previous.name.substr(0, take_number(bytes, previous.name.size()));
    next.name += take_text(bytes);
    next.seconds = static_cast<std::int64_t>(take_number(bytes)) ^ previous.seconds;
    next.owner = static_cast<std::uint32_t>(take_number(bytes, no_id)) ^ previous.owner;
    next.group = static_cast<std::uint32_t>(take_number(bytes, no_id)) ^ previous.group;
    next.nanoseconds = static_cast<std::uint32_t>(take_number(bytes, 999'999'999));
    if (next.kind == entry_kind::link) next.target = take_text(bytes);
    if (next.kind == entry_kind::hard_link) next.same_as = take_number(bytes, result.size());
    if (next.kind == entry_kind::file) {
      next.size = take_number(bytes);
      take_holes(bytes, next);
    }
    if (next.kind == entry_kind::directory) next.incomplete = take_number(bytes, 1) == 1;
    result.add(std::move(next), depth);
  } while (!bytes.empty());
  return result;
}

void check_fits_in_memory(const manifest& tree) {
  constexpr std::uint64_t for_each_block = 50;
  const auto memory = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) *
                      static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  if (tree.blocks() <= memory / for_each_block) return;
  throw bad_manifest("its " + std::to_string(tree.blocks()) +
                     " blocks need more memory than this host has");
}

}  // namespace cp
