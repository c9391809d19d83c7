// The memory profiler: prints each rank's allocations by kind, and writes memory.json.
#include <m3d/support/profile/json.hpp>
#include <m3d/support/profile/table.hpp>
#include <m3d/support/profile/window.hpp>
#include <m3d/support/text/words.hpp>
#include <map>

namespace m3d::profile {
namespace {

/// With more ranks than this, only each stage's fullest is printed.
constexpr std::size_t most_rows = 16;

uint64_t total_of(const m3d_memory_use& use) {
  return use.weights + use.gradients + use.optimizer + use.activations + use.buffers;
}

Json json_of(const Profile& profile) {
  Json ranks = Json::array();
  for (const RankProfile& rank : profile.ranks()) {
    const m3d_memory_use& use = rank.memory;
    ranks.push_back({{"rank", rank.rank},
                     {"stage", rank.stage},
                     {"process", rank.process},
                     {"weights_bytes", use.weights},
                     {"gradients_bytes", use.gradients},
                     {"optimizer_bytes", use.optimizer},
                     {"activations_bytes", use.activations},
                     {"buffers_bytes", use.buffers},
                     {"total_bytes", total_of(use)},
                     {"offloaded_bytes", use.offloaded},
                     {"device_free_bytes", use.device_free},
                     {"peak_resident_bytes", use.peak_resident}});
  }
  return {{"step", profile.step}, {"ranks", ranks}};
}

std::string text_of(const Profile& profile) {
  const std::span<const RankProfile> ranks = profile.ranks();
  std::map<int32_t, const RankProfile*> shown;
  for (const RankProfile& rank : ranks) {
    const RankProfile*& fullest = shown[ranks.size() > most_rows ? rank.stage : rank.rank];
    if (fullest == nullptr || total_of(rank.memory) > total_of(fullest->memory)) fullest = &rank;
  }
  Table table({"rank", "stage", "weights", "gradients", "optimizer", "activations", "buffers", "total",
               "offloaded", "peak resident"},
              2);
  for (const auto& [key, rank] : shown) {
    const m3d_memory_use& use = rank->memory;
    Table::Row row{concat(rank->rank), ranks.back().stage > 0 ? concat(rank->stage) : ""};
    for (const uint64_t bytes : {use.weights, use.gradients, use.optimizer, use.activations, use.buffers,
                                 total_of(use), use.offloaded, use.peak_resident})
      row.push_back(bytes > 0 ? byte_size(bytes) : "");
    table.add(std::move(row));
  }
  const bool threads = ranks.size() > 1 && std::ranges::count(ranks, ranks[0].process,
                                                              &RankProfile::process) == std::ssize(ranks);
  return concat("memory in step ", profile.step,
                ranks.size() > most_rows ? ", on each stage's fullest rank" : "",
                threads ? "; the ranks are threads, so the resident size is that of all together" : "", "\n",
                table.text());
}

class Memory {
 public:
  explicit Memory(const Context& context) : context_(context), window_(context) {}

  m3d_profile_wants wants(const m3d_profile_query& query) {
    return window_.holds(query) ? M3D_WANT_COUNTS : 0;
  }

  void report(const Profile& profile) const {
    context_.note(text_of(profile));
    context_.note("saved " + save(profile, "memory.json", dump_json(json_of(profile), 1) + "\n"));
  }

 private:
  Context context_;
  Window window_;
};

}  // namespace
}  // namespace m3d::profile

M3D_PROFILER("memory", m3d::profile::Memory);
