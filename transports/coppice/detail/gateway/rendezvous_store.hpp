#pragma once

#include <coppice/detail/gateway/client.hpp>
#include <coppice/store.hpp>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// Names the gateways that are silent; or is empty.
inline std::string trouble_of(client& link) {
  std::string all;
  for (const int site : link.map().sites()) {
    const std::string one = link.trouble_with(site);
    if (all.find(one) == std::string::npos) all += (all.empty() ? "" : "; ") + one;
  }
  return all;
}

/// For those who do not know where rank 0 is.
inline void post_to_first_rank(client& link, subject about, const std::string& body) {
  std::vector<member_address> everywhere;
  for (const int site : link.map().sites())
    everywhere.push_back({link.map().at(site).name, first_rank});
  link.post(about, everywhere, body);
}

/// The store in which a job meets through gateways. It lives in the ranks, so it is empty for each
/// job and survives a gateway's restart. Rank 0 sees all entries, and the others their own and its.
///
/// Posts may be lost, so a rank knocks, with its entries, for as long as it keeps looking. They
/// count only once the knock names the rank 0 that replied: a late one must not enter the next job.
class rendezvous_store final : public store {
 public:
  /// For rank 0, once the job runs. The first says what is wrong with a second request for a rank,
  /// if anything. The second is told so once the rank's first claimant has proved to be there.
  std::function<std::string(std::string_view request, duration age)> judge_claim;
  std::function<void(std::string_view cause)> on_conflict;

  explicit rendezvous_store(client& link) : link_(&link) {
    for (const int site : link.map().sites()) link.watch(site);
  }

  void set(std::string_view key, std::string_view value) override {
    if (key == "claim") {
      claim_ = io::encoder().text(key).text(value).bytes;
      return knock();
    }
    entries_[std::string(key)] = value;
    own_ += io::encoder().text(key).text(value).bytes;
    if (own_.size() > longest_message / 2)
      fail(errc::unsupported, {"the job's roster is too long to pass through gateways"});
    if (link_->who().rank != 0) return knock();
    std::vector<member_address> all = rivals_;
    for (auto& [rank, one] : guests_) {
      all.push_back(one.address);
      one.told_at = clock::now();
      one.was_answered = true;
    }
    link_->post(subject::entries, all, own_);
    link_->ask_for_confirmation();
    for (const instant until = clock::now() + link_->who().timeout;
         !link_->is_confirmed() && clock::now() < until;) {
      link_->loop().wait(until);
    }
  }

  std::optional<std::string> get(std::string_view key) override {
    if (!conflict_.empty()) throw error(errc::invalid_environment, conflict_, link_->who().rank);
    if (!(link_->who().rank == 0 ? claim_ : own_).empty() && clock::now() >= next_knock_) knock();
    const auto found = entries_.find(std::string(key));
    if (found == entries_.end()) return {};
    return found->second;
  }

  void hear(const message& post) {
    io::decoder in(post.body);
    const auto about = static_cast<subject>(post.number);
    const bool is_root = link_->who().rank == 0;
    if (about == subject::knock && is_root) hear_guest(post.from, in);
    if (about == subject::entries && !is_root) hear_host(post, in);
    if (about == subject::ping) link_->post(subject::pong, {&post.from, 1}, post.body);
    if (about == subject::pong) confirm_conflict(in.number() % most_ranks);
    if (about == subject::conflict) conflict_ = post.body;
  }

  /// For when the ranks have attached anew.
  void move_to(client& link) { link_ = &link; }

  void note_address(int rank, member_address now) {
    if (const auto known = guests_.find(rank); known != guests_.end())
      known->second.address = std::move(now);
  }

 private:
  struct guest {
    member_address address;
    instant told_at{};
    bool was_answered = false;
  };

