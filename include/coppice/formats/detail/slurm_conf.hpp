// Slurm's topology.conf with the files that it includes, and the output of scontrol show topology.
#pragma once

#include <sys/stat.h>
#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/slurm_topology.hpp>
#include <coppice/formats/detail/text_file.hpp>

#include <algorithm>
#include <cerrno>
#include <list>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Text in memory may be anybody's, so it gets no file opened.
enum class text_origin { memory, file };

/// The file that a line such as "Include racks.conf" names, or nothing.
[[gnu::cold]] inline std::string_view included_by(std::string_view line) {
  if (!is_among(take_until(line, " \t"), "include")) return {};
  line = trimmed(line);
  if (line.size() > 2 && line.front() == '"' && line.back() == '"') {
    return line.substr(1, line.size() - 2);
  }
  const bool is_hostfile = is_among(line.substr(0, line.find('=')), "slots max_slots cpu count");
  return is_hostfile || line.find_first_of(" \t,;") != std::string_view::npos ? "" : line;
}

class slurm_conf_reader {
 public:
  static constexpr const char* keys =
      "switchname blockname ringname torusname nodes switches linkspeed blocksizes";

  slurm_conf_reader(const import_draft& draft, text_origin from)
      : draft_(draft), topology_(draft), from_(from) {}

  [[gnu::cold]] void read(std::string& text) {
    bytes_ = text.size();
    const std::string& path = draft_.net.source;
    struct stat about{};
    if (from_ == text_origin::file && path == folder_of(path) + "topology.conf" &&
        exists(folder_of(path) + "topology.yaml", about)) {
      draft_.assume("this file is right, though Slurm reads the topology.yaml beside it instead");
    }
    if (from_ == text_origin::file) exists(path, about);
    open_.emplace_back(about.st_dev, about.st_ino);
    read_lines(draft_, text);
    topology_.finish();
  }

 private:
  static constexpr const char* keys_of_scontrol =
      "level blockindex blocksize ringindex ringsize dims";
  static constexpr std::size_t deepest = 16;
  static constexpr std::size_t most_files = 4096;

  struct included_file {
    included_file(const std::string& path, std::vector<std::string>& assumptions)
        : draft{named, assumptions} {
      named.source = path;
    }

    network_description named;  // only for its name in messages
    import_draft draft;
    std::string text;
  };

  static std::string folder_of(const std::string& path) {
    return path.substr(0, path.rfind('/') + 1);
  }

  static bool exists(const std::string& path, struct stat& about) {
    return ::stat(path.c_str(), &about) == 0;
  }

  [[gnu::cold]] void read_lines(const import_draft& file, std::string& text) {
    std::string_view rest = text;
    for (int line = 1; !rest.empty(); ++line) {
      const int first_line = line;
      const bool has_prompt = has(rest.substr(0, rest.find('\n')), "scontrol show topo");
      std::string_view whole = take_line(rest);
      for (; whole.ends_with('\\'); ++line) {  // the next line continues it
        const char* const gap = &whole.back();
        const std::string_view more = take_line(rest);
        const char* const resume = more.empty() ? gap + 1 : more.data();
        std::fill_n(text.data() + (gap - text.data()), resume - gap, ' ');
        whole = {whole.data(), resume + more.size()};  // NOLINT(*-data-usage): a range
      }
      whole = trimmed(whole);
      if (is_among(whole.substr(0, whole.find_first_of(" \t")), "include")) {
        include(file, {"Include", included_by(whole), first_line});
      } else if (!has_prompt || has(whole, "=")) {
        read_line(file, whole, first_line);
      }
    }
  }

