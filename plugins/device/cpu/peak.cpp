// Measures a core's peak FLOP/s, and counts the physical cores.
#include "peak.hpp"

#include <sched.h>

#include <chrono>
#include <fstream>
#include <set>

namespace m3d::cpu {

double core_peak_flops(Instructions instructions) {
  using Clock = std::chrono::steady_clock;
  // A burst takes some tens of microseconds, so even on a busy machine most are not interrupted.
  constexpr int64_t rounds = 16384;
  double best = 0;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(2);
  for (int burst = 0; burst < 3 || Clock::now() < end; ++burst) {
    const Clock::time_point start = Clock::now();
    const auto flops = static_cast<double>(multiply_add(instructions, rounds));
    const std::chrono::duration<double> taken = Clock::now() - start;
    if (taken.count() > 0) best = std::max(best, flops / taken.count());
  }
  return best;
}

int physical_cores() {
  cpu_set_t allowed{};
  // It fails if the machine has more hardware threads than the mask holds.
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return CPU_SETSIZE;
  std::set<int> cores;  // Each by its first hardware thread.
  for (int thread = 0; thread < CPU_SETSIZE; ++thread) {
    if (CPU_ISSET(thread, &allowed) == 0) continue;
    std::ifstream siblings(concat("/sys/devices/system/cpu/cpu", thread, "/topology/thread_siblings_list"));
    int first = 0;
    cores.insert(siblings >> first ? first : thread);
  }
  return static_cast<int>(cores.size());
}

}  // namespace m3d::cpu
