// The emulated network: one TAP device per host, joined by rate-limited queues and delays.
//
// Usage: wire COUNTER_FILE. The description comes on standard input, one item per line:
//   host NAMESPACE_PATH                            numbered from 0
//   queue BYTES_PER_SECOND SIZE                    likewise
//   route FROM TO ADDRESS DELAY_NS BETWEEN_SITES QUEUE...    for what FROM sends to ADDRESS
//   loss SHARE                                     of the packets between sites
//   capture PATH                                   for the packets between sites
//   flow BYTES_PER_SECOND SIZE                     a queue for each TCP connection between sites
//   go
// It prints "ready" once the devices exist, and ends when standard input closes. Until then it
// takes these lines, one at a time, and answers each with "ready":
//   rate QUEUE BYTES_PER_SECOND                    for the packets that come from now on
//   cut 1|-1 HOST...                               parts these from the rest, or undoes that
#include <linux/if.h>
#include <linux/if_tun.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <chrono>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "capture.hpp"
#include "counters.hpp"
#include "frames.hpp"

namespace testbed {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

constexpr double burst_seconds = 0.001;  // bursts are cut to this much of the slowest queue's time
constexpr std::size_t bulk_load = 64;    // packets in flight from which work is done in batches
constexpr double most_burst_frames = 64;
constexpr nanoseconds batch_interval = 400us;

struct queue {
  double bytes_per_second = 0;
  std::size_t size = 0;
  clock::time_point free_at;

  nanoseconds time_for(std::size_t bytes) const {
    return nanoseconds{static_cast<std::int64_t>(1e9 * bytes / bytes_per_second)};
  }

  /// When a burst that comes at `arrival` begins to leave; or nothing, if the queue is full.
  std::optional<clock::time_point> take(std::size_t bytes, clock::time_point arrival) {
    const clock::time_point start = std::max(arrival, free_at);
    if (start - arrival > time_for(size)) return {};
    free_at = start + time_for(bytes);
    return start;
  }
};

struct route {
  std::size_t to = 0;
  int device = -1;  // the receiver's
  int cuts = 0;
  nanoseconds delay{0};
  bool between_sites = false;
  std::size_t burst_frames = 1;
  std::vector<std::size_t> queues;
  std::map<std::uint32_t, queue> flows;  // by their ports
};

struct packet {
  burst frames;
  const route* way = nullptr;
  std::size_t hop = 0;
  clock::time_point tail;  // when its last byte reaches the next hop
};

int open_device(const std::string& name_space) {
  const int home = checked(open(name_space.c_str(), O_RDONLY), name_space);
  checked(setns(home, CLONE_NEWNET), "enter " + name_space);
  close(home);
  const int device = checked(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "/dev/net/tun");
  ifreq request{};
  std::strcpy(request.ifr_name, "wire0");
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  checked(ioctl(device, TUNSETIFF, &request), "make a TAP device");
  checked(ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4), "turn on offloading");
  return device;
}

void deliver(const route& way, std::span<const char> frame) {
  // EIO: the device is not up yet.
  if (write(way.device, frame.data(), frame.size()) < 0 && errno != EIO) std::perror("wire");
}

class wire {
 public:
  wire(std::istream& description, counters& counts) : counts_(counts) {
    for (std::string line; std::getline(description, line) && line != "go";) add(line);
    watched_.push_back({STDIN_FILENO, POLLIN, 0});
    size_bursts();
  }

  /// Returns when there is more input.
  void run() {
    watched_.back().revents = 0;
    while (watched_.back().revents == 0) {
      wait();
      for (std::size_t host = 0; host < routes_.size(); ++host) receive(host);
      advance(clock::now());
    }
    if (capture_) capture_->flush();
  }

  void change(const std::string& line) {
    std::istringstream in(line);
    std::string word;
    in >> word;
    if (std::size_t id = 0; word == "rate" && in >> id) {
      in >> queues_.at(id).bytes_per_second;
      size_bursts();
    } else if (int step = 0; word == "cut" && in >> step) {
      cut_off(in, step);
    } else {
      throw std::runtime_error("cannot use the line: " + line);
    }
  }

