#include <doctest/doctest.h>
#include <unistd.h>

#include <coppice/connect.hpp>
#include <coppice/runtime/broadcast_stream.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

namespace stream_test {

using namespace coppice;
using bytes = std::vector<unsigned char>;

constexpr std::chrono::seconds patience{60};

void on_ranks(int size, bool progress_thread, const std::function<void(communicator&)>& work) {
  const std::string meeting =
      std::filesystem::temp_directory_path() / ("coppice-stream-" + std::to_string(::getpid()));
  std::vector<std::future<void>> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(std::async(std::launch::async, [&, rank] {
      communicator comm = connect({.rank = rank,
                                   .size = size,
                                   .meeting_file = meeting,
                                   .timeout = patience,
                                   .interface = "lo"});
      comm.use_progress_thread(progress_thread);
      work(comm);
    }));
  }
  for (std::future<void>& rank : ranks) rank.get();
}

bytes pattern(std::size_t size) {
  bytes data(size);
  for (std::size_t i = 0; i < size; ++i) data[i] = static_cast<unsigned char>(i % 251 + i / 4099);
  return data;
}

bytes read_to_end(broadcast_reader& stream, std::size_t piece) {
  bytes all;
  bytes room(piece);
  for (std::size_t count = piece; count == piece;) {
    count = stream.read(room);
    all.insert(all.end(), room.data(), room.data() + count);
  }
  return all;
}

std::error_code code_of(const std::function<void()>& work) try {
  work();
  return {};
} catch (const error& failure) {
  return failure.code();
}

TEST_CASE("a stream of any length arrives, however it is cut up") {
  on_ranks(3, false, [](communicator& comm) {
    constexpr std::size_t payload = 1000;
    int root = 0;
    for (const std::size_t depth : {1, 4}) {
      for (const std::size_t size : {0, 1, 999, 1000, 1001, 4000, 5000, 9000, 31'234}) {
        const stream_options how{.chunk_size = payload + 8, .depth = depth};
        const bytes data = pattern(size);
        root = (root + 1) % comm.size();
        if (comm.rank() != root) {
          broadcast_reader stream(comm, root, how);
          CHECK(read_to_end(stream, comm.rank() == 0 ? 7 : 2500) == data);
          continue;
        }
        std::atomic<std::size_t> sent = 0;
        broadcast_writer stream(comm, how, [&](std::size_t count) { sent += count; });
        for (std::size_t done = 0, piece = 1; done < size; done += piece, piece *= 3) {
          stream.write(std::span(data).subspan(done, std::min(piece, size - done)));
          if (piece == 2187) stream.flush();
        }
        stream.close();
        CHECK(sent == size);
        CHECK(code_of([&] { stream.write(size); }) == errc::closed);
      }
    }
  });
}

TEST_CASE("what is flushed arrives before the stream goes on") {
  on_ranks(3, false, [](communicator& comm) {
    const options aside{.key = 1};
    if (comm.rank() == 0) {
      broadcast_writer stream(comm);
      for (int value = 0; value < 3; ++value) {
        stream.write(value);
        stream.flush();
        comm.barrier(aside);
      }
      return stream.close();
    }
    broadcast_reader stream(comm, 0);
    int value = -1;
    for (int expected = 0; expected < 3; ++expected) {
      CHECK(stream.read(value) == sizeof value);
      CHECK(value == expected);
      comm.barrier(aside);
    }
    CHECK(stream.read(value) == 0);
  });
}

TEST_CASE("chunks keep coming while a reader is busy") {
  // More than credit and the pipe's buffers hold, so it moves only into broadcasts that have begun.
  const stream_options how{.chunk_size = std::size_t{8} << 20U, .depth = 3};
  const bytes data(4 * (how.chunk_size - 8), 7);
  std::promise<void> closed;
  on_ranks(2, true, [&](communicator& comm) {
    if (comm.rank() == 0) {
      broadcast_writer stream(comm, how);
      stream.write(data);
      stream.close();
      return closed.set_value();
    }
    broadcast_reader stream(comm, 0, how);
    bytes got(data.size() + 1);
    CHECK(stream.read(got.front()) == 1);
    CHECK(closed.get_future().wait_for(patience) == std::future_status::ready);
    CHECK(stream.read(std::span(got).subspan(1)) == data.size() - 1);
    CHECK(std::equal(data.begin(), data.end(), got.begin()));
  });
}

TEST_CASE("a stream that one end drops is an error at the other") {
  for (const int dropping : {0, 1}) {
    on_ranks(2, false, [&](communicator& comm) {
      const stream_options how{.chunk_size = 4096};
      const std::error_code result = code_of([&] {
        if (comm.rank() == 0) {
          broadcast_writer stream(comm, how, [](std::size_t /*count*/) {});
          stream.write(pattern(100'000));
          if (dropping == 0) return;
          stream.close();
          comm.barrier();
        } else {
          broadcast_reader stream(comm, 0, how);
          if (dropping == 0) read_to_end(stream, 1000);
        }
      });
      if (comm.rank() != dropping) CHECK(result == errc::cancelled);
    });
  }
}

TEST_CASE("a stream may be dropped after its communicator was moved") {
  on_ranks(1, false, [](communicator& comm) {
    auto stream = std::make_unique<broadcast_writer>(comm);
    communicator moved = std::move(comm);
    stream.reset();
    CHECK(!moved.failure());
  });
}

TEST_CASE("a stream's wrong arguments leave the communicator as it was") {
  on_ranks(2, false, [](communicator& comm) {
    const auto wrong = make_error_code(errc::invalid_argument);
    CHECK(code_of([&] { const broadcast_writer stream(comm, {.chunk_size = 8}); }) == wrong);
    CHECK(code_of([&] { const broadcast_writer stream(comm, {.depth = 0}); }) == wrong);
    CHECK(code_of([&] { const broadcast_reader stream(comm, comm.rank()); }) == wrong);
    CHECK(code_of([&] { const broadcast_reader stream(comm, 2); }) == wrong);
    CHECK_NOTHROW(comm.barrier());
  });
}

}  // namespace stream_test
