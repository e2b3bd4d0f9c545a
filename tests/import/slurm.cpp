// Slurm's topology.yaml, Include, and the output of scontrol.
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "helpers.hpp"

namespace format_tests {

struct slurm_folder {
  slurm_folder() { REQUIRE(::mkdtemp(path.data()) != nullptr); }
  slurm_folder(const slurm_folder&) = delete;
  slurm_folder& operator=(const slurm_folder&) = delete;
  ~slurm_folder() { std::filesystem::remove_all(path); }

  void put(const std::string& name, const std::string& text) const {
    const std::filesystem::path file = path + "/" + name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }

  imported_network read() const { return read_any_network(path + "/topology.conf"); }

  doctest::String mistake_with(const std::string& text) const {
    put("topology.conf", text);
    return replaced(refusal(errc::invalid_network, [&] { read(); }), path + "/", "").c_str();
  }

  std::string path = std::filesystem::temp_directory_path() / "coppice-XXXXXX";
};

TEST_CASE("scontrol's output reads as the file that it came from") {
  const std::string text = sample("scontrol.txt");
  const std::string clean = written(sample("topology.conf"));
  CHECK(written(text) == clean);
  CHECK(assumed(text) == assumed(sample("topology.conf")));
  CHECK(written("[root@head ~]# scontrol show topology\n" + text) == clean);
  CHECK(written("$ scontrol show topo\n" + replaced(text, "04]\n", "04] Switches=(null)\n")) ==
        clean);
  CHECK(network_in(replaced(text, "=login,", "=login,extra,")).size() == 8);
  CHECK(written("BlockName=a BlockIndex=0 Nodes=n[1-2] BlockSize=2\n"
                "BlockName=b BlockIndex=1 Nodes=n3 BlockSize=2\nBlockName=c BlockIndex=2\n"
                "AggregatedBlock=a,b BlockIndex=3 Nodes=n[1-3] BlockSize=4\n") ==
        written("BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n3"));
  CHECK(network_in("RingName=r Nodes=n[1-4] RingSize=4").place_of(3) == "cluster/r");
  CHECK(network_in("TorusName=t Dims=2x2x1 Nodes=n[1-4]").place_of(3) == "cluster/t");
}

TEST_CASE("Include reads another file in its place") {
  const slurm_folder here;
  const std::string clean = written(sample("topology.conf"));
  here.put("topology.conf", "INCLUDE\tparts/racks.conf # all\nSwitchName=spine Switches=rack[1-2]");
  here.put("parts/racks.conf", "\xEF\xBB\xBFinclude one.conf\r\nInclude \"parts/rack 2\"\r\n");
  here.put("parts/one.conf", "SwitchName=rack1 Nodes=node[01-04]\nInclude " + here.path + "/empty");
  here.put("parts/rack 2", "Include empty\nSwitchName=rack2 Nodes=node[05-06],login");
  here.put("empty", "");
  CHECK(write_network(here.read().description) == clean);

  here.put("one.conf", "SwitchName=rack1 Nodes=other");
  here.put("topology.yaml", "");
  const imported_network read = here.read();
  CHECK(read.description.places[1].hosts.at(0) == "node01");
  CHECK(doctest::String(read.text.c_str()) == Contains("\"one.conf\" means the file beside it"));
  CHECK(doctest::String(read.text.c_str()) == Contains("Slurm reads the topology.yaml beside it"));
}

TEST_CASE("an Include that cannot be followed is refused with its file and line") {
  const slurm_folder here;
  const auto check = [&](const std::string& text, const char* message) {
    CHECK(here.mistake_with(text) == Contains(message));
  };
  check("\nInclude gone", R"(topology.conf: line 2: Include = "gone" cannot be read at "gone")");
  here.put("bad", "\n\nSwitchName=a Switches=b");
  check("Include bad", "bad: line 3: Switches = \"b\" is not defined");
  check("Include bad\nInclude bad", "bad: line 3: SwitchName = \"a\" is defined twice");
  here.put("back", "Include ./topology.conf");
  check("Include back", "back: line 1: Include = \"./topology.conf\" makes a loop");
  check("SwitchName=a Nodes=n\nInclude a b", "line 2: Include needs the name of one file");
  check("Include %c.conf", "needs the ClusterName");
  REQUIRE(::mkfifo((here.path + "/pipe").c_str(), 0600) == 0);
  check("Include pipe", "is not a regular file");
  check("Include .", "is not a regular file");

  for (int i = 0; i < 20; ++i) {
    here.put(std::to_string(i), repeated(detail::concat({"Include ", i + 1, "\n"}), 10));
  }
  here.put("20", "");
  check("Include 0", "nests more than 16 deep");
  check("Include 10", "limit of 4096 included files");
  std::filesystem::resize_file(here.path + "/20", detail::largest_file);
  check("Include 20", "larger than 32 MiB together");

  // Even under the name of a file that is there.
  here.put("good", "SwitchName=a Nodes=n");
  const std::string refused = refusal(errc::invalid_network, [&] {
    parse_any_network("Include " + here.path + "/good", here.path + "/topology.conf");
  });
  CHECK(doctest::String(refused.c_str()) == Contains("is followed only in a file"));
  CHECK(network_in("include slots=2").size() == 2);
}

#ifdef COPPICE_DETAIL_YAML

TEST_CASE("topology.yaml gives its default topology, its first, or the one that is named") {
  const std::string text = sample("topology.yaml");
  CHECK(written(text) == written(sample("topology.conf")));
  CHECK(assumed(text) == Contains("the topology is \"ethernet\", the cluster's default among"));
  CHECK(written(replaced(text, "default: false", "default: Yes")) == written(text));
  CHECK(written(replaced(text, "default: true", "default: false")) ==
        written("BlockName=b1 Nodes=node[01-02]\nBlockName=b2 Nodes=node[03-04]"));

  const std::string path = COPPICE_SOURCE_DIR "/tests/import/files/topology.yaml";
  CHECK(network(read_any_network(path + "#gpu").description).place_of(3) == "cluster/b2");
  const network_description flat = read_any_network(path + "#anywhere").description;
  CHECK(network(flat).size() == 7);
  CHECK(network(flat).latency(0, 6) == 20us);
  const std::vector<location> elsewhere{{"other"}};
  const imported_network alone = parse_any_network("- topology: a\n  flat: true", "f");
  CHECK(network(parse_network(alone.text, "f"), elsewhere).size() == 1);
  CHECK(refusal(errc::invalid_network, [&] {
          read_any_network(path + "#cpu");
        }).ends_with(R"(no topology "cpu", only "gpu", "ethernet", "anywhere")"));
}

TEST_CASE("topology.yaml may be any YAML that says the same") {
  const std::string clean = written(sample("topology.conf"));
  CHECK(written(R"([{"topology": "a", "flat": false, "block": {}, "tree": {"switches": [
    {"switch": "spine", "children": ["rack1", "rack2"], "nodes": ""},
    {"switch": "rack1", "children": null, "nodes": "node[01-04]"},
    {"nodes": ["node[05-06]", "login"], "switch": "rack2"}]}}])") == clean);
  CHECK(written("%YAML 1.1\n---\n- tree:\n    switches:\n"
                "    - {switch: &one rack1, nodes: 'node[01-04]'}\n"
                "    - switch: !!str spine\n      children: [*one, rack2]\n"
                "    - switch: rack2\n      nodes: >\n        node[05-06],\n        login\n"
                "  Topology: a\n...\n---\n") == clean);
  CHECK(network_in("- topology: a\n  ring: {rings: [{ring: r, nodes: 007}]}").host_of(0) == "007");
  CHECK(network_in("- topology: a\n  torus3d:\n    toruses:\n    - name: t\n      dims: {x: 2}\n"
                   "      regions: [{nodes: a}, {nodes: b}]")
            .size() == 2);
}

