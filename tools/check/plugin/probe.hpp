// A part of a model in a graph of its own, with inputs and weights that a check can move.
#pragma once

#include <m3d/context.hpp>
#include <m3d/graph.hpp>
#include <set>

#include "tools/check/plugin/subject.hpp"

namespace m3d::checks {

/// A component, as its creator would use it.
struct Part {
  std::vector<int64_t> widths;  ///< Of its inputs, which are [batch, seq, width].
  std::function<Value(const Graph& graph, const std::vector<Value>& inputs)> build;
};

/// Creates a part as a child of the model. An empty one stands for the whole model with its task.
using MakePart = std::function<Part(const Context& model)>;

/// The objective is the part's own losses, plus its output times fixed random numbers.
class Probe {
 public:
  /// An input or a trained parameter.
  struct Variable {
    std::string name;
    const core::Buffer* value;
    const core::Buffer* gradient;
    bool is_input;
  };

  /// Inputs are random, and so is a term added to each weight, so that none that starts at 0 hides another.
  Probe(const Subject& subject, const MakePart& make, const std::string& precision);

  core::Runtime& runtime() { return *runtime_; }
  /// The inputs, and then the parameters from the last to the first.
  const std::vector<Variable>& variables() const { return variables_; }
  /// nullptr for the whole model.
  const core::Buffer* output() const { return output_; }

  /// Runs the forward pass alone.
  double objective();
  /// Runs both passes, which sets the gradients.
  void differentiate() { replay(backward_); }

 private:
  struct Pass {
    std::unique_ptr<core::Program> program;
    std::set<const core::Buffer*> changed;  ///< They are zeroed before each replay.
  };
  struct Term {
    double weight;
    const core::Buffer* seed;
    const core::Buffer* total;
  };

  Pass build(const Part& part, bool with_gradients);
  void add_part(core::Graph& graph, const Part& part);
  void set_values();
  void replay(const Pass& pass);

  std::deque<core::Parameter> inputs_;
  Stage stage_;
  core::Store& store_ = stage_.setup.plan->store;
  std::vector<const core::Parameter*> parameters_;
  std::vector<Variable> variables_;
  std::vector<Term> terms_;
  const core::Buffer* output_ = nullptr;
  const core::Buffer* output_weights_ = nullptr;
  Pass forward_;
  Pass backward_;
  std::unique_ptr<core::Runtime> runtime_;
};

}  // namespace m3d::checks
