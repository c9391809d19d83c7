// All the programs of a rank, and the memory that they need.
#pragma once

#include "core/graph/backward.hpp"
#include "core/plan/pipeline_program.hpp"
#include "core/plan/sample_shape.hpp"
#include "core/plan/update.hpp"

namespace m3d::core {

/// What a plan is made from.
struct Blueprint {
  Host& host;
  OpTable& ops;
  KernelChooser& kernels;
  const Component& model;
  const Component& task;
  const Component& optimizer;
  const Component& sharder;
  const Component& pipeline;
  const m3d_sample_layout& samples;
  m3d_dtype dtype;
  Mesh mesh;
  Recompute recompute;
  bool trains = true;  ///< Otherwise the plan has no gradients, no `train` and no `update`.
};

/// A named loss, and the scalars through which the host drives and reads it.
struct LossTerm {
  std::string name;
  std::string counter;
  double weight;
  const Buffer* seed;   ///< The host writes weight / count.
  const Buffer* total;  ///< The programs add to it. The loss is its sum over all ranks.
};

/// One rank's bytes on its device, by kind.
struct MemoryUse {
  uint64_t weights;
  uint64_t gradients;
  uint64_t optimizer;    ///< With the fp32 master weights of a 16-bit run.
  uint64_t activations;  ///< With the kernels' workspaces, and gathered weights.
  uint64_t buffers;      ///< Inputs, constants and scalars.

  uint64_t state() const { return weights + gradients + optimizer; }
  uint64_t total() const { return state() + activations + buffers; }
};

/// A step plays `train`, and then replays `update`. Making a plan involves no other rank.
class Plan {
 public:
  Plan(const Blueprint& blueprint, int64_t samples_at_once);

  /// The whole model's graph for a micro-batch, the same on every rank.
  std::shared_ptr<Graph> model_graph(m3d_mode mode, int64_t length);
  /// Builds a routine again for shorter samples, in the same buffers.
  PipelineProgram routine_at(m3d_mode mode, int64_t length) { return routine(model_graph(mode, length)); }
  MemoryUse memory() const;
  /// The launches of kernels in a step of training, each once.
  std::vector<const Launch*> training_kernels() const;
  /// The whole model's matrix products for so many samples, without recomputation.
  double flops(int64_t samples) const { return train.sample_flops * static_cast<double>(samples); }
  double recomputed_flops(int64_t samples) const { return recomputed_flops_ * static_cast<double>(samples); }

  int64_t micro_batch;
  int64_t micro_batches;  ///< In a step, on each data rank. Samples that are missing are padding.
  Store store;
  std::vector<const Buffer*> inputs;  ///< The samples' fields, then their weights and indices.
  std::vector<LossTerm> losses;
  const Buffer* results = nullptr;  ///< Set if the task publishes M3D_RESULTS.
  StepScalars scalars{store};
  std::vector<int> sections;  ///< The pipeline's chunk for each Origin::section.
  std::vector<Holding> holdings;
  std::map<int, std::vector<int32_t>> groups;  ///< The members of each that this rank is in, by id.

  PipelineProgram train;
  PipelineProgram evaluate;
  std::unique_ptr<Program> update;
  std::unique_ptr<Program> refresh;  ///< Makes the weights that compute from the master weights.

 private:
  void keep_results(Graph& graph);
  void assign_sections(const Graph& graph);
  void assign_parameters(std::initializer_list<const Graph*> graphs);
  PipelineProgram routine(const std::shared_ptr<Graph>& graph);
  std::unique_ptr<Program> weights_program(bool with_update);
  const LossTerm& term_of(const Loss& loss);

  Blueprint blueprint_;
  double recomputed_flops_ = 0;
};

/// The plan for `train.micro_batch`. If that is 0, this picks the largest that is useful and fits,
/// or else 1.
std::unique_ptr<Plan> choose_plan(const Blueprint& blueprint, const m3d_device_facts& device);

}  // namespace m3d::core
