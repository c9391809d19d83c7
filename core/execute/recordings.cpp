#include "core/execute/recordings.hpp"

#include <algorithm>

namespace m3d::core {
namespace {

struct Work {
  std::span<const std::unique_ptr<Launch>> launches;
  m3d_work* launch;
};

m3d_status launch_all(void* argument, const m3d_sink* sink) {
  const auto& pass = *static_cast<const Work*>(argument);
  for (const std::unique_ptr<Launch>& launch : pass.launches) {
    if (const m3d_status status = pass.launch(launch.get(), sink); status != M3D_OK) return status;
  }
  return M3D_OK;
}

}  // namespace

bool Recordings::replay(std::span<const std::unique_ptr<Launch>> pass, const std::byte* stash,
                        m3d_stream* stream, m3d_work* launch) {
  if (device_.table<m3d_device>().capture == nullptr || pass.empty()) return false;
  const auto [found, is_new] = entries_.try_emplace({pass.front().get(), stash});
  Entry& entry = found->second;
  if (!is_new && !entry.settled) {
    entry.settled = true;
    Work work{pass, launch};
    if (std::ranges::all_of(pass, [](const auto& each) { return each->node.action == Action::compute; }))
      device_.call(&m3d_device::capture, stream, launch_all, &work, &entry.recording);
  }
  if (entry.recording == nullptr) return false;
  device_.call(&m3d_device::replay, stream, entry.recording);
  return true;
}

void Recordings::clear() {
  for (const auto& [key, entry] : entries_) {
    if (entry.recording != nullptr)
      device_.table<m3d_device>().destroy_recording(device_.self(), entry.recording);
  }
  entries_.clear();
}

}  // namespace m3d::core
