#include "probe.hpp"

#include <coppice/connect.hpp>
#include <coppice/formats/network_writer.hpp>
#include <coppice/schedule/detail/render_text.hpp>
#include <coppice/survey.hpp>

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "text.hpp"

namespace coppice::command {
namespace {

namespace fs = std::filesystem;
using detail::concat;

/// A file is replaced in one step, so that a failure leaves the old one as it was.
class output_file {
 public:
  explicit output_file(const std::string& path) : path_(path) {
    if (path.empty() || path == "-") return;
    std::error_code ignored;
    const fs::file_status found = fs::status(path, ignored);
    if (fs::is_directory(found)) refuse(std::make_error_code(std::errc::is_a_directory));
    if (fs::exists(found) && !fs::is_regular_file(found)) return;  // a device or a pipe
    target_ = fs::exists(found) ? fs::canonical(path) : fs::path(path);
    // A path that cannot be written should be found before the measuring, not after it.
    const fs::path folder = fs::absolute(target_).parent_path();
    if (::access(folder.c_str(), W_OK) != 0) refuse({errno, std::generic_category()});
  }

  void write(const std::string& text) const {
    if (target_.empty()) return write_text(text, path_);
    const std::string draft = concat({target_.string(), ".", ::getpid(), ".part"});
    std::error_code result;
    try {
      write_text(text, draft);
      if (fs::exists(target_)) fs::permissions(draft, fs::status(target_).permissions());
      fs::rename(draft, target_);
    } catch (...) {
      fs::remove(draft, result);
      throw;
    }
  }

 private:
  [[noreturn]] void refuse(std::error_code cause) const {
    detail::fail(errc::system, {"cannot write ", path_, ": ", cause.message()});
  }

  std::string path_;
  fs::path target_;  // empty if it is written in place
};

/// The probe measures anyway, and once is enough.
void unset_if_measure() {
  const char* const named = std::getenv("COPPICE_NETWORK");
  if (named && std::string_view(named) == "measure") ::unsetenv("COPPICE_NETWORK");
}

}  // namespace

void probe(const probe_options& options) {
  const auto begun = std::chrono::steady_clock::now();
  unset_if_measure();
  communicator comm = connect();
  const auto say = [&](std::string_view line) {
    if (comm.rank() != 0) return;
    const std::string time =
        with_decimals(detail::seconds(std::chrono::steady_clock::now() - begun), 1);
    std::fprintf(stderr, "%5s s  %s\n", time.c_str(), detail::printable(line).c_str());
  };
  const output_file output(comm.rank() == 0 ? options.output : "");
  measure_options how;
  how.time = options.time.value_or(how.time);
  how.bytes = options.bytes.value_or(how.bytes);
  if (!options.quiet) how.progress = say;
  const network_description found = measure_network(comm, how);
  comm.close();
  if (comm.rank() != 0) return;

  output.write("# Measured by `coppice probe`. Rates are of payload.\n" + write_network(found));
  std::size_t assumed = 0;
  for (const network_link& link : found.links) assumed += link.assumed ? 1 : 0;
  if (assumed > 0) {
    say(concat({assumed, " of ", found.links.size(),
                " links are marked as assumed: give more --time or --bytes to measure them"}));
  }
  if (!options.quiet) say("done");
}

}  // namespace coppice::command
