// Karonis, de Supinski, Foster, Gropp, Lusk and Bresnahan: multilevel trees.
#pragma once

#include <coppice/trees/binomial.hpp>
#include <coppice/trees/multilevel.hpp>

#include <algorithm>
#include <string>
#include <vector>

#include "report.hpp"

namespace papers::levels {

using namespace coppice::trees;
using path_list = std::vector<std::vector<int>>;

/// The messages at one level, over all roots.
struct spread {
  int least = 0;
  int most = 0;
  double mean = 0;
};

spread messages_at(int level, const coppice::tree_builder auto& build, const path_list& paths) {
  const auto among = coppice::costs::from_paths(paths);
  spread result{.least = among.size()};
  for (int root = 0; root < among.size(); ++root) {
    const coppice::tree shape = build(among, root, 0);
    int count = 0;
    for (int node = 0; node < among.size(); ++node) {
      if (node == root) continue;
      const std::vector<int>& a = paths[node];
      const std::vector<int>& b = paths[shape.parent(node)];
      const auto shared = std::ranges::mismatch(a, b).in1 - a.begin();
      if (shared == level) ++count;
    }
    result = {std::min(result.least, count), std::max(result.most, count), result.mean + count};
  }
  result.mean /= among.size();
  return result;
}

inline std::string range(report& out, const spread& found, int least, int most) {
  const std::string from = out.exact(found.least, 0, least);
  const std::string to = out.exact(found.most, 0, most);
  return from == to ? from : from + " to " + to;
}

inline void tables(report& out) {
  path_list example;     // four 4-way nodes in a machine, and two 8-rank machines at another site
  path_list experiment;  // three 16-rank machines at two sites
  for (int rank = 0; rank < 48; ++rank) {
    if (rank < 32)
      example.push_back(rank < 16 ? std::vector{0, 0, rank / 4} : std::vector{1, rank / 8});
    experiment.push_back({rank < 16 ? 0 : 1, rank / 16});
  }
  report::heading("Multilevel trees");
  report::text(
      "Karonis, de Supinski, Foster, Gropp, Lusk and Bresnahan, *Exploiting Hierarchy in Parallel\n"
      "Computer Networks to Optimize Collective Operation Performance*.");
  report::text("Messages per level, slowest first, held exactly for every root:");
  report::table({"platform", "tree", "reference", "coppice"});
  const auto row = [&](const char* name, const path_list& paths, const std::vector<int>& counts) {
    std::string reference;
    std::string found;
    for (int level = 0; level < std::ssize(counts); ++level) {
      const std::string comma = level == 0 ? "" : ", ";
      const spread messages = messages_at(level, multilevel<binomial>{}, paths);
      reference += comma + std::to_string(counts[level]);
      found += comma + range(out, messages, counts[level], counts[level]);
    }
    report::row({name, "multilevel", reference, found});
  };
  row("the example, 32 ranks", example, {1, 1, 17, 12});
  row("the experiment, 48 ranks", experiment, {1, 1, 45});
  const spread slowest = messages_at(0, binomial{}, experiment);
  report::row({"the same, between sites", "binomial", "1 to 10, mean 5.33",
               range(out, slowest, 1, 10) + ", mean " + out.exact(slowest.mean, 2, 5.33)});
}

}  // namespace papers::levels
