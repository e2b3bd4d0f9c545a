#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // Or else a job would make a key file in the home of whoever runs the tests.
  ::setenv("COPPICE_KEY", "the key of the unit tests", 1);
  ::unsetenv("COPPICE_KEY_FILE");
  return doctest::Context(argc, argv).run();
}
