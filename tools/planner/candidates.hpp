// The settings that a search chooses among.
#pragma once

#include "tools/planner/heuristic.hpp"
#include "tools/planner/target.hpp"

namespace m3d::planning {

struct Choice {
  int tensor = 1;
  bool sequence = false;
  int pipeline = 1;
  std::string schedule;  ///< In TOML, as the next two are.
  std::string sharding;
  std::string recompute;
  int64_t micro_batch = 1;

  /// As for --set, with each section's keys together.
  std::vector<std::string> assignments() const;
};

struct Candidate {
  Choice choice;
  Guess guess;
};

/// With the part of a choice that each is for: the tensor axis and recomputation.
using Probes = std::vector<std::pair<Choice, Probe>>;

/// Lists the choices for a number of ranks. Keys that were given with --set keep their values.
class Candidates {
 public:
  /// Throws the config's errors.
  Candidates(const Target& target, int ranks, core::Messages& messages);

  /// The divisors of the ranks, rising, whether or not the model allows them.
  std::vector<int> tensor_sizes() const { return sizes("parallel.tensor", ranks_); }
  /// Measures the model on so many tensor ranks, or throws if it cannot be sharded so. It is thread-safe.
  Probes probe(int tensor) const;
  /// Adds every choice that follows from those.
  void add(const Probes& probes, std::vector<Candidate>& all);

  /// The model on as few ranks as --set allows.
  const Planner& base() const { return base_; }

 private:
  /// A schedule or a sharder, with its options.
  struct Variant {
    std::string toml;
    std::unique_ptr<core::Component> component;
    m3d_residence residence{};  ///< A sharder's, for the largest parameter.
  };

  const core::Setting* held(const char* key) const;
  std::vector<int> sizes(const char* key, int ranks) const;
  std::vector<Variant> variants(const char* key, const char* interface_name);
  std::vector<int64_t> micro_batches(int64_t rank_batch) const;
  const std::vector<int>& segment_chunks(const Choice& choice, const ModelCost& model_cost, int count);
  void add_meshes(const Probe& probe, Choice choice, std::vector<Candidate>& all);
  void add_arrangements(const ModelCost& model_cost, const core::Mesh& mesh, Choice choice,
                        std::vector<Candidate>& all);

  const Target& target_;
  int ranks_;
  Planner base_;
  std::vector<Variant> schedules_;
  std::vector<Variant> sharders_;
  std::map<std::pair<std::string, int>, std::vector<int>> segment_chunks_;  ///< By recomputation and count.
  /// By schedule, stages and micro-batches.
  std::map<std::tuple<std::string, int, int64_t>, std::array<std::vector<int64_t>, 2>> in_flight_;
};

}  // namespace m3d::planning
