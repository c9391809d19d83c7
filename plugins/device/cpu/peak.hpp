// The most arithmetic that this machine's cores can do.
#pragma once

#include <sched.h>

#include <chrono>
#include <fstream>
#include <m3d/cpu.hpp>
#include <set>

namespace m3d::cpu {

/// Runs twelve independent chains of multiply-adds in registers, and returns the operations done.
template <class Vector>
int64_t multiply_add(int64_t rounds) {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  Vector chains[12];
#pragma GCC unroll 12
  for (Vector& chain : chains) chain = Vector{} + opaque;
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& chain : chains) chain = chain * half + half;
  }
  Vector sum{};
#pragma GCC unroll 12
  for (const Vector& chain : chains) sum += chain;
  for (int i = 0; i < lanes; ++i) opaque = sum[i];
  return rounds * 12 * lanes * 2;
}

/// The same, in fp32, on the widest vectors of an instruction set.
inline int64_t multiply_add(Instructions instructions, int64_t rounds) {
  using Floats4 [[gnu::vector_size(16)]] = float;
  using Floats8 [[gnu::vector_size(32)]] = float;
  using Floats16 [[gnu::vector_size(64)]] = float;
  if (instructions == Instructions::baseline) return multiply_add<Floats4>(rounds);
  int64_t done = 0;
  if (instructions == Instructions::avx2)
    vectorized(instructions, [&] { done = multiply_add<Floats8>(rounds); });
  if (instructions == Instructions::avx512)
    vectorized(instructions, [&] { done = multiply_add<Floats16>(rounds); });
  return done;
}

/// One core's FLOP/s in fp32. It measures for 2 ms.
inline double core_peak_flops(Instructions instructions) {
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

/// The cores that this process may run on. A core's hardware threads count once.
inline int physical_cores() {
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
