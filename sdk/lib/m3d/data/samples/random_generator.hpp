// The random generator of one sample.
#pragma once

#include <m3d/random.hpp>

namespace m3d::samples {

/// A stream of random numbers that depends on its key alone.
class RandomGenerator {
 public:
  explicit RandomGenerator(uint64_t key) : key_(key) {}

  /// Uniform in (0, 1).
  double uniform() { return unit_interval(static_cast<uint32_t>(next())); }
  bool chance(double probability) { return uniform() < probability; }
  /// Uniform in [0, count).
  int64_t below(int64_t count) { return static_cast<int64_t>(next() % static_cast<uint64_t>(count)); }

 private:
  uint64_t next() { return random_bits(key_, drawn_++); }

  uint64_t key_;
  uint64_t drawn_ = 0;
};

}  // namespace m3d::samples