TEST_CASE("a mistake in topology.yaml has its line and cause") {
  const auto check = [](const char* old, const char* by, const char* message) {
    CHECK(mistake_in(replaced(sample("topology.yaml"), old, by)) == Contains(message));
  };
  check("nodes: node[05", "node: node[05", "line 19: unknown key \"node\"");
  check("cluster_default: true", "default: true", "line 11: unknown key \"default\"");
  check("default: true", "default: ture", "line 11: cluster_default = \"ture\" must be true or");
  check("rack[1-2]", "rack[1-3]", "line 15: children = \"rack3\" is not defined");
  check("[01-04]", "[04-01]", "line 17: nodes = \"node[04-01]\" has the range 4-1");
  check("- switch: rack2", "  switch: rack2", "line 18: the key \"switch\" comes twice");
  check("- switch: rack2", "- switch:", "line 18: this item needs a name");
  check("node[01-04]", "{a: b}", "line 17: nodes must be plain text");
  check("flat: true", "flat: false", "line 20: topology = \"anywhere\" needs exactly one of");
  check("cluster_default: true", "flat: true", "line 10: topology = \"ethernet\" needs exactly");
  check("anywhere", "gpu", "line 20: topology = \"gpu\" is defined twice");
  check("  tree:", "\ttree:", "line 12: it is not valid YAML");
  check("spine", "sp\x01ine", "line 14: it is not valid YAML");
  check("- topology: any", "---\n- topology: any", "line 21: it has a second document");
  CHECK(refusal(errc::invalid_network, [] {
          parse_any_network("topology: a\nflat: true", "t.yaml");
        }).starts_with("t.yaml: line 1: topology.yaml must be a list"));
}

TEST_CASE("YAML that would explode is refused") {
  std::string bomb = "- topology: &a0 x\n";
  for (int i = 0; i < 40; ++i) {
    bomb +=
        detail::concat({"- &a", i + 1, " [", repeated(detail::concat({"*a", i, ","}), 9), "]\n"});
  }
  CHECK(mistake_in(bomb) == Contains("line 8: with its aliases written out"));
  CHECK(mistake_in("- topology: &a " + std::string(100'000, 'x') + repeated("\n- *a", 400)) ==
        Contains("with its aliases written out"));
  CHECK(mistake_in("- topology: &a [*a]") == Contains("\"a\" is of no finished value"));
  CHECK(mistake_in("- topology: " + std::string(100'000, '[')) == Contains("more than 32 deep"));
  CHECK(mistake_in("%TAG !a! b\n---\n- topology: a") == Contains("%TAG"));
}

#else

TEST_CASE("without libyaml, topology.yaml is refused with the reason") {
  MESSAGE("skipped: the tests of topology.yaml need libyaml's headers");
  CHECK(refusal(errc::unsupported, [] {
          written(sample("topology.yaml"));
        }).starts_with("f: this program was built without libyaml"));
}

#endif

}  // namespace format_tests
