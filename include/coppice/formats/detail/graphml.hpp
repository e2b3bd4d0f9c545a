// GraphML. pugixml neither fetches a document type nor expands its entities.
#pragma once

#include <coppice/formats/detail/graph_builder.hpp>
#include <coppice/formats/detail/import_draft.hpp>

#include <pugixml.hpp>

#include <cstddef>
#include <string_view>
#include <vector>

namespace coppice::detail {

class graphml_reader {
 public:
  graphml_reader(const import_draft& draft, std::string_view text)
      : draft_(draft), graph_(draft), text_(text) {}

  [[gnu::cold]] void read() {
    const pugi::xml_node root = parse();
    if (!is(root, "graphml")) {
      draft_.refuse(line_of(root), {"the root is ", in_quotes(root.name()),
                                    is(root, "platform") ? ", as in SimGrid's files" : "",
                                    ", and the only XML that is read is GraphML"});
    }
    pugi::xml_node graph;
    for (pugi::xml_node child = root.first_child(); !child.empty(); child = child.next_sibling()) {
      if (is(child, "key")) declare(child);
      if (!is(child, "graph")) continue;
      if (!graph.empty()) draft_.refuse(line_of(child), {"this is a second graph"});
      graph = child;
    }
    const bool directed = is_among(attribute(graph, "edgedefault").value, "directed");
    for (pugi::xml_node item = graph.first_child(); !item.empty(); item = item.next_sibling()) {
      if (is(item, "node")) {
        graph_.add_node(attribute(item, "id"));
        describe(item, true);
      } else if (is(item, "edge")) {
        graph_.add_edge(attribute(item, "source"), attribute(item, "target"),
                        item.attribute("directed").as_bool(directed));
        describe(item, false);
      } else if (is(item, "hyperedge")) {
        draft_.refuse(line_of(item), {"hyperedges are not read; use a node and edges"});
      }
    }
    graph_.finish();
  }

 private:
  static constexpr std::size_t most_tags = std::size_t{1} << 21;

  [[gnu::cold]] pugi::xml_node parse() {
    if (const std::size_t at = text_.find("<!ENTITY"); at != std::string_view::npos) {
      draft_.refuse(line_at(at), {"it declares an entity, and entities are not expanded"});
    }
    std::size_t tags = 0;
    for (const char c : text_) tags += c == '<' ? 1 : 0;
    if (tags > most_tags) draft_.refuse(0, {"it has over ", most_tags, " tags"});
    const pugi::xml_parse_result result =
        document_.load_buffer(text_.data(), text_.size(), pugi::parse_default, pugi::encoding_utf8);
    if (result.status != pugi::status_ok) {
      draft_.refuse(line_at(result.offset), {"it is not valid XML: ", result.description()});
    }
    return document_.document_element();
  }

  /// Counts on from the last question, since they mostly come in order.
  [[gnu::cold]] int line_at(std::size_t offset) {
    for (; counted_ < offset && counted_ < text_.size(); ++counted_) {
      if (text_[counted_] == '\n') ++line_;
    }
    for (; counted_ > offset; --counted_) {
      if (text_[counted_ - 1] == '\n') --line_;
    }
    return line_;
  }

  [[gnu::cold]] int line_of(pugi::xml_node node) { return line_at(node.offset_debug()); }

  /// Whatever its namespace's prefix.
  [[gnu::cold]] static bool is(pugi::xml_node node, const char* tag) {
    const std::string_view name = node.name();
    return is_among(name.substr(name.find(':') + 1), tag);
  }

  [[gnu::cold]] field attribute(pugi::xml_node node, const char* name) {
    return {name, trimmed(node.attribute(name).value()), line_of(node)};
  }

  [[gnu::cold]] void declare(pugi::xml_node key) {
    const field id = attribute(key, "id");
    if (!key_ids_.add(id.value)) draft_.refuse(id, "is the id of two keys");
    if (key_ids_.size() > 4096) draft_.refuse(id, "passes the limit of 4096 kinds of attribute");
    const std::string_view name = attribute(key, "attr.name").value;
    field declared{name.empty() ? id.value : name, {}, id.line};
    for (pugi::xml_node child = key.first_child(); !child.empty(); child = child.next_sibling()) {
      if (is(child, "default")) declared.value = trimmed(child.child_value());
    }
    keys_.push_back(declared);
    if (declared.value.empty()) return;
    if (node_defaults_.size() == 128 || edge_defaults_.size() == 128) {
      draft_.refuse(id, "passes the limit of 128 keys with defaults");
    }
    const std::string_view domain = attribute(key, "for").value;
    if (!is_among(domain, "edge graph graphml port")) node_defaults_.push_back(declared);
    if (!is_among(domain, "node graph graphml port")) edge_defaults_.push_back(declared);
  }

  [[gnu::cold]] void describe(pugi::xml_node element, bool is_node) {
    given_.clear();
    for (pugi::xml_node data = element.first_child(); !data.empty(); data = data.next_sibling()) {
      if (is(data, "graph")) draft_.refuse(line_of(data), {"nested graphs are not read"});
      if (!is(data, "data")) continue;
      const field key = attribute(data, "key");
      const int id = key_ids_.find(key.value);
      if (id < 0) draft_.refuse(key, "is not declared");
      given_.push_back({keys_[id].key, trimmed(data.child_value()), key.line});
    }
    for (const field& usual : is_node ? node_defaults_ : edge_defaults_) {
      bool overridden = false;
      for (const field& item : given_)
        overridden = overridden || item.key.data() == usual.key.data();
      if (!overridden) given_.push_back(usual);
    }
    for (const field& item : given_) {
      is_node ? graph_.describe_node(item) : graph_.describe_edge(item);
    }
  }

  const import_draft& draft_;
  graph_builder graph_;
  std::string_view text_;
  pugi::xml_document document_;
  name_index key_ids_;
  std::vector<field> keys_;  // each one's name and default
  std::vector<field> node_defaults_;
  std::vector<field> edge_defaults_;
  std::vector<field> given_;
  std::size_t counted_ = 0;
  int line_ = 1;
};

}  // namespace coppice::detail