 private:
  void add(const std::string& line) {
    std::istringstream in(line);
    std::string word;
    in >> word;
    if (word == "host" && in >> word) {
      watched_.push_back({open_device(word), POLLIN, 0});
      routes_.emplace_back();
    } else if (word == "queue" && queues_.size() < counts_.queues.size()) {
      queue& added = queues_.emplace_back();
      in >> added.bytes_per_second >> added.size;
    } else if (word == "route") {
      add_route(in);
    } else if (double share = 0; word == "loss" && in >> share) {
      between_losses_ = std::geometric_distribution<std::size_t>(share);
      frames_to_loss_ = between_losses_(luck_);
    } else if (word == "capture" && std::getline(in >> std::ws, word)) {
      capture_.emplace(word);
    } else if (word == "flow") {
      in >> flow_cap_.bytes_per_second >> flow_cap_.size;
    } else {
      throw std::runtime_error("cannot use the line: " + line);
    }
  }

  void add_route(std::istream& in) {
    std::size_t from = 0;
    std::size_t to = 0;
    std::int64_t delay = 0;
    std::string address;
    in >> from >> to >> address >> delay;
    route& way = routes_.at(from)[inet_addr(address.c_str())];
    way.to = to;
    way.device = watched_.at(to).fd;
    way.delay = nanoseconds{delay};
    in >> way.between_sites;
    for (std::size_t id = 0; in >> id;) way.queues.push_back(id);
  }

  void cut_off(std::istream& in, int step) {
    std::set<std::size_t> hosts;
    for (std::size_t host = 0; in >> host;) hosts.insert(host);
    for (std::size_t from = 0; from < routes_.size(); ++from) {
      for (auto& [address, way] : routes_[from]) {
        if (hosts.contains(from) != hosts.contains(way.to)) way.cuts += step;
      }
    }
  }

  void size_bursts() {
    for (auto& from_host : routes_) {
      for (auto& [address, way] : from_host) {
        double frames = most_burst_frames;
        const auto fit = [&](const queue& through) {
          frames = std::min(frames, through.bytes_per_second * burst_seconds / full_frame);
        };
        for (const std::size_t id : way.queues) fit(queues_.at(id));
        if (caps_flows(way)) fit(flow_cap_);
        way.burst_frames = static_cast<std::size_t>(std::max(frames, 1.0));
      }
    }
  }

  bool caps_flows(const route& way) const { return flow_cap_.size > 0 && way.between_sites; }

  void wait() {
    if (pending_.size() > bulk_load) {  // waking for each packet would cost more than moving it
      std::this_thread::sleep_for(batch_interval -
                                  clock::now().time_since_epoch() % batch_interval);
    }
    const nanoseconds left =
        pending_.empty() ? 1s : std::max<nanoseconds>(0s, pending_.begin()->first - clock::now());
    const timespec timeout{left / 1s, (left % 1s).count()};
    ppoll(watched_.data(), watched_.size(), &timeout, nullptr);
  }

  void receive(std::size_t host) {
    if ((watched_[host].revents & POLLERR) != 0) throw std::runtime_error("a device went away");
    for (int turn = 0; watched_[host].revents != 0 && turn < 64; ++turn) {
      const ssize_t size = read(watched_[host].fd, buffer_.data(), buffer_.size());
      if (size < static_cast<ssize_t>(ip_offset + sizeof(iphdr))) return;
      const std::span<const char> frame(buffer_.data(), size);
      const auto ip = load<iphdr>(frame, ip_offset);
      const auto found = routes_[host].find(ip.daddr);
      if (ip.version == 4 && found != routes_[host].end() && found->second.cuts == 0)
        admit(found->second, frame);
    }
  }

