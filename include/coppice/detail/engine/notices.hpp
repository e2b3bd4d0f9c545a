// How the cause of a failure reaches every member. It is on its way before the caller hears, who
// may then exit.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <chrono>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class notices {
 public:
  struct notice {
    std::uint64_t among = 0;  // unless it is fatal
    int sender = 0;
    fault what{};
  };

  notices(const engine_context& context, peer_table& peers, transport_set& pipes)
      : context_(context), peers_(peers), pipes_(pipes) {}

  /// Tells of the failures of these groups.
  void spread(std::span<group* const> failed) {
    struct audience {
      const fault* what = nullptr;
      std::set<int> ranks{};
    };
    std::map<std::pair<int, std::uint64_t>, audience> news;  // by the rank expelled, or the group
    for (const group* among : failed) {
      const fault& what = *among->failure;  // NOLINT(bugprone-unchecked-optional-access)
      if (what.fatal && what.rank == context_.rank && what.second_hand) continue;
      audience& those =
          news[what.fatal ? std::pair{what.rank, std::uint64_t{0}} : std::pair{-1, among->id}];
      those.what = &what;
      choose_hearers(*among, what, those.ranks);
    }
    for (const auto& [key, those] : news) tell(key.second, *those.what, those.ranks);
  }

  /// In case it wakes. It must not then go on alone, even if all others have ended since. The
  /// accuser is the least likely to get through, so all who have a pipe to it say so too.
  void tell_the_accused(const fault& what) {
    if (!what.second_hand || peers_.at(what.rank).is_open()) tell(0, what, {what.rank});
  }

  /// Whether all have left this rank, or have had long enough to.
  bool are_out() const { return context_.now >= told_by_ || !pipes_.notifying(); }
  instant told_by() const { return told_by_; }

  /// Nothing if it is malformed.
  std::optional<notice> read(std::string_view message) const {
    head said;
    if (message.size() < sizeof said) return std::nullopt;
    std::memcpy(&said, message.data(), sizeof said);
    const auto in_job = [&](int rank) { return rank >= 0 && rank < context_.net.size(); };
    if (!in_job(said.rank) || !in_job(said.sender) || said.code <= 0) return std::nullopt;
    return notice{said.among,
                  said.sender,
                  {static_cast<errc>(said.code), said.rank,
                   std::string(message.substr(sizeof said)), said.fatal != 0, true}};
  }

 private:
  struct head {
    std::uint64_t among = 0;
    std::int32_t code = 0;
    std::int32_t rank = 0;
    std::int32_t sender = 0;
    std::int32_t fatal = 0;
  };

  /// Neighbours, and members at each power of two away, so that the news reaches everyone in a few
  /// hops. In a small group its first bearer tells all.
  void choose_hearers(const group& among, const fault& what, std::set<int>& chosen) const {
    const int size = static_cast<int>(among.members.size());
    const bool all = size <= 64 && !what.second_hand;
    for (int distance = 1; distance < size; ++distance) {
      const int rank = among.members[(among.rank + distance) % size];
      const peer* const other = peers_.find(rank);
      if (other ? other->is_present() : all || (distance & (distance - 1)) == 0)
        chosen.insert(rank);
    }
  }

  /// Through the pipe, so that the cause is ahead of a goodbye, and beside it, so that it waits
  /// behind no data.
  void tell(std::uint64_t among, const fault& what, const std::set<int>& chosen) {
    const head said{among, static_cast<std::int32_t>(what.code), what.rank, context_.rank,
                    what.fatal ? 1 : 0};
    const auto text = std::make_shared<const std::string>(
        (std::string(reinterpret_cast<const char*>(&said), sizeof said) + what.cause)
            .substr(0, longest_notice));
    for (const int rank : chosen) {
      peer* const other = peers_.find(rank);
      if (!other || !other->is_open()) continue;
      peers_.post(*other, {frame_header::of(frame_kind::notice, {}, 0, 0, text->size()), {}, text});
    }
    pipes_.notify(std::vector(chosen.begin(), chosen.end()), *text);
    told_by_ = context_.now + std::chrono::seconds(1);
  }

  const engine_context& context_;
  peer_table& peers_;
  transport_set& pipes_;
  instant told_by_{};
};

}  // namespace coppice::detail