  /// A relative path starts beside the file that has it, or else beside the main file.
  [[gnu::cold]] std::string locate(const import_draft& file, const field& item,
                                   struct stat& about) const {
    const bool is_absolute = item.value.starts_with('/');
    std::string near = concat({is_absolute ? "" : folder_of(file.net.source), item.value});
    std::string far = concat({is_absolute ? "" : folder_of(draft_.net.source), item.value});
    struct stat about_far{};
    const bool is_far = exists(far, about_far);
    if (!exists(near, about)) {
      const std::string cause = std::generic_category().message(errno);
      if (!is_far) file.refuse(item, concat({"cannot be read at \"", near, "\": ", cause}));
      about = about_far;
      return far;
    }
    if (is_far && (about.st_dev != about_far.st_dev || about.st_ino != about_far.st_ino)) {
      draft_.assume_of(
          "an Include such as {} means the file beside it, not that beside the main one",
          item.value);
    }
    return near;
  }

  [[gnu::cold]] void include(const import_draft& file, const field& item) {
    if (item.value.empty()) file.refuse(item.line, {"Include needs the name of one file"});
    if (from_ != text_origin::file)
      file.refuse(item, "is followed only in a file, and not in text");
    if (has(item.value, "%c")) {
      file.refuse(item, "needs the ClusterName of slurm.conf; write that in place of %c");
    }
    struct stat about{};
    const std::string path = locate(file, item, about);
    // A pipe or a device might never end.
    if (!S_ISREG(about.st_mode)) file.refuse(item, "is not a regular file");
    const std::pair identity(about.st_dev, about.st_ino);
    if (std::ranges::find(open_, identity) != open_.end()) {
      file.refuse(item, "makes a loop: that file is already being read");
    }
    if (open_.size() > deepest) file.refuse(item, "nests more than 16 deep");
    if (files_.size() == most_files) file.refuse(item, "passes the limit of 4096 included files");
    bytes_ += about.st_size;
    if (bytes_ > largest_file) file.refuse(item, "makes the files larger than 32 MiB together");
    included_file& added = files_.emplace_back(path, draft_.assumptions);
    try {
      added.text = checked_text(read_text_file(path), added.named);
    } catch (const error& complaint) {
      file.refuse(item.line, {complaint.what()});
    }
    tidy_spaces(added.text);
    open_.push_back(identity);
    read_lines(added.draft, added.text);
    open_.pop_back();
  }

  [[gnu::cold]] void read_line(const import_draft& file, std::string_view rest, int line) {
    slurm_group entry{&file};
    bool has_level = false;
    while (!rest.empty()) {
      field item = take_setting(rest, line);
      if (is_among(item.key, "aggregatedblock")) {  // scontrol's account of BlockSizes
        assume_no_sizes();
        return;
      }
      if (!is_among(item.key, keys) && !is_among(item.key, keys_of_scontrol)) {
        file.refuse_key(item,
                        "topology.conf has SwitchName, BlockName, RingName, Nodes, Switches, "
                        "LinkSpeed, BlockSizes and Include");
      }
      if (has(item.value, "=")) file.refuse(item, "runs into the next key");
      has_level = has_level || is_among(item.key, "level");
      if (is_among(item.key, keys_of_scontrol)) continue;
      if (is_among(item.key, "linkspeed blocksizes")) {
        assume_no_sizes();
        continue;
      }
      field* slot = &entry.name;
      if (is_among(item.key, "nodes")) slot = &entry.nodes;
      if (is_among(item.key, "switches")) slot = &entry.switches;
      if (slot->line != 0) file.refuse(item, "repeats what this line has said");
      if (item.value == "(null)") item.value = {};
      *slot = item;
    }
    if (entry.name.line == 0) {
      if (entry.nodes.line + entry.switches.line == 0) return;
      file.refuse(entry.nodes.line != 0 ? entry.nodes : entry.switches, "has no SwitchName");
    }
    entry.is_switch = is_among(entry.name.key, "switchname");
    entry.sums_up = has_level && !entry.switches.value.empty();
    topology_.add(entry);
  }

  void assume_no_sizes() const {
    draft_.assume("LinkSpeed, which has no unit, and BlockSizes are not used");
  }

  const import_draft& draft_;
  slurm_topology topology_;
  text_origin from_;
  std::list<included_file> files_;
  std::vector<std::pair<dev_t, ino_t>> open_;
  std::size_t bytes_ = 0;
};

}  // namespace coppice::detail
