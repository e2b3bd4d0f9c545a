// Quantities, lists, and the network file.
#include <coppice/detail/base/quantities.hpp>
#include <coppice/formats/detail/hostlist.hpp>
#include <coppice/formats/network_file.hpp>
#include <coppice/network/network.hpp>

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "refusal.hpp"

namespace {

using namespace coppice;
using namespace coppice::detail;
using namespace std::chrono_literals;
using doctest::Contains;
using names = std::vector<std::string>;

template <class Parse>
doctest::String complaint(Parse parse, const std::string& text) {
  return refusal(errc::invalid_argument, [&] { parse(text); }).c_str();
}

doctest::String mistake_in(const std::string& text) {
  return refusal(errc::invalid_network, [&] { parse_network(text, "f.toml"); }).c_str();
}

/// A file whose line 3 is `line`, in a place.
doctest::String mistake_in_place(const std::string& line) {
  return mistake_in("[[place]]\nname = 'a'\n" + line);
}

/// A file whose line 2 starts a link.
doctest::String mistake_in_link(const std::string& lines) {
  return mistake_in("place = [{name = 'a'}, {name = 'b'}]\n[[link]]\n" + lines);
}

TEST_CASE("times are read as people write them") {
  for (const char* text : {"50 us", "50us", " 50  US ", "50 µs", "50 μs", "50\u00a0us", "0.05 ms",
                           ".05ms", "5e-5 s", "5E+4 ns", "+50 usec", "50 microseconds"}) {
    CAPTURE(text);
    CHECK(parse_duration(text) == 50us);
  }
  CHECK(parse_duration("1.5 min") == 90s);
  CHECK(parse_duration("2h") == 7200s);
  CHECK(parse_duration("1.5 ns") == 2ns);
  CHECK(parse_duration("1.49 ns") == 1ns);
  CHECK(parse_duration("0.100000000000000005551115123125 s") == 100ms);
  CHECK(parse_duration("1e-99999999999 s") == 0ns);
}

TEST_CASE("rates are read as people write them") {
  for (const char* text :
       {"8 Gbit/s", "8Gbps", "8 gbps", "8 Gb/s", "1 GB/s", "1 GBps", "8 GBIT/S", "8gbit",
        "8000 Mbits/sec", "1e+06 kB/s", "8e9 bit/s", "1 Gbyte / s", "0.008 Tbit/s"}) {
    CAPTURE(text);
    CHECK(parse_rate(text) == rate{8'000'000'000});
  }
  CHECK(parse_rate("1 MiB/s") == rate{8 << 20});
  CHECK(parse_rate("1e+06 Mbit/s") == rate{1'000'000'000'000});
  CHECK(parse_rate("7.648 Mbit/s") == rate{7'648'000});
  CHECK(parse_rate("0 bit/s") == rate{0});
  CHECK_FALSE(parse_rate("unlimited").limited());
}

TEST_CASE("sizes count in 1024s unless they end in a plain B") {
  CHECK(parse_size("0") == 0);
  CHECK(parse_size("8") == 8);
  CHECK(parse_size("8 B") == 8);
  CHECK(parse_size("64K") == 65'536);
  CHECK(parse_size("1.5k") == 1536);
  CHECK(parse_size("1M") == 1 << 20);
  CHECK(parse_size("1 MB") == 1'000'000);
  CHECK(parse_size("1GiB") == 1 << 30);
  CHECK(parse_size("4T") == std::uint64_t{1} << 42);
}

TEST_CASE("a wrong or ambiguous quantity is refused with its cause") {
  CHECK(complaint(parse_duration, "5") == Contains("\"5\" has no unit"));
  CHECK(complaint(parse_duration, "5 m") == Contains("unknown unit \"m\""));
  CHECK(complaint(parse_duration, "-1 ms") == Contains("is negative"));
  CHECK(complaint(parse_duration, "") == Contains("does not start with a number"));
  CHECK(complaint(parse_duration, "1.2.3 ms") == Contains("unknown unit"));
  CHECK(complaint(parse_duration, "1e99999999999 s") == Contains("too large"));
  CHECK(complaint(parse_rate, "1,000 Mbit/s") == Contains("has a comma"));
  CHECK(complaint(parse_rate, "1 000 Mbit/s") == Contains("unknown unit"));
  CHECK(complaint(parse_rate, "10 GBPS") == Contains("bits or bytes"));
  CHECK(complaint(parse_rate, "10 G") == Contains("unknown unit"));
  CHECK(complaint(parse_rate, "10 GB") == Contains("unknown unit"));
  CHECK(complaint(parse_rate, "0.1 bit/s") == Contains("less than 1 bit/s"));
  CHECK(complaint(parse_rate, "2e19 bit/s") == Contains("too large"));
  CHECK(complaint(parse_size, "1.5") == Contains("not a whole number"));
  CHECK(complaint(parse_size, "9000P") == Contains("too large"));
}

TEST_CASE("quantities are shown to four digits") {
  CHECK(format_duration(0ns) == "0 ns");
  CHECK(format_duration(3500us) == "3.5 ms");
  CHECK(format_duration(1'050'400us) == "1.05 s");
  CHECK(format_duration(-100us) == "-100 us");
  CHECK(format_duration(forever) == "forever");
  CHECK(format_rate({95'600'000}) == "95.6 Mbit/s");
  CHECK(format_rate({}) == "unlimited");
  CHECK(format_size(1023) == "1023 B");
  CHECK(format_size(1536) == "1.5 KiB");
  CHECK(format_size(10 << 20) == "10 MiB");
}

TEST_CASE("lists expand in their own order") {
  CHECK(expand_ranks("4, 0 ,8 - 10,") == std::vector{4, 0, 8, 9, 10});
  CHECK(expand_hostlist("n[08-10], login.example") == names{"n08", "n09", "n10", "login.example"});
  CHECK(expand_hostlist("r[1-2]n[9,10]x") == names{"r1n9x", "r1n10x", "r2n9x", "r2n10x"});
  CHECK(expand_hostlist("a b\nc[9-10]") == names{"a", "b", "c9", "c10"});
}

TEST_CASE("a malformed or huge list is refused") {
  CHECK(complaint(expand_ranks, "3-1") == Contains("runs backwards"));
  CHECK(complaint(expand_ranks, "-1") == Contains("negative"));
  CHECK(complaint(expand_ranks, "0-") == Contains("needs a number"));
  CHECK(complaint(expand_ranks, "0..3") == Contains("needs a number at \"..3\""));
  CHECK(complaint(expand_ranks, " ") == Contains("empty"));
  CHECK(complaint(expand_ranks, "0-99999999999") == Contains("highest possible"));
  CHECK(complaint(expand_ranks, "0-4000000,0-4000000") == Contains("limit"));
  CHECK(complaint(expand_hostlist, "n[1-4") == Contains("[ with no ]"));
  CHECK(complaint(expand_hostlist, "n1-4]") == Contains("] with no ["));
  CHECK(complaint(expand_hostlist, "n[]") == Contains("empty"));
  CHECK(complaint(expand_hostlist, "n[[1]]") != Contains("no error"));
  CHECK(complaint(expand_hostlist, "n[1-99999999999999999999]") == Contains("too large"));
  CHECK(complaint(expand_hostlist, "[1-65536][1-65536][1-65536][1-65536]") == Contains("limit"));
  CHECK(complaint(expand_hostlist, std::string(256, 'n')) == Contains("255 bytes"));
}

constexpr std::string_view every_key = R"(version = 1
routing = "direct"

[[place]]
name = "vu"
ranks = "0-1"
latency = "50 us"
port = "10 Gbit/s"
uplink = "200 Mbit/s"
downlink = "1 Gbit/s"
startup = "5 us"
gateway = "head.vu.example:7400"
send_overhead = [[0, "5 us"]]

[[place]]
name = "leiden/1"
ranks = 2
hosts = ["n[1-2]", "login"]

[[link]]
from = "vu"
to = "leiden"
latency = "3.5 ms"
bandwidth = "5 Mbit/s"
receive_overhead = [[0, "6 us"]]
gap = [[0, "50 us"], ["1M", "2 s"]]
)";

TEST_CASE("every key is read, however the file was saved") {
  std::string text(every_key);
  SUBCASE("plain") {}
  SUBCASE("with a byte-order mark and CRLF") {
    text = "\xEF\xBB\xBF";
    for (const char c : every_key) text += c == '\n' ? "\r\n" : std::string(1, c);
  }
  SUBCASE("with keys and a link's end in capitals") {
    for (const char* word : {"version", "[[link]]", "uplink", "from = \"vu", "name", "gap"}) {
      const std::size_t at = text.find(word);
      for (std::size_t i = at; i < at + std::string_view(word).size(); ++i) {
        if (text[i] >= 'a') text[i] -= 'a' - 'A';
      }
    }
  }
  const network_description read = parse_network(text, "f.toml");
  CHECK(read.source == "f.toml");
  CHECK(read.routing == routing::direct);
  REQUIRE(read.places.size() == 2);
  const place& vu = read.places[0];
  CHECK(vu.ranks == std::vector{0, 1});
  CHECK(vu.latency == 50us);
  CHECK(vu.port == rate{10'000'000'000});
  CHECK(vu.uplink == rate{200'000'000});
  CHECK(vu.downlink == rate{1'000'000'000});
  CHECK(vu.startup == 5us);
  CHECK(vu.gateway == "head.vu.example:7400");
  CHECK(vu.tables.send(0) == 5us);
  CHECK(vu.line == 4);
  CHECK(read.places[1].ranks == std::vector{2});
  CHECK(read.places[1].hosts == names{"n1", "n2", "login"});
  CHECK_FALSE(read.places[1].port);
  REQUIRE(read.links.size() == 1);
  const network_link& link = read.links[0];
  CHECK(names{link.from, link.to} == names{"vu", "leiden"});
  CHECK(link.latency == 3500us);
  CHECK(link.bandwidth == rate{5'000'000});
  CHECK(link.tables.receive(0) == 6us);
  CHECK(link.tables.gap == cost_table{{{0, 50us}, {1 << 20, 2s}}});
  CHECK(link.line == 20);
}

TEST_CASE("a mistake in a place has its line, key, value and cause") {
  const auto check = [](const char* line, const char* message) {
    CHECK(mistake_in_place(line) == Contains(concat({"f.toml: line 3: ", message}).c_str()));
  };
  check("uplnk = '1 Gbps'", R"(unknown key "uplnk" (set to "1 Gbps"); a place has name,)");
  check("port = 100", R"(port = "100" has no unit)");
  check("latency = 3.5", R"(latency = "3.5" has no unit)");
  check("uplink = '-1 Gbps'", R"(uplink = "-1 Gbps" is negative)");
  check("port = '0 Gbps'", R"(port = "0 Gbps" would cut every host off)");
  check("startup = true", "startup = true must be text");
  check("ranks = 1.5", "ranks = 1.5 must be text");
  check("ranks = -1", R"(ranks = "-1" has a negative number)");
  check("ranks = '0-3,2'", R"("a" lists rank 2 twice)");
  check("slots = -1", "slots = -1 must be a whole number");
  check("hosts = 'n[1-3]'\nslots = [1, 2]", R"("a" has 2 counts of slots for 3 hosts)");
  check("assumed = 'yes'", R"(assumed = "yes" must be true or false)");
  CHECK(mistake_in_place("Name = 'b'") == Contains("is also spelt in another case"));
  check("hosts = 4", "hosts = 4 must be text");
  check("gap = '1 us'", R"(gap = "1 us" must list sizes and times)");
  check("gap = [[8, '1 us'], [8, '2 us']]", "gap = 8 must be larger than the size before it");
  check("latency = 3 ms", R"("latency = 3 ms" is not valid TOML)");
  check("name = 'b'", R"("name = 'b'" is not valid TOML)");
}

TEST_CASE("places and links are checked against each other") {
  CHECK(mistake_in_place("[[place]]\nname = 'a'") == "f.toml: line 4: duplicate place \"a\"");
  CHECK(mistake_in_place("ranks = '0-3'\n[[place]]\nname = 'b'\nranks = 3") ==
        R"(f.toml: line 6: rank 3 is in two places, "a" and "b")");
  CHECK(mistake_in_place("[[place]]\nranks = 0") == "f.toml: line 3: this place has no name");
  CHECK(mistake_in_place("[[place]]\nname = 'a//b'") == Contains("line 4: name \"a//b\" has an"));
  CHECK(mistake_in_link("from = 'a'\nto = 'c'") ==
        R"(f.toml: line 4: to = "c" is an unknown place)");
  CHECK(mistake_in_link("from = 'a'") == "f.toml: line 2: this link has no \"to\"");
  CHECK(mistake_in_link("from = 'a'\nto = 'a'") == Contains("line 2: link joins \"a\" to itself"));
  CHECK(mistake_in_link("rate = '1 Gbps'") == Contains("line 3: unknown key \"rate\""));
  CHECK(mistake_in_link("from = 'a'\nto = 'b'\n[[link]]\nfrom = 'a'\nto = 'b'") ==
        Contains("line 5: duplicate link"));
}

TEST_CASE("a file of the wrong shape is refused") {
  CHECK(mistake_in("") == "f.toml: there is no [[place]]");
  CHECK(mistake_in("novelty = 1\nversion = 2") == Contains("line 2: version = 2 is newer"));
  CHECK(mistake_in("version = '1'") == Contains("write version = 1"));
  CHECK(mistake_in("routing = 'relay'") == Contains(R"(must be "network" or "direct")"));
  CHECK(mistake_in("[place]\nname = 'a'") == Contains("line 1: each place must start with [["));
  CHECK(mistake_in("[[places]]\nname = 'a'") == Contains("line 1: unknown key \"places\""));
  CHECK(mistake_in(std::string("PK\3\4\0\0", 6)) == Contains("it is not text"));
  CHECK(mistake_in("a = " + std::string(100'000, '[')) == Contains("not valid TOML"));
  std::string deep;
  for (int i = 0; i < 100'000; ++i) deep += "a.";
  CHECK(mistake_in(deep + "a = 1") == Contains("a key has more than"));
  CHECK(mistake_in(std::string(largest_file + 1, ' ')) == Contains("larger than 32 MiB"));
}

TEST_CASE("the limit on lists counts the whole file") {
  CHECK(mistake_in_place("ranks = '0-9'\n[[place]]\nname = 'a/b'\nranks = '0-4194300'") ==
        Contains("line 6: ranks = \"0-4194300\" passes the limit"));
}

TEST_CASE("a path that is not a readable file is refused") {
  const auto cause = [](const char* path) {
    return refusal(errc::invalid_network, [&] { read_network(path); });
  };
  CHECK(cause("no such.toml") == "cannot read \"no such.toml\": No such file or directory");
  CHECK(cause(".") == "cannot read \".\": Is a directory");
  CHECK(cause("/dev/zero") == "cannot read \"/dev/zero\": it is larger than 32 MiB");
}

TEST_CASE("the sample network has four sites with uneven links") {
  const network das(read_network(COPPICE_SOURCE_DIR "/examples/networks/das4.toml"));
  CHECK(das.size() == 16);
  CHECK(das.place_of(4) == "leiden");
  CHECK(das.bandwidth(0, 4) == rate{5'000'000});
  CHECK(das.bandwidth(4, 0) == rate{3'500'000});
}

TEST_CASE("100,000 ranks in 50 sites are within the limits") {
  std::string text;
  for (int site = 0; site < 50; ++site) {
    text += concat({"[[place]]\nname = 's", site, "'\nhosts = 's", site, "n[001-250]'\nranks = '",
                    site * 2000, "-", site * 2000 + 1999, "'\n"});
  }
  const network large(parse_network(text, "large"));
  CHECK(large.size() == 100'000);
  CHECK(large.host_of(99'999) == "s49n250");
}

}  // namespace
