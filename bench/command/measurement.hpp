// What `coppice bench` found out, and its formats.
#pragma once

#include <coppice/link_reading.hpp>
#include <coppice/units.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::command {

struct measured_link {
  int from = 0;
  std::string_view from_place;
  std::string_view to_place;
  link_reading reading;
};

struct job_summary {
  std::string transport;          ///< Such as "shm+tcp".
  std::string transport_details;  ///< With providers and devices.
  int ranks = 1;
  int hosts = 1;
  duration connecting{0};
  duration clock_error{0};
  std::optional<std::vector<measured_link>> links{};  ///< If asked for; the busiest first.
};

struct measurement {
  std::string_view collective;
  std::uint64_t bytes = 0;
  std::string_view type{};
  std::string_view op{};  ///< Empty but for reductions.
  bool in_place = false;
  std::string_view requested{};  ///< The algorithm that was asked for, if any.
  std::string refusal{};         ///< If not empty, nothing below was measured.
  std::string algorithm{};
  std::uint64_t segment = 0;
  int iterations = 0;
  duration first{0};
  duration least{0};
  duration median{0};
  duration p99{0};
  double algbw = 0;  ///< In bytes per second.
  double busbw = 0;
  std::uint64_t wrong = 0;
};

std::string table_heading(const job_summary& job);
std::string table_line(const measurement& row);
std::string links_table(const std::vector<measured_link>& links);
std::string csv_heading();
std::string csv_line(const job_summary& job, const measurement& row);
std::string as_json(const job_summary& job, const std::vector<measurement>& rows);

}  // namespace coppice::command