  void admit(route& way, std::span<const char> frame) {
    if (way.queues.empty() && way.delay == 0s && !way.between_sites) {
      deliver(way, frame);
      return;
    }
    const clock::time_point now = clock::now();
    cut(frame, way.burst_frames, [&](burst piece) {
      if (!way.between_sites || spared(piece)) {
        launch(way, std::move(piece), now);
        return;
      }
      // Each frame has its own luck, but single frames are costly: only this burst is cut up.
      cut(piece.data, 1, [&](burst single) {
        if (spared(single)) {
          launch(way, std::move(single), now);
        } else {
          ++counts_.lost_packets;
          frames_to_loss_ = between_losses_(luck_);
        }
      });
    });
  }

  /// Whether all of its frames come before the next loss, which they then bring nearer.
  bool spared(const burst& piece) {
    if (piece.count > frames_to_loss_) return false;
    frames_to_loss_ -= piece.count;
    return true;
  }

  /// Sets a burst on its way, as soon as the cap on its flow allows.
  void launch(route& way, burst piece, clock::time_point now) {
    std::optional start = now;
    if (const auto ports = tcp_ports(piece.data); ports && caps_flows(way)) {
      start = way.flows.try_emplace(*ports, flow_cap_).first->second.take(piece.wire_bytes, now);
    }
    if (!start) {
      ++counts_.flow_drops;
      return;
    }
    pending_.emplace(way.queues.empty() ? *start + way.delay : *start,
                     packet{std::move(piece), &way, 0, *start});
  }

  /// Moves each packet that is due through its next queue, or hands it to its host.
  void advance(clock::time_point now) {
    while (!pending_.empty() && pending_.begin()->first <= now) {
      auto entry = pending_.extract(pending_.begin());
      packet& item = entry.mapped();
      if (item.hop == item.way->queues.size()) {
        count_arrival(item, entry.key());
        deliver(*item.way, item.frames.data);
      } else if (pass_queue(item, entry.key())) {
        pending_.insert(std::move(entry));
      }
    }
  }

  void count_arrival(const packet& item, clock::time_point due) {
    ++counts_.packets;
    if (clock::now() - due > 2ms) ++counts_.late_packets;
    if (!item.way->between_sites) return;
    counts_.bytes_between_sites += item.frames.wire_bytes;
    if (capture_) capture_->add(item.frames.data);
  }

  /// Moves `due` on to the next hop. False if the queue is full.
  bool pass_queue(packet& item, clock::time_point& due) {
    const std::size_t id = item.way->queues[item.hop++];
    queue& through = queues_[id];
    const std::optional start = through.take(item.frames.wire_bytes, due);
    if (!start) {
      ++counts_.queues[id].drops;
      return false;
    }
    counts_.queues[id].bytes += item.frames.wire_bytes;
    // The next queue may start on a burst as soon as its first frame is through this one.
    const nanoseconds first = through.time_for(std::min(item.frames.wire_bytes, full_frame));
    item.tail = std::max(through.free_at, item.tail + first);
    due = item.hop == item.way->queues.size() ? item.tail + item.way->delay : *start + first;
    return true;
  }

  counters& counts_;
  std::vector<pollfd> watched_;                     // each host's device, then standard input
  std::vector<std::map<in_addr_t, route>> routes_;  // by sender, then by the address
  std::vector<queue> queues_;
  std::multimap<clock::time_point, packet> pending_;  // by when each is due at its next hop
  queue flow_cap_;
  std::geometric_distribution<std::size_t> between_losses_;
  std::size_t frames_to_loss_ = SIZE_MAX;
  std::mt19937 luck_{std::random_device{}()};
  std::optional<capture> capture_;
  std::vector<char> buffer_ = std::vector<char>(66'000);
};

}  // namespace
}  // namespace testbed

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: wire COUNTER_FILE < DESCRIPTION");
  testbed::wire network(std::cin, testbed::map_file<testbed::counters>(argv[1]));
  mallopt(M_TRIM_THRESHOLD, 1 << 30);  // page faults on each new burst would make packets late
  for (std::string line;; network.change(line)) {
    std::cout << "ready\n" << std::flush;
    network.run();
    if (!std::getline(std::cin, line)) break;
  }
} catch (const std::exception& failure) {
  std::cerr << "wire: " << failure.what() << '\n';
  return 1;
}
