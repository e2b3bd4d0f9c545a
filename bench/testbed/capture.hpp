// Frames written to a file in the pcap format, which tcpdump and Wireshark read.
#pragma once

#include <chrono>
#include <cstdint>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>

#include "frames.hpp"

namespace testbed {

class capture {
 public:
  explicit capture(const std::string& path) : file_(path, std::ios::binary) {
    constexpr std::uint32_t magic = 0xa1b2c3d4;
    constexpr std::uint32_t longest_frame = 262144;
    constexpr std::uint32_t ethernet = 1;
    if (!file_) throw std::runtime_error("cannot write " + path);
    file_.exceptions(std::ios::badbit | std::ios::failbit);
    put<std::uint32_t>({magic});
    put<std::uint16_t>({2, 4});  // the version
    put<std::uint32_t>({0, 0, longest_frame, ethernet});
  }

  void add(std::span<const char> frame) {
    using namespace std::chrono;
    const auto now = duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
    frame = frame.subspan(sizeof(virtio_header));
    const auto size = static_cast<std::uint32_t>(frame.size());
    put<std::uint32_t>({static_cast<std::uint32_t>(now / 1'000'000),
                        static_cast<std::uint32_t>(now % 1'000'000), size, size});
    file_.write(frame.data(), size);
  }

  void flush() { file_.flush(); }

 private:
  template <class Number>
  void put(std::initializer_list<Number> numbers) {
    file_.write(reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(Number));
  }

  std::ofstream file_;
};

}  // namespace testbed
