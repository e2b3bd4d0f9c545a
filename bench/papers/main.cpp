// Regenerates the tables of the five papers as Markdown, and fails if a figure is out of tolerance.
#include <cstdio>
#include <exception>

#include "levels.hpp"
#include "pipelined.hpp"
#include "report.hpp"
#include "senders.hpp"
#include "switches.hpp"
#include "wide_area.hpp"

int main(int argc, char** /*argv*/) try {
  if (argc > 1) {
    std::fputs("coppice-papers takes no arguments. It prints the papers' tables.\n", stderr);
    return 2;
  }
  using namespace papers;
  report out;
  for (const auto tables :
       {senders::tables, levels::tables, switches::tables, pipelined::tables, wide_area::tables}) {
    tables(out);
    std::puts("");
  }
  return out.conclude() ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "coppice-papers: %s\n", failure.what());
  return 1;
}
