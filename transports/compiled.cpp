// With COPPICE_SEPARATE_COMPILATION defined everywhere, one file of a program has this line.
#include <coppice/src.hpp>
