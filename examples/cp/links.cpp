#include "links.hpp"

#include <fcntl.h>

#include <cerrno>
#include <filesystem>

#include "name_index.hpp"

namespace cp {
namespace {

constexpr const char* in_a_loop = "is a link that leads round in a loop";

class link_walk {
 public:
  link_walk(const manifest& tree, const name_index& names) : tree_(tree), names_(names) {}

  /// The entry that the link leads to. Throws file_error if there is none.
  std::size_t follow(std::size_t link) {
    if (++followed_ > longest_link_chain) throw file_error(in_a_loop);
    std::size_t at = tree_.parent_of(link);
    for (const std::filesystem::path& step : std::filesystem::path(tree_[link].target)) {
      if (step.is_absolute() || (step == ".." && at == 0)) {
        throw file_error(
            "is a link that leads out of the tree, so its copy may dangle; -L copies what it "
            "leads to");
      }
      if (step.empty() || step == ".") continue;
      const std::optional<std::size_t> next =
          step == ".." ? tree_.parent_of(at) : names_.find(at, step.native());
      if (!next) throw file_error("is a link to something that is not copied");
      at = tree_[*next].kind == entry_kind::link ? follow(*next) : *next;
    }
    return at;
  }

 private:
  const manifest& tree_;
  const name_index& names_;
  int followed_ = 0;
};

}  // namespace

std::optional<file_status> status_through(int directory, const std::string& name,
                                          std::string& cause) {
  file_status status{};
  if (::fstatat(directory, name.c_str(), &status, 0) == 0) return status;
  const int number = errno;
  cause = "cannot follow the link: " + std::generic_category().message(number);
  if (number == ENOENT || number == ENOTDIR) cause = "is a link that leads nowhere";
  if (number == ELOOP) cause = in_a_loop;
  return std::nullopt;
}

descriptor holder_of(int directory, std::string name) {
  descriptor holder = try_open(directory, ".", O_PATH);
  for (int followed = 0; followed <= longest_link_chain; ++followed) {
    if (!holder) cannot("follow the link");
    const std::optional<file_status> found = status_at(holder.get(), name);
    if (!found || !S_ISLNK(found->st_mode)) return holder;
    const std::filesystem::path target = link_target(holder.get(), name);
    name = target.filename();
    holder = try_follow(holder.get(), target.parent_path() / ".", O_PATH);
  }
  throw file_error(in_a_loop);
}

problem_list stray_links(const manifest& tree) {
  problem_list strays;
  std::optional<name_index> names;
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (tree[index].kind != entry_kind::link) continue;
    if (!names) names.emplace(tree);
    try {
      link_walk(tree, *names).follow(index);
    } catch (const file_error& stray) {
      strays.add(tree.path_of(index), stray.what());
    }
  }
  return strays;
}

}  // namespace cp
