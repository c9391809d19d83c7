#include "core/train/agreement.hpp"

#include "core/train/memory.hpp"

namespace m3d::core {
namespace {

void meet(Setup& setup, World& world) {
  std::vector<int64_t> sizes(setup.mesh.ranks());
  sizes[setup.mesh.rank] = setup.plan->micro_batch;
  world.sum(sizes, "choosing the micro-batch");
  world.together([&] { setup.set_micro_batch(std::ranges::min(sizes)); });

  std::map<std::string, std::string> keys;
  for (const auto& [path, value] : setup.host.effective_config().leaves()) {
    // Nodes may differ in where their files are, and in their cores.
    if (!value->is_path && path != "run.threads" && !path.starts_with("parallel.local_"))
      keys[path] = value->str();
  }
  world.expect_same(keys, true);
  world.expect_same(setup.host.library_hashes(), false);
  for (const auto& [id, members] : setup.plan->groups) world.join(id, members);
}

}  // namespace

void agree(Setup& setup, World& world) {
  if (setup.mesh.ranks() > 1) meet(setup, world);
  world.together([&] {
    if (const std::string shortage = memory_shortage(setup); !shortage.empty())
      throw Error(M3D_BAD_INPUT, shortage);
  });
}

}  // namespace m3d::core
