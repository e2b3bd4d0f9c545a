// Tables as vendors publish them and as people annotate them.
#include <string>

#include "helpers.hpp"

namespace format_tests {

TEST_CASE("a page's tables make one matrix, and its text says what they hold") {
  const std::string page = sample("latency.md");
  CHECK(written(page) == written("from,to,rtt\nZürich,Lyon,8\nLyon,Zürich,8\nNew York,Zürich,90\n"
                                 "New York,Lyon,84\nZürich,New York,92\nLyon,New York,86"));
  CHECK(assumed(page) ==
        Contains("the cells hold what \"round-trip latency (milliseconds)\" says"));
  CHECK(assumed(page) == Contains("have no rates or times of links: 5, 32"));
  CHECK(network_in(replaced(page, "milliseconds", "microseconds")).latency(0, 1) == 4us);
  CHECK(network_in(replaced(page, "The latency", "One-way latency")).latency(0, 1) == 8ms);
  CHECK(mistake_in(replaced(page, "84", "8a")) == Contains("line 20: Lyon = \"8a\""));

  const std::string table = "\n| | a | b |\n|-|-|-|\n| a | | 6 |\n";
  CHECK(network_in("# Latency" + table + "\nAll are round trips, in µs.").latency(0, 1) == 3us);
  CHECK(network_in("# Long-distance latency" + table).latency(0, 1) == 6ms);
  const network both = network_in("# Latency and bandwidth\nDelay:" + table +
                                  "\n## Throughput (Gbit/s)\nWe tuned for low latency." + table +
                                  "\n## Loss rate" + replaced(table, "6", "7000"));
  CHECK(both.latency(0, 1) == 6ms);
  CHECK(both.bandwidth(0, 1) == rate{6000 * mega});
  CHECK(mistake_in("# Prices" + table) == Contains("line 2: no table has rates or times"));
  for (const char* other : {"Egress ($/GB)", "Transfer fees", "Availability (%)"}) {
    CAPTURE(other);
    CHECK(written("# Latency" + table + "\n## " + other + replaced(table, "6", "2")) ==
          written("# Latency\n## Availability zones" + table));
  }
}

TEST_CASE("a table in Markdown reads as it is shown") {
  const std::string clean = written("ms,East US,b|c\nEast US,,20\nb|c,30,");
  for (const char* text :
       {"| ms | East US | b\\|c |\n|---|---|---|\n| East US | | 20 |\n| b\\|c | 30 | |",
        "ms | East<br>US | `b\\|c`\n:-- | :-: | --:\n__East US__ | — | **20**[^1]\nb\\|c | 30 ms",
        "> |ms|[East&nbsp;US](u)|b\\|c|\n> |-|-|-|\n> |East US|N/A|20<sup>2</sup>|\n> |b\\|c|30||",
        "<!--\n|ms|x|y|\n|-|-|-|\n|x||1|\n-->\n```\n|#|ms|East US|b\\|c|Notes|\n|-|-|-|-|-|\n"
        "|1|East US||20|new|\n|2|b\\|c|30|||\n```\nInclude these"}) {
    CAPTURE(text);
    CHECK(written(text) == clean);
  }
  const network pairs = network_in(
      "# Round trips (µs)\n|From|To|Latency|\n|-|-|-|\n|#1|\"b\"|8|\n\n"
      "|Plan|Tier|Bandwidth|\n|-|-|-|\n|small|free|1 Gbps|");
  CHECK(pairs.size() == 2);
  CHECK(pairs.place_of(1) == "\"b\"");
  CHECK(pairs.latency(0, 1) == 4us);
  CHECK(mistake_in(repeated("a|b\n-|-\n", 5000)) == Contains("over 4096 tables"));
}

TEST_CASE("remarks and totals beside a matrix are no sites") {
  const std::string clean = written("ms,a,b\na,,1\nb,2,");
  for (const char* text :
       {"ms,a,b,Notes\na,,1,checked\nb,2,,", "ms,a,b,Notes\na,,1\nb,2",
        "ms,a,b,Notes\na,,1,1\nb,2,,2", "ms,a,b,Bemerkung\na,,1,2 Läufe\nb,2,,2024-05-01",
        "ms,a,b\na,,1,checked\nb,2,", "ms,Owner,a,b\na,Kim,,1\nb,Lee,2,",
        "Country,ms,a,b\nCH,a,,1\nFR,b,2,", "ms,a,,b\na,,ok,1\nb,2,,",
        "ms,a,b,Average\na,,1,1\nb,2,,2\nAverage,2,1,1.5",
        "ms,a,b,Distance (km),Loss %,p99,Row average\na,,1,400,0,3,1\nb,2,,400,0,4,2",
        "ms,a,b\na,,1\nb,2,\nAvg.,2,1\nStd dev,1,1\nBest,2,1\nWorst,2,1",
        "ms,a,b,Max (ms)\na,,1,1\nb,2,,2\nNotes,new,old\nSource: us,2024"}) {
    CAPTURE(text);
    CHECK(written(text) == clean);
  }
  CHECK(assumed("ms,a,b,Owner,Sum\na,,1,Kim,1") == Contains(R"(no sites: "Owner", "Sum")"));
  CHECK(network_in("ms,a,max\na,,1\nmax,2,").size() == 2);
  CHECK(mistake_in("ms,a,b\na,,1,5,checked") == Contains("has no heading"));
  CHECK(mistake_in("ms,a,b,Notes\na,,slow,1\nb,2") == Contains("line 2: b = \"slow\""));
  CHECK(mistake_in("ms,a,b\na,,timeout\nb,2") == Contains("\"3.5 ms\""));
  CHECK(mistake_in("ms,a,b\na,,1\nms,c,d\nc,,5") == Contains("line 3: a = \"c\""));
}

TEST_CASE("a matrix's corner may give the rows to the receivers") {
  const auto from_a = [](const std::string& corner) {
    return network_in(corner + ",a,b\na,,1\nb,2,").bandwidth(0, 1);
  };
  CHECK(from_a("Gbit/s: To \\ From") == rate{2000 * mega});
  CHECK(from_a("dst/src (Gbit/s)") == rate{2000 * mega});
  for (const char* corner : {"Gbit/s: From \\ To", "src/dst (Gbit/s)", "Gbit/s to"}) {
    CHECK(from_a(corner) == rate{1000 * mega});
  }
  CHECK(network_in("|To\\From|a|b|\n|-|-|-|\n|a||1|\n|b|2||").bandwidth(0, 1) == rate{2 * mega});
}

TEST_CASE("a matrix's sites may be named like the columns of a list") {
  CHECK(network_in("From,east-us,server-1\neast-us,,2 ms\nserver-1,2 ms,").latency(0, 1) == 2ms);
}

TEST_CASE("rows that leave out the diagonal are refused, and triangles are not") {
  CHECK(mistake_in("ms,a,b,c\na,1,2\nb,1,3\nc,2,3") == Contains("line 1: column = \"c\" is empty"));
  for (const char* rows : {"a\nb,1\nc,2,3", "a,9\nb,1,9\nc,2,3,9", "a,9,1,-\nb,1,9\nc,2,3"}) {
    CHECK(network_in(std::string("ms,a,b,c\n") + rows).latency(2, 1) == 3ms);
  }
}

TEST_CASE("a site may have a row and no column, or a column and no row") {
  const network net = network_in(sample("remarks.csv"));
  CHECK(net.size() == 3);
  CHECK(net.place_of(2) == "New York");
  CHECK(net.latency(2, 0) == 45ms);
  CHECK(net.latency(1, 2) == 42ms);
  CHECK(assumed(sample("remarks.csv")) == Contains("a row and no column: \"New York\""));
  CHECK(network_in("ms,a,b\nc,3,4\na,,1\nb,1,").latency(2, 1) == 4ms);
  CHECK(assumed("ms,a,b,c\na,,1,2\nb,1,,3") == Contains("a column and no row: \"c\""));
  CHECK(network_in("ms,a,b,c\na,,1,2\nb,1,,3\nd,4,5,6").size() == 4);
  CHECK(mistake_in("ms,a,Lyon,c\na,,1,2\nLyons,1,0,3\nc,2,3,") ==
        Contains("line 3: row = \"Lyons\" is an unknown site; if it is the column \"Lyon\""));
  CHECK(mistake_in("ms,a,Lyon\na,1,9\nLyons,9,1") == Contains("spell them alike"));
  CHECK(mistake_in("ms,a,b\na,,1\nb,1,\n3,4") == Contains("line 4: row = \"3\" names no site"));
  CHECK(mistake_in("ms,a,b\na,,1\nc,1,2\nC,1,2") == Contains("line 4: row = \"C\" comes twice"));
}

}  // namespace format_tests
