// Other programs' formats, as people save them.
#include <string>
#include <vector>

#include "helpers.hpp"

namespace format_tests {

TEST_CASE("every format reads the same however it was saved") {
  for (const char* name :
       {"sites.toml", "topology.conf", "hostfile", "machinefile", "pairs.csv", "matrix.csv",
        "ring.graphml", "ring.gml", "topology.yaml", "scontrol.txt", "latency.md", "remarks.csv"}) {
    CAPTURE(name);
#ifndef COPPICE_DETAIL_YAML
    if (std::string_view(name).ends_with(".yaml")) continue;  // slurm.cpp says so
#endif
    const std::string text = sample(name);
    const std::string clean = written(text);
    const std::string latin = replaced(replaced(text, "ü", "\xFC"), "µ", "\xB5");
    std::string little;
    std::string big;
    for (const char c : replaced(latin, "\n", "\r\n")) {
      little += {c, '\0'};
      big += {'\0', c};
    }
    for (const std::string& saved :
         {"\xEF\xBB\xBF" + text, replaced(text, "\n", "\r\n"), replaced(text, "\n", "\r"),
          replaced(text, "\n", " \t\n"), text.substr(0, text.size() - 1), latin,
          "\xFF\xFE" + little, "\xFE\xFF" + big, little}) {
      CHECK(written(saved) == clean);
    }
    CHECK(written(replaced(text, "\n", " \n\t\n")) == clean);
  }
  CHECK(detail::plain_text(std::string("\xFF\xFE\x3C\xD8\x33\xDF", 6)) == "🌳");
  CHECK(detail::plain_text("1\x96\x32") == "1–2");
}

TEST_CASE("our own format comes back as it was, with nothing assumed") {
  const imported_network read = parse_any_network(sample("sites.toml"), "hostfile.csv");
  CHECK(read.text == sample("sites.toml"));
  CHECK(read.assumptions.empty());
  CHECK(mistake_in("verison = 1\n") == Contains("line 1: unknown key \"verison\""));
  CHECK(mistake_in(replaced(sample("sites.toml"), "200 Mbit", "0 bit")) ==
        Contains("line 9: name = \"lyon\" is unreachable from \"Zürich\": every way"));
  const std::string direct = "routing = 'direct'\n" + sample("sites.toml");
  CHECK(network_in(direct).size() == 6);
  CHECK(mistake_in(direct + "[[place]]\nname = 'far'\nhosts = 'x'") ==
        Contains("line 19: name = \"far\" is unreachable"));
}

TEST_CASE("Slurm's switches become nested places") {
  const network net = network_in(sample("topology.conf"));
  CHECK(net.size() == 7);
  CHECK(net.place_of(3) == "spine/rack1");
  CHECK(net.host_of(6) == "login");
  CHECK(net.latency(0, 1) == 20us);
  CHECK(net.latency(0, 4) == 30us);
  const place rack = parse_any_network(sample("topology.conf"), "f").description.places[1];
  CHECK(rack.uplink == rate{20'000 * mega});
  CHECK(rack.assumed);
  CHECK(written("switchname = spine\tSWITCHES = rack1, rack2 # all\n"
                "SwitchName=spare Switches=rack[1-2]\n"
                "SwitchName=rack1 \\\n Nodes=\"node[01-04]\"\n"
                "Nodes=node[05, 06] ,login,node01 SwitchName=rack2") ==
        written(sample("topology.conf")));
  const network blocks = network_in("BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n3\nBlockSizes=2");
  CHECK(blocks.place_of(2) == "cluster/b");
  CHECK(network_in("SwitchName=a Nodes=n1\nSwitchName=b Nodes=n2").reaches(0, 1));
}

TEST_CASE("hostfiles give each host its slots") {
  const network net = network_in(sample("hostfile"));
  CHECK(net.size() == 7);
  CHECK(net.host_of(3) == "node1");
  CHECK(net.host_of(4) == "node2");
  CHECK(net.host_of(6) == "node4");
  const std::string clean = written(sample("hostfile"));
  CHECK(written(sample("machinefile")) == clean);
  CHECK(written("/* a, b;\n c */ me@node1 SLOTS = 3 // x\nnode2 max-slots=2\nnode3\nnode4\n"
                "NODE1\n^node3") == clean);
  CHECK(network_in("fe80::1 slots=2\n::1").host_of(2) == "::1");
  CHECK(network(parse_any_network("a\nb\n", "f").description, 3).size() == 6);
  const std::vector<location> elsewhere{{"other"}};
  CHECK(network(parse_any_network("10.0.0.1:4", "f").description, elsewhere).size() == 1);
}

TEST_CASE("GraphML and GML give the same links") {
  CHECK(written(sample("ring.gml")) == written(sample("ring.graphml")));
  const network_description ring = parse_any_network(sample("ring.gml"), "f").description;
  CHECK(ring.places[1].name == "R&D");
  CHECK(ring.places[2].hosts[0] == "New-York");
  REQUIRE(ring.links.size() == 3);
  CHECK(ring.links[0].bandwidth == rate{2500 * mega});
  CHECK(ring.links[0].latency == 605us);  // a degree of the equator is 111 km
  CHECK_FALSE(ring.links[0].assumed);
  CHECK(ring.links[1].bandwidth == rate{622'080'000});
  CHECK(ring.links[1].latency == 40ms);
  CHECK(ring.links[2].assumed);
  CHECK(assumed(sample("ring.gml")) == Contains("unknown rate carries 622.1 Mbit/s, the median"));
}

TEST_CASE("graphs may have parallel edges, directions, defaults and outsiders") {
  const network net = network_in(R"(graph [
    edge [ source 1 target 2 bandwidth "1 Gbps" ] edge [ source 2 target 1 bandwidth "2Gb/s" ]
    edge [ source 1 target 1 ] node [ id 1 label "a/b" ] node [ id 2 label "A-b" ]
    node [ id 3 Internal 0 ] ])");
  CHECK(net.size() == 2);
  CHECK(net.place_of(1) == "A-b-1");
  CHECK(net.bandwidth(1, 0) == rate{3000 * mega});
  const network directed = network_in(R"(<g:graphml xmlns:g="x">
    <g:key id="capacity_mbps" for="edge"><g:default>5</g:default></g:key>
    <g:graph edgedefault="directed"><g:node id="a"/><g:node id="b"/>
    <g:edge source="a" target="b"/>
    <g:edge source="b" target="a"><g:data key="capacity_mbps">7</g:data></g:edge>
    </g:graph></g:graphml>)");
  CHECK(directed.bandwidth(0, 1) == rate{5 * mega});
  CHECK(directed.bandwidth(1, 0) == rate{7 * mega});
}

TEST_CASE("measured pairs become links, and limit their sites") {
  const std::string text = sample("pairs.csv");
  const network net = network_in(text);
  CHECK(net.place_of(2) == "New York");
  CHECK(net.bandwidth(0, 1) == rate{940'500'000});
  CHECK(net.bandwidth(1, 0) == rate{610 * mega});
  CHECK(net.bandwidth(2, 0) == rate{1250 * mega});
  CHECK(net.latency(0, 1) == 3625us);
  const place lyon = parse_any_network(text, "f").description.places[1];
  CHECK(lyon.uplink == rate{610 * mega});
  CHECK(lyon.downlink == rate{940'500'000});

  const std::string header = "from,to,bandwidth (Mbit/s),rtt (ms)";
  for (const std::string& saved :
       {replaced(replaced(text, ",", ";"), ".", ","), replaced(text, ",", "\t"),
        replaced(text, ",", " , "), "Survey, March, bandwidth and delay\n,,,\n" + text + ",,,\nEnd",
        "sep=,\n" + replaced(text, "1250", "\"1,250\""), replaced(text, "1250", "1.25Gbps"),
        replaced(text, "7.25", "7250 µs"), replaced(text, "\nZürich,New", "\nZÜRICH,New"),
        replaced(text, header, "SRC,DST,THROUGHPUT_MBPS,PING_MS"),
        replaced(text, header, "site a,site b,rateMbit_per_s,avgRttMs"),
        replaced(text, header, "from,to,bandwidth,rtt\n,,Mb/s,ms"), text + text}) {
    CAPTURE(saved);
    CHECK(written(saved) == written(text));
  }
}

TEST_CASE("a rate's unit comes from its cell, its heading or its size") {
  const auto rate_of = [](const char* heading, const char* cell) {
    return network_in(detail::concat({"from;to;", heading, "\na;b;", cell})).bandwidth(0, 1);
  };
  CHECK(rate_of("MB/s", "1") == rate{8 * mega});
  CHECK(rate_of("speed [MiB/s]", "1") == rate{8 << 20});
  CHECK(rate_of("速度（Gbps）", "25") == rate{25'000 * mega});
  CHECK(rate_of("bytes_per_second", "1.000.000") == rate{8 * mega});
  CHECK(rate_of("kbit/s", "1 234,5") == rate{1'234'500});
  CHECK(rate_of("kbit/s", "1,234") == rate{1234});
  CHECK(rate_of("bandwidth", "940") == rate{940 * mega});
  CHECK(rate_of("bandwidth", "9.4e8") == rate{940 * mega});
  CHECK(rate_of("throughput_sent;throughput_recieved", "9;5") == rate{5 * mega});
  CHECK(assumed("from,to,bandwidth\na,b,940") == Contains("\"bandwidth\", are in Mbit/s"));
  CHECK(network_in("from,to,rtt\na,b,2\nb,a,60").latency(0, 1) == 30ms);
}

TEST_CASE("a matrix holds what its corner, title, cells or name say") {
  const network net = network_in(sample("matrix.csv"));
  CHECK(net.bandwidth(1, 2) == rate{500 * mega});
  CHECK(net.bandwidth(2, 1) == rate{2500 * mega});
  CHECK(network_in("Latency, us\n,a,b\na,0,5\nb,7,0").latency(1, 0) == 7us);
  CHECK(network_in("US sites\nfrom,eu-1,us-1\neu-1,,3", "us-east.csv").bandwidth(0, 1) ==
        rate{3 * mega});
  CHECK(network_in(",a,b\na,-,5 s\nb,,-").latency(1, 0) == 5s);
  CHECK(network_in(",0,1\n0,0,8\n1,8,0", "ping.csv").latency(0, 1) == 4ms);
  CHECK(network_in("\"a\",\"b \"\"2\"\"\"\n\"a\",NA,3").place_of(1) == "b \"2\"");
}

TEST_CASE("a time of zero between sites is no measurement") {
  for (const char* zero : {"0", "0.00", "0 ms"}) {
    const std::string matrix = replaced("latency,a,b,c\na,0,20,Z\nb,20,0,30\nc,Z,30,0", "Z", zero);
    CHECK(written(matrix) == written("latency,a,b,c\na,,20,\nb,20,,30\nc,,30,"));
    CHECK(network_in(matrix).latency(0, 2) >= 50ms);
    CHECK(assumed(matrix) == Contains("a time of 0, as on line 2, is no measurement"));
  }
  CHECK(network_in("latency,a,b\na,,0\nb,0.05,").latency(0, 1) == 50us);
  CHECK(network_in("latency,a,b,c\na,,5,0\nb,5,,0").latency(0, 2) == 5ms);

  const std::string others = "from,to,Mbit/s,latency\nb,c,9,2\nc,d,9,2\nd,e,9,2\nb,e,9,2\n";
  CHECK(network_in(others + "a,b,9,0").latency(4, 0) == 2ms);
  CHECK(network_in(others + "a,b,9,0\na,b,9,70").latency(4, 0) == 70ms);
  CHECK(network_in(others + "a,b,9,0\nb,a,9,70").latency(4, 0) == 70ms);
  CHECK(network_in("graph [ node [ id 0 ] node [ id 1 ] edge [ source 0 target 1 delay 0 ] ]")
            .latency(0, 1) == 10ms);
}

TEST_CASE("a mistake has its line, key, value and cause") {
  const auto check = [](const std::string& text, const char* message) {
    CHECK(mistake_in(text) == Contains(message));
  };
  check(" \n", "f: it is empty");
  check("Dear reader\n", "line 1: \"Dear reader\" starts no network file");
  check("0,5,3\n5,0,2\n3,2,0\n", "starts no table");
  check("\nSwitchName=a Nods=n1", R"-(line 2: unknown key "Nods" (set to "n1"))-");
  check("SwitchName=a Switches=b", "line 1: Switches = \"b\" is not defined");
  check("SwitchName=a Nodes=n[2-1]", "line 1: Nodes = \"n[2-1]\" has the range 2-1");
  check("SwitchName=a Nodes=n1\nSwitchName=a", "line 2: SwitchName = \"a\" is defined twice");
  check("SwitchName=a Switches=b\nSwitchName=b Switches=a", "form a cycle");
  check("a\nb slots=-2", "line 2: slots = \"-2\" must be a whole number");
  check("a slot=2", "line 1: unknown key \"slot\"");
  check("a:two", "line 1: count = \"two\" must be a whole number");
  check("# rank: group switch port\n0: 0 0 -1", "line 2: these are MPICH's coordinates");
  const std::string header = "from,to,Mbit/s\n";
  check(header + "a,b,-5", "line 2: Mbit/s = \"-5\" is negative");
  check(header + "a,b,5 furlongs", "line 2: Mbit/s = \"5 furlongs\" has the unknown unit");
  check(header + "a,b,\"1,234\"", "line 2: Mbit/s = \"1,234\" could have decimals or thousands");
  check(header + "a,b,3,5", "line 2: the last cell = \"5\" has no heading");
  check(header + "a,b,5\nc,d,5", "line 3: from = \"c\" is unreachable");
  check(header + "a,b,5\nb,a,0", "line 2: to = \"b\" is unreachable");
  check(header + "a,b,5\n\"c,d,5", "line 3: a quote is not closed");
  check("from,to,MB/S\na,b,5", "could be bits or bytes");
  check(",a,b\nc,1,2", "line 2: row = \"c\" is an unknown site");
  check(replaced(sample("ring.gml"), "target 2", "target 7"), "line 7: target = \"7\" is an unk");
  check(replaced(sample("ring.gml"), "e 0.0", "e 91"), "line 3: Latitude = \"91\" is too large");
  check("graph [\n node [ id 1 ]", "line 1: \"graph\" has a [ with no ]");
  check(replaced(sample("ring.graphml"), ">25", ">-25"), "line 13: LinkSpeedRaw = \"-25");
  check(replaced(sample("ring.graphml"), "id=\"2\"", "id=\"1\""), "line 12: id = \"1\" is the id");
  check("<graphml>\n<graph></graphml>", "line 2: it is not valid XML");
  check("<!DOCTYPE platform SYSTEM 'x.dtd'>\n<platform/>", "line 2: the root is \"platform\"");
  check("<!DOCTYPE g [\n<!ENTITY a SYSTEM 'x'>]><graphml/>", "line 2: it declares an entity");
}

TEST_CASE("what passes a limit is refused") {
  CHECK(mistake_in("SwitchName=a Nodes=n[1-9999][1-9999]") == Contains("limit of 1048576"));
  std::string chain = "SwitchName=s5000 Nodes=n\n";
  for (int i = 0; i < 5000; ++i) {
    chain += detail::concat({"SwitchName=s", i, " Switches=s", i + 1, "\n"});
  }
  CHECK(mistake_in(chain) == Contains("over 31 levels"));
  CHECK(mistake_in("a:4000000\nb:4000000") == Contains("limit of 4194304 slots"));
  CHECK(mistake_in("graph [" + repeated(" a [", 100'000)) == Contains("more than 32 deep"));
  CHECK(mistake_in("<graphml>" + repeated("<a>", 100'000)) == Contains("not valid XML"));
  CHECK(mistake_in("from,to,bw\n" + repeated("a,b@,1\n", 17'000)) == Contains("16384 sites"));
}

}  // namespace format_tests
