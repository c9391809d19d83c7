// A transport's default back-off, and the messages of timeouts.
#include <algorithm>
#include <m3d/collectives/transport.hpp>
#include <thread>

namespace m3d::collectives {

using namespace std::chrono_literals;

void Transport::idle(Clock::duration waited) {
  if (waited < 5us) return;
  if (waited < 200us) return std::this_thread::yield();
  // Oversleeping then adds a few percent to a wait, however long that is.
  std::this_thread::sleep_for(std::min<Clock::duration>(waited / 16, 2ms));
}

std::string name_ranks(std::span<const int32_t> ranks) {
  const std::size_t shown = std::min<std::size_t>(ranks.size(), 16);
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < shown; ++i) {
    if (i > 0) text += i + 1 == ranks.size() ? " and " : ", ";
    text += concat(ranks[i]);
  }
  return shown < ranks.size() ? concat(text, " and ", ranks.size() - shown, " more") : text;
}

Error timed_out(int32_t rank, double timeout, std::span<const int32_t> awaited) {
  return failure("rank ", rank, " waited ", timeout, " s (run.timeout) for ", name_ranks(awaited));
}

}  // namespace m3d::collectives
