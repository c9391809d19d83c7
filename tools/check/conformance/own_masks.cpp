// Checks attention whose dropout masks need not be the reference's.

#include <cmath>

#include "tools/check/conformance/checks.hpp"

namespace m3d::conformance {
namespace {

constexpr int64_t samples = 3;
constexpr int64_t side = 128;  ///< Both the length, and the size of the one head.
constexpr double rate = 0.25;
constexpr double score_scale = 0.0625;

/// dq, dk and dv, for v = I, from the probabilities before and after dropout.
Results gradients_by_formula(const Values& q, const Values& k, const Values& dy, const Values& plain,
                             const Values& dropped) {
  Results all(3, Values(q.size()));
  for (int64_t row = 0; row < samples * side; ++row) {
    double delta = 0;
    for (int64_t j = 0; j < side; ++j) delta += dy[row * side + j] * dropped[row * side + j];
    for (int64_t j = 0; j < side; ++j) {
      const int64_t at = row * side + j;
      const int64_t key = row / side * side + j;
      const double dscore = score_scale * (dropped[at] * dy[at] - plain[at] * delta);
      for (int64_t c = 0; c < side; ++c) {
        all[0][row * side + c] += dscore * k[key * side + c];
        all[1][key * side + c] += dscore * q[row * side + c];
        all[2][key * side + c] += dropped[at] * dy[row * side + c];
      }
    }
  }
  return all;
}

std::string difference(const Values& actual, const Values& expected, const char* name) {
  constexpr double allowed = 0.02;  // Of the norm. Another mask gives about 0.8.
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return error <= allowed * allowed * norm
             ? ""
             : concat(name, " is off by ", std::sqrt(error / norm), " of its norm");
}

}  // namespace

std::string check_attention_dropout(const Target& target, const Kernels& reference, m3d_dtype dtype) {
  RandomGenerator generator(1, reference, dtype);
  const Shape shape{samples, side, side};
  const Port q = generator.noise(shape);
  const Port k = generator.noise(shape);
  const Port dy = generator.noise(shape);
  Port v{shape, Values(side * side)};  // With the identity, y is the probabilities.
  for (int64_t i = 0; i < side; ++i) v.values[i * side + i] = 1;
  const Port indices{{samples}, {4, 5, 6}, M3D_INT64};
  const auto forward = [&](double dropout) -> Case {
    return {
        M3D_OP_ATTENTION,
        {q, k, v, {}, indices},
        {Port{shape}, Port{{samples, 1, side}}.wide()},
        {{"head_size", side}, {"scale", score_scale}, {"causal", false}, {"dropout", dropout}, {"key", 7}}};
  };
  const Values plain = run(reference, forward(0), {.dtype = M3D_FP64})[0];
  const Results results = run(target, forward(rate), {.dtype = dtype});
  Values dropped = plain;
  double zeros = 0;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    zeros += results[0][i] == 0 ? 1 : 0;
    dropped[i] *= results[0][i] == 0 ? 0 : 1 / (1 - rate);
  }
  // That is five standard deviations of a fair draw.
  if (const double share = zeros / static_cast<double>(plain.size()); std::abs(share - rate) > 0.01)
    return concat("it drops ", share, " of the probabilities, not ", rate);

  const Case backward{
      M3D_OP_ATTENTION_GRAD,
      {dy, q, k, v, Port{shape, results[0]}, Port{{samples, 1, side}, results[1]}.wide(), {}, indices},
      {Port{shape}, Port{shape}, Port{shape}},
      forward(rate).attributes};
  const Results actual = run(target, backward, {.dtype = dtype});
  const Results expected = gradients_by_formula(q.values, k.values, dy.values, plain, dropped);
  std::string problem = difference(results[0], dropped, "y");
  for (std::size_t i = 0; i < 3 && problem.empty(); ++i)
    problem = difference(actual[i], expected[i], std::array{"dq", "dk", "dv"}.at(i));
  return problem;
}

}  // namespace m3d::conformance
