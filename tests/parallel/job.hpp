// Runs of several ranks, as threads of the test's own process.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>

#include "tests/support/files.hpp"

namespace m3d::core {
struct Rank;
}

namespace m3d::test {

/// Assignments, as for --set.
using Keys = std::vector<std::string>;
/// Each step's metrics.
using Curve = std::vector<std::map<std::string, double>>;

inline Keys operator+(Keys a, const Keys& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The alternatives for one of the factors of tests/models/cases.toml.
std::vector<Keys> model_factor(const std::string& name);

/// The largest difference between two runs' losses and gradient norms. It is infinite for a NaN.
double distance(const Curve& a, const Curve& b);

/// A tiny GPT in fp64, with dropout and clipping, that validates at each step.
class Job : public testing::Test {
 protected:
  /// Calls `body` on each rank's thread.
  void start(int ranks, const Keys& keys, const std::function<void(const core::Rank&)>& body) const;
  /// Takes five steps, and checks that all ranks report the same.
  Curve train(int ranks, const Keys& keys,
              const std::function<void(const core::Rank&)>& afterwards = {}) const;
  /// Expects a layout to follow one rank to 1e-9.
  void expect_same_run(int ranks, const Keys& layout, const Keys& model = {}) const;

  TempDir folder;
};

}  // namespace m3d::test
