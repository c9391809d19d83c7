// Checks of an optimizer's update, on gradients that the check writes.

#include <cmath>

#include "core/train/ranks.hpp"
#include "tools/check/conformance/cases.hpp"
#include "tools/check/plugin/checks.hpp"

namespace m3d::checks {
namespace {

/// The update of a run, without its passes.
class Updates {
 public:
  explicit Updates(const core::Rank& rank)
      : runtime(rank.trainer.engine().runtime()),
        store(rank.setup.plan->store),
        engine_(rank.trainer.engine()),
        rate_(rank.setup.learning_rate()) {
    for (const core::Buffer& buffer : store.all()) {
      if (buffer.use == core::Use::gradient) gradients.push_back(&buffer);
      if (buffer.use == core::Use::weight || buffer.use == core::Use::optimizer) kept.push_back(&buffer);
    }
  }

  /// Takes steps in which each parameter has this gradient, repeated to its size.
  void apply(const std::vector<double>& gradient, int steps) {
    for (int i = 0; i < steps; ++i) {
      for (const core::Buffer* buffer : gradients) write_values(runtime, *buffer, gradient);
      engine_.update(rate_, ++number_);
    }
  }

  core::Runtime& runtime;
  core::Store& store;
  std::vector<const core::Buffer*> gradients;
  std::vector<const core::Buffer*> kept;  ///< The weights and the state.

 private:
  core::Engine& engine_;
  double rate_;
  int64_t number_ = 0;
};

Outcome with_updates(const Subject& subject, Outcome (*check)(Updates&)) {
  core::Messages muted(nullptr);
  Outcome outcome{};
  core::run_ranks(subject.plugin.installation, subject.config({"train.clip_norm=0"}), {"threads"}, muted,
                  [&](const core::Rank& rank) {
                    Updates updates(rank);
                    outcome = check(updates);
                  });
  return outcome;
}

Outcome descends(Updates& updates) {
  constexpr int steps = 5;
  const std::vector<double> gradient = conformance::RandomGenerator(1, {}).noise({997}, 0.01).values;
  // The loss that has this gradient everywhere.
  const auto loss = [&] {
    double sum = 0;
    for (const core::Buffer* buffer : updates.gradients) {
      const std::vector<double> weights =
          read_values(updates.runtime, updates.store.weight(*buffer->parameter));
      for (std::size_t i = 0; i < weights.size(); ++i) sum += weights[i] * gradient[i % gradient.size()];
    }
    return sum;
  };
  const double before = loss();
  updates.apply(gradient, steps);
  const double change = loss() - before;
  return {change < 0 ? Verdict::ok : Verdict::finding,
          fmt::format("{} updates change a linear loss by {:+.3g}{}", steps, change,
                      change < 0 ? "" : ", but must lower it")};
}

Outcome survives(Updates& updates) {
  // The smallest come first, while the state is still 0.
  for (const double gradient : {0.0, 1e-30, -1e-12, 1.0, -100.0, 1e6}) {
    updates.apply({gradient}, 2);
    for (const core::Buffer* buffer : updates.kept) {
      if (const std::string found = not_finite(updates.runtime, buffer->path, *buffer); !found.empty())
        return {Verdict::finding, fmt::format("with every gradient at {:g} in fp32, {}", gradient, found)};
    }
  }
  std::map<const core::Buffer*, std::vector<double>> before;
  for (const core::Buffer* buffer : updates.kept) before[buffer] = read_values(updates.runtime, *buffer);
  updates.apply({1, NAN}, 1);
  for (const core::Buffer* buffer : updates.kept) {
    if (read_values(updates.runtime, *buffer) == before[buffer]) continue;
    return {Verdict::finding,
            fmt::format("an update whose gradient_scale is NaN changed {}, and must change nothing",
                        buffer->path)};
  }
  return {Verdict::ok,
          "weights and state stay finite for gradients from 0 to 1e6, and a NaN changes nothing"};
}

}  // namespace

Outcome check_descent(const Subject& subject) { return with_updates(subject, descends); }

Outcome check_extreme_gradients(const Subject& subject) { return with_updates(subject, survives); }

}  // namespace m3d::checks
