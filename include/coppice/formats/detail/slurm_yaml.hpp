// Slurm's topology.yaml: a list of topologies, of which one is read.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/slurm_topology.hpp>
#include <coppice/formats/detail/yaml.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// A path such as "topology.yaml#gpu", which picks one of the file's topologies.
struct topology_path {
  std::string_view file;
  std::string_view topology;

  [[gnu::cold]] explicit topology_path(std::string_view path) : file(path) {
    const std::size_t mark = path.rfind('#');
    if (mark == std::string_view::npos || has(path.substr(mark), "/")) return;
    if (!is_yaml(path.substr(0, mark))) return;
    file = path.substr(0, mark);
    topology = path.substr(mark + 1);
  }

  static bool is_yaml(std::string_view name) {
    return name.ends_with(".yaml") || name.ends_with(".yml");
  }
};

/// Whether the line is like "- topology: main". In a file with YAML's ending, less will do.
[[gnu::cold]] inline bool is_slurm_yaml(std::string_view line, std::string_view path) {
  const bool opens = std::string_view("-[{").find(line.front()) != std::string_view::npos;
  if (topology_path::is_yaml(topology_path(path).file) &&
      (opens || line.starts_with('%') || line.ends_with(':') || has(line, ": "))) {
    return true;
  }
  skip_any(line, "-[{ \t");
  const bool quoted = skip(line, '"') || skip(line, '\'');
  const std::string_view key = take_until(line, ":\"' \t");
  if (quoted ? !skip(line, '"') && !skip(line, '\'') : !opens) return false;
  return trimmed(line).starts_with(':') &&
         is_among(key, "topology cluster_default tree block flat ring torus3d switch");
}

class slurm_yaml_reader {
 public:
  explicit slurm_yaml_reader(const import_draft& draft) : draft_(draft) {}

  [[gnu::cold]] void read(const yaml_tree& document) {
    if (document.empty() || document.front().empty()) draft_.refuse(0, {"it has no topology"});
    const yaml_value& root = document.front();
    if (root.is != yaml_value::list) {
      draft_.refuse(root.line, {"topology.yaml must be a list, each of whose items starts like "
                                "\"- topology: NAME\""});
    }
    for (const yaml_value* item : root.items) read_topology(*item);
    const topology& chosen = choose();
    slurm_topology places(draft_);
    if (chosen.type == nullptr) {  // it lists no nodes, but the others may
      for (const topology& other : topologies_) read_groups(other);
      return places.finish_flat(groups_);
    }
    read_groups(chosen);
    for (const slurm_group& group : groups_) places.add(group);
    places.finish();
  }

 private:
  /// The keys of a type of topology.
  struct type_keys {
    const char* type;
    const char* list;
    const char* beside_list;
    const char* name;
    const char* in_item;
  };

  static constexpr std::array<type_keys, 4> types{{
      {"tree", "switches", "switches", "switch", "switch children nodes"},
      {"block", "blocks", "blocks block_sizes", "block", "block nodes"},
      {"ring", "rings", "rings", "ring", "ring nodes"},
      {"torus3d", "toruses", "toruses", "name", "name dims nodes regions placements"},
  }};

  struct topology {
    field name{};
    bool is_default = false;
    const type_keys* type = nullptr;  // none if it is flat
    const yaml_value* body = nullptr;
  };

  /// A misspelt key would lose nodes, so each must be known.
  [[gnu::cold]] void check_keys(const yaml_value& map, const char* what, const char* known) const {
    if (map.is != yaml_value::mapping) {
      draft_.refuse(map.line, {what, " must have keys and values; its keys are: ", known});
    }
    name_index seen;
    for (std::size_t i = 0; i < map.items.size(); i += 2) {
      const yaml_value& key = *map.items[i];
      if (!is_among(key.text, known)) {
        draft_.refuse(key.line,
                      {"unknown key ", in_quotes(key.text), "; those of ", what, " are: ", known});
      }
      if (!seen.add(lower_case(key.text))) {
        draft_.refuse(key.line, {"the key ", in_quotes(key.text), " comes twice in ", what});
      }
    }
  }

  /// The key's value, unless it is missing or empty. Slurm prints the keys that it has no use for.
  [[gnu::cold]] static const yaml_value* find(const yaml_value& map, const char* key) {
    for (std::size_t i = 0; i < map.items.size(); i += 2) {
      if (is_among(map.items[i]->text, key) && !map.items[i + 1]->empty()) return map.items[i + 1];
    }
    return nullptr;
  }

  [[gnu::cold]] const std::vector<const yaml_value*>& list_at(const yaml_value& map,
                                                              const char* key) const {
    const yaml_value* const value = find(map, key);
    if (!value) return no_items_;
    if (value->is != yaml_value::list) draft_.refuse(value->line, {key, " must be a list"});
    return value->items;
  }