  void knock() {
    io::encoder out;
    out.number(link_->who().rank).number(host_).number(heard_bytes_);
    out.number((clock::now() - begun_).count());
    post_to_first_rank(*link_, subject::knock,
                       out.bytes + (link_->who().rank == 0 ? claim_ : own_));
    ++unanswered_;
    next_knock_ = clock::now() + (host_ != 0 ? seconds(1) : 2 * pauses_.next());
  }

  /// A rank 0 that has fallen silent may be replaced.
  void hear_host(const message& post, io::decoder& in) {
    if (post.from.id != host_) {
      if (host_ != 0 && (unanswered_ <= 3 || heard_bytes_ > 0)) return;
      host_ = post.from.id;
      knock();
    }
    unanswered_ = 0;
    heard_bytes_ = std::max(heard_bytes_, post.body.size());
    take_entries(in);
  }

  void hear_guest(const member_address& from, io::decoder& in) {
    const auto rank = static_cast<int>(in.number() % most_ranks);
    const bool names_us = in.number() == link_->id();
    const bool lacks_entries = in.number() < own_.size();
    const duration age(in.number() % forever.count());
    if (rank == 0 && from.id != link_->id() && !own_.empty()) hear_late_claim(rank, from, age, in);
    if (rank == 0 && from.id != link_->id() && own_.empty() && rivals_.empty()) {
      take_rival(from, in);
      knock();
    }
    if (rank == 0) return;
    const auto known = guests_.find(rank);
    const bool rival = known != guests_.end() && known->second.address != from;
    if (rival && known->second.was_answered) return hear_late_claim(rank, from, age, in);
    if (rival && names_us && rivals_.empty()) take_rival(from, in);
    bool tell_all = false;
    if (names_us && !rival) {
      guest& one = guests_.try_emplace(rank, guest{from}).first->second;
      take_entries(in);
      tell_all = lacks_entries && clock::now() >= one.told_at + seconds(1);
      if (tell_all) one = {from, clock::now(), true};
    }
    link_->post(subject::entries, {&from, 1}, tell_all ? own_ : "");
  }

  /// If the first claimant has left, this one is the next job's, which another rank 0 will hold.
  void hear_late_claim(int rank, const member_address& from, duration age, io::decoder& in) {
    in.text(longest_name);
    std::string cause = judge_claim ? judge_claim(in.text(), age) : "";
    if (cause.empty()) return;
    late_claims_[rank] = {from, std::move(cause)};
    if (rank == 0) return confirm_conflict(0);
    link_->post(subject::ping, {&guests_[rank].address, 1}, io::encoder().number(rank).bytes);
  }

  void confirm_conflict(std::uint64_t rank) {
    const auto claim = late_claims_.extract(rank);
    if (!claim || !on_conflict) return;
    const auto& [claimant, cause] = claim.mapped();
    link_->post(subject::conflict, {&claimant, 1}, cause);
    on_conflict(cause);
  }

  void take_rival(const member_address& from, io::decoder& in) {
    in.text(longest_name);
    entries_["rival"] = in.text();
    rivals_.push_back(from);
  }

  void take_entries(io::decoder& in) {
    while (in.more()) {
      std::string key = in.text(longest_name);
      std::string value = in.text();
      if (in.good()) entries_.emplace(std::move(key), std::move(value));
    }
  }

  client* link_;
  instant begun_ = clock::now();
  std::map<std::string, std::string> entries_;
  std::string own_;  // this rank's, packed

  std::map<int, guest> guests_;
  std::vector<member_address> rivals_;  // the first to claim a rank again, which is answered too
  std::string claim_;                   // rank 0's, packed

  std::map<std::uint64_t, std::pair<member_address, std::string>> late_claims_;  // by rank
  std::string conflict_;  // why this rank was refused

  std::uint64_t host_ = 0;
  int unanswered_ = 0;
  std::size_t heard_bytes_ = 0;  // of rank 0's entries
  io::backoff pauses_;
  instant next_knock_{};
};

}  // namespace coppice::detail::gateways
