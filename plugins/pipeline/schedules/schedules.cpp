// The pipeline schedules GPipe, 1F1B and interleaved 1F1B.
//
// In each, a stage runs some forward passes as a warm-up, then one forward and one backward pass in turn
// (1F1B), and then the remaining backward passes. They differ in the warm-up's length, which bounds the
// activations that a stage holds. A schedule only orders the passes. The core adds the sends and receives.
#include <m3d/pipeline.hpp>

namespace {

/// Micro-batches go through the chunks in rounds, each with as many as there are stages. A last round that
/// is short is ordered as if it were full: leaving actions out of an order cannot make it deadlock.
std::vector<m3d_action> alternate(const m3d_stage& stage, int64_t chunks, int64_t warm_up) {
  const int64_t round = stage.stages * chunks;
  const int64_t passes = (stage.micro_batches + stage.stages - 1) / stage.stages * round;
  std::vector<m3d_action> actions;
  const auto add = [&](int64_t pass, bool backward) {
    const int64_t micro_batch = pass / round * stage.stages + pass % stage.stages;
    const int64_t chunk = pass % round / stage.stages;
    if (pass < 0 || micro_batch >= stage.micro_batches) return;
    actions.push_back(backward ? m3d::backward_pass(micro_batch, chunks - 1 - chunk)
                               : m3d::forward_pass(micro_batch, chunk));
  };
  for (int64_t pass = 0; pass < passes + warm_up; ++pass) {
    add(pass, false);
    add(pass - warm_up, true);
  }
  return actions;
}

int64_t later_stages(const m3d_stage& stage) { return stage.stages - 1 - stage.index; }

/// Huang et al., 2019. The warm-up is all forward passes.
struct Gpipe {
  static std::vector<m3d_action> order(const m3d_stage& stage) {
    return alternate(stage, 1, stage.micro_batches);
  }
};

/// Narayanan et al., 2021. The warm-up is one micro-batch for each later stage.
struct OneForwardOneBackward {
  static std::vector<m3d_action> order(const m3d_stage& stage) {
    return alternate(stage, 1, later_stages(stage));
  }
};

/// Megatron's virtual pipeline (Narayanan et al., 2021), for any number of micro-batches.
class Interleaved {
 public:
  explicit Interleaved(const m3d::Context& context) : chunks_(context["chunks"].integer()) {}

  int64_t chunks() const { return chunks_; }

  /// The warm-up takes the first round to the stage's last chunk, and lasts until the first micro-batch has
  /// gone to the last stage and come back.
  std::vector<m3d_action> order(const m3d_stage& stage) const {
    return alternate(stage, chunks_, (chunks_ - 1) * stage.stages + 2 * later_stages(stage));
  }

 private:
  int64_t chunks_;
};

}  // namespace

M3D_PIPELINE("gpipe", Gpipe);
M3D_PIPELINE("1f1b", OneForwardOneBackward);
M3D_PIPELINE("interleaved", Interleaved);