  [[gnu::cold]] std::string_view text_of(const yaml_value& value, const char* key) const {
    if (value.is != yaml_value::scalar) draft_.refuse(value.line, {key, " must be plain text"});
    return value.text;
  }

  [[gnu::cold]] field name_at(const yaml_value& map, const char* key) const {
    const yaml_value* const value = find(map, key);
    if (!value) draft_.refuse(map.line, {"this item needs a name, as in \"", key, ": NAME\""});
    return {key, text_of(*value, key), value->line};
  }

  /// A hostlist, or a list of them.
  [[gnu::cold]] field names_at(const yaml_value& map, const char* key) {
    const yaml_value* const value = find(map, key);
    if (!value) return {key, {}, map.line};
    if (value->is != yaml_value::list) return {key, text_of(*value, key), value->line};
    std::string& all = joined_.emplace_back();
    for (const yaml_value* item : value->items) {
      all += concat({all.empty() ? "" : ",", text_of(*item, key)});
    }
    return {key, all, value->line};
  }

  [[gnu::cold]] bool truth_of(const yaml_value* value, const char* key) const {
    if (!value || is_among(text_of(*value, key), "false no n off 0")) return false;
    if (is_among(value->text, "true yes y on 1")) return true;
    draft_.refuse({key, value->text, value->line}, "must be true or false");
  }

  [[gnu::cold]] void read_topology(const yaml_value& item) {
    check_keys(item, "a topology",
               "topology cluster_default enable_one_node_select tree block flat ring torus3d");
    topology added{name_at(item, "topology")};
    if (!names_.add(added.name.value)) draft_.refuse(added.name, "is defined twice");
    added.is_default = truth_of(find(item, "cluster_default"), "cluster_default");
    const yaml_value* const flat = find(item, "flat");
    int count = flat && (flat->is == yaml_value::mapping || truth_of(flat, "flat")) ? 1 : 0;
    for (const type_keys& type : types) {
      const yaml_value* const body = find(item, type.type);
      if (!body) continue;
      added.type = &type;
      added.body = body;
      ++count;
    }
    if (count != 1) {
      draft_.refuse(added.name, "needs exactly one of tree, block, flat, ring and torus3d");
    }
    topologies_.push_back(added);
  }

  /// The one that the path names. Or else, as in Slurm, the first default, or the first.
  [[gnu::cold]] const topology& choose() const {
    const std::string_view wanted = topology_path(draft_.net.source).topology;
    short_list all;
    for (const topology& one : topologies_) all.add(in_quotes(one.name.value));
    if (!wanted.empty()) {
      if (const int found = names_.find(wanted); found >= 0) return topologies_[found];
      draft_.refuse(0, {"it has no topology ", in_quotes(wanted), ", only ", all.text()});
    }
    auto chosen = std::ranges::find(topologies_, true, &topology::is_default);
    if (chosen == topologies_.end()) chosen = topologies_.begin();
    if (topologies_.size() > 1) {
      draft_.assume("the topology is {}; end the path with #NAME for another",
                    concat({in_quotes(chosen->name.value),
                            chosen->is_default ? ", the cluster's default among " : ", first of ",
                            all.text()}));
    }
    return *chosen;
  }

  [[gnu::cold]] void read_groups(const topology& of) {
    if (!of.type) return;
    const type_keys& keys = *of.type;
    check_keys(*of.body, keys.type, keys.beside_list);
    if (find(*of.body, "block_sizes")) draft_.assume("block_sizes is not used");
    const std::string what = concat({"an item of ", keys.list});
    for (const yaml_value* item : list_at(*of.body, keys.list)) {
      check_keys(*item, what.c_str(), keys.in_item);
      slurm_group added{&draft_, name_at(*item, keys.name), names_at(*item, "nodes"),
                        names_at(*item, "children"), of.type == types.data()};
      if (find(*item, "regions")) add_regions(*item, added.nodes);
      groups_.push_back(added);
    }
  }

  [[gnu::cold]] void add_regions(const yaml_value& torus, field& nodes) {
    std::string& all = joined_.emplace_back(nodes.value);
    for (const yaml_value* region : list_at(torus, "regions")) {
      check_keys(*region, "a region", "anchor dims nodes");
      all += concat({all.empty() ? "" : ",", names_at(*region, "nodes").value});
    }
    nodes.value = all;
  }

  const import_draft& draft_;
  const std::vector<const yaml_value*> no_items_{};
  std::vector<topology> topologies_;
  name_index names_;  // of `topologies_`
  std::vector<slurm_group> groups_;
  std::list<std::string> joined_;
};

[[gnu::cold]] inline void read_slurm_yaml(const import_draft& draft, std::string_view text) {
  slurm_yaml_reader(draft).read(read_yaml(draft, text));
}

}  // namespace coppice::detail
