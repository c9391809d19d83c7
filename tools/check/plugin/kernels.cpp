// Checks of the kernels that a plugin brings, between guards and against the reference.

#include <cmath>
#include <m3d/support/text/words.hpp>
#include <set>
#include <utility>

#include "core/plan/kernel_chooser.hpp"
#include "core/registry/library.hpp"
#include "core/train/ranks.hpp"
#include "tools/check/conformance/checks.hpp"
#include "tools/check/plugin/checks.hpp"

namespace m3d::checks {
namespace {

using conformance::Case;
using conformance::Kernels;
using conformance::Port;
using conformance::Results;

/// A launch of a run, with copies of what its inputs and outputs hold.
struct Recorded {
  Case spec;
  std::optional<int64_t> spare_rows;
};

/// False for a tensor that the harness cannot hold.
bool copy_tensor(const m3d_tensor& tensor, Port& port, std::optional<int64_t>& spare_rows) {
  port = {.shape = {tensor.shape, tensor.shape + tensor.rank}, .dtype = tensor.dtype};
  if (tensor.rank > 1 && tensor.strides[tensor.rank - 2] != tensor.shape[tensor.rank - 1]) return false;
  if (tensor.counted != 0) {
    const int64_t spare = tensor.shape[0] - *tensor.count;
    if (spare < 0 || spare > tensor.shape[0] || spare_rows.value_or(spare) != spare) return false;
    spare_rows = spare;
    port.batched = true;
    port.shape[0] = *tensor.count;
  }
  const auto copy = [&](const auto* data) {
    if (data != nullptr) port.values.assign(data, data + port.elements());
    return true;
  };
  if (tensor.dtype == M3D_FP32) return copy(static_cast<const float*>(tensor.data));
  if (tensor.dtype == M3D_FP64) return copy(static_cast<const double*>(tensor.data));
  if (tensor.dtype == M3D_INT32) return copy(static_cast<const int32_t*>(tensor.data));
  if (tensor.dtype == M3D_INT64) return copy(static_cast<const int64_t*>(tensor.data));
  return M3D_DTYPE_BITS(tensor.dtype) == 16 && copy(static_cast<const uint16_t*>(tensor.data));
}

std::optional<Recorded> record(const core::Launch& launch) {
  const core::Node& node = launch.node;
  Recorded made{{node.raw.op}};
  for (uint32_t i = 0; i < launch.call.input_count; ++i) {
    std::optional<Port>& port = made.spec.inputs.emplace_back();
    if (launch.call.inputs[i] == nullptr) continue;
    if (!copy_tensor(*launch.call.inputs[i], port.emplace(), made.spare_rows)) return std::nullopt;
    port->changed = node.updates(i);
  }
  for (uint32_t i = 0; i < launch.call.output_count; ++i) {
    Port& port = made.spec.outputs.emplace_back();
    if (!copy_tensor(*launch.call.outputs[i], port, made.spare_rows)) return std::nullopt;
    const uint32_t over = node.may_overwrite.at(i);
    if (over >= node.inputs.size()) continue;
    const std::optional<Port>& input = made.spec.inputs[over];
    if (input && input->dtype == port.dtype && input->batched == port.batched &&
        input->elements() == port.elements())
      port.over = over;
  }
  for (const m3d_attribute& attribute : node.attributes)
    static_cast<m3d_attribute&>(made.spec.attributes.emplace_back(attribute.name, 0)) = attribute;
  return made;
}

/// The outputs, and then the inputs that are changed in place.
Results results_in(const Case& spec) {
  Results all;
  for (const Port& output : spec.outputs) all.push_back(output.values);
  for (const std::optional<Port>& input : spec.inputs) {
    if (input && input->changed) all.push_back(input->values);
  }
  return all;
}

/// "result 0[7] is 1.5" for the first that `is_wrong(port, index)` holds for, or "".
template <class Test>
std::string first_wrong(const Results& results, const Test& is_wrong) {
  for (std::size_t port = 0; port < results.size(); ++port) {
    for (std::size_t i = 0; i < results[port].size(); ++i) {
      if (is_wrong(port, i)) return fmt::format("result {}[{}] is {}", port, i, results[port][i]);
    }
  }
  return "";
}

/// Launches a kernel between guards, and throws what is wrong.
Results replay(const m3d_kernel& kernel, Recorded launch, bool in_update) {
  Case& spec = launch.spec;
  for (Port& output : spec.outputs) output.values.clear();
  const Kernels alone{&kernel};
  Results first = run(alone, spec, {.spare_rows = launch.spare_rows});
  const std::string changed =
      conformance::inexact(run(alone, spec, {.spare_rows = launch.spare_rows}), first);
  if (!changed.empty()) throw core::failure("it is not repeatable: with the same inputs again, {}", changed);

  // A loop may take another path in such memory, and round otherwise. 16-bit results are bit patterns.
  const Results shared =
      run(alone, spec, {.aliased = true, .spare_rows = launch.spare_rows, .shifted = in_update});
  const auto is_narrow = [](const Port& port) { return M3D_DTYPE_BITS(port.dtype) == 16; };
  const std::string spoilt = first_wrong(shared, [&](std::size_t port, std::size_t i) {
    const double expected = first[port][i];
    return std::isfinite(expected) &&
           !(std::abs(shared[port][i] - expected) <= 1e-4 * (1 + std::abs(expected)));
  });
  if (!spoilt.empty() && std::ranges::none_of(spec.outputs, is_narrow))
    throw core::failure("when an output has the memory of the input that it may overwrite, {}", spoilt);
  return first;
}

/// Watches a run, and replays each kind of launch of a plugin's kernels just before it happens.
class Inspector {
 public:
  explicit Inspector(std::string folder) : folder_(std::move(folder)) {}

  void watch(core::Runtime& runtime) {
    runtime.observer = [this, &runtime](const core::Runtime::Job& job, bool queued) {
      const core::Component* provider = job.launch != nullptr ? job.launch->choice.provider : nullptr;
      if (provider == nullptr || provider->spec().folder != folder_) return;
      runtime.finish();
      queued ? after(*job.launch) : before(*job.launch);
    };
  }

  std::set<std::string> calls;  ///< Those that were replayed.
  std::set<std::string> ops;    ///< Theirs.
  std::set<std::string> unfit;  ///< Ops with a launch that the harness cannot hold.

 private:
  void before(const core::Launch& launch) {
    const std::optional<Recorded> recorded = record(launch);
    if (!recorded) {
      unfit.insert(launch.node.raw.op);
      return;
    }
    const std::string call =
        fmt::format("{} in {}", recorded->spec.describe(), core::dtype_name(launch.tensors.at(0).dtype));
    attempting("launching " + call);
    if (!calls.insert(call).second) return;
    ops.insert(recorded->spec.op);
    earlier_ = results_in(recorded->spec);
    guarded_ = replay(*launch.choice.kernel, *recorded, launch.node.origin.phase == core::Phase::update);
  }

  /// An op may leave some of an output unwritten, so only what the real launch has changed counts.
  void after(const core::Launch& launch) {
    const Results guarded = std::exchange(guarded_, {});
    const std::optional<Recorded> recorded = guarded.empty() ? std::nullopt : record(launch);
    if (recorded) {
      const Results real = results_in(recorded->spec);
      const std::string tainted = first_wrong(guarded, [&](std::size_t port, std::size_t i) {
        const double value = real.at(port).at(i);
        return std::isnan(guarded[port][i]) && std::isfinite(value) && value != earlier_.at(port).at(i);
      });
      if (!tainted.empty()) {
        throw core::failure(
            "it reads an output, its workspace or memory out of bounds: when those hold NaN, {}", tainted);
      }
    }
    attempting("");
  }

  std::string folder_;
  Results earlier_;  ///< What the results' memory held before the current launch.
  Results guarded_;
};

/// A provider in a host of its own.
class Provider {
 public:
  /// With no name, it is the subject, with its options.
  Provider(const Subject& subject, int threads, const std::string& name = "")
      : config_(subject.plugin.installation, subject.config({fmt::format("run.threads={}", threads)})),
        host_(config_, muted_) {
    const core::Setting choice =
        name.empty() ? *config_.options.kernels.prefer.at(0) : host_.choose(M3D_KERNELS_KIND, name);
    made_ = host_.create(M3D_KERNELS_KIND, choice);
    copies_ = core::kernels_of(*made_, "cpu");
    for (const m3d_kernel& kernel : copies_) kernels.push_back(&kernel);
  }

  Kernels kernels;

 private:
  core::Messages muted_{nullptr};
  core::Config config_;
  core::Host host_;
  std::unique_ptr<core::Component> made_;
  std::vector<m3d_kernel> copies_;
};

}  // namespace

void require_complete_kernels(const Subject& subject) {
  const m3d_plugin& library = core::load_plugin(subject.plugin.folder);
  for (const core::ComponentSpec* component : subject.plugin.components) {
    const bool is_provider = component->kind == "kernels";
    const bool may_be_used = component == subject.component || component->kind == "op";
    if (!may_be_used || library.find(M3D_KERNELS_KIND, component->name.c_str()) == nullptr) continue;
    const Provider checked(subject, 1, is_provider ? "" : component->name);
  }
}

Outcome check_launches(const Subject& subject) {
  std::vector<Assignments> runs{{}, {"kernels.fuse=false"}, {"run.precision=bf16"}};
  if (subject.has_fp64()) runs.push_back({"run.precision=fp64"});
  Inspector inspector(subject.plugin.folder);
  const auto take_a_step = [&](const core::Rank& rank) {
    inspector.watch(rank.trainer.engine().runtime());
    rank.trainer.begin(INT64_MAX);
    rank.trainer.step();
  };
  core::Messages muted(nullptr);
  for (const Assignments& changes : runs)
    core::run_ranks(subject.plugin.installation, subject.config(changes), {"threads"}, muted, take_a_step);

  const auto names = [](const std::set<std::string>& ops) { return listed({ops.begin(), ops.end()}, "and"); };
  std::erase_if(inspector.unfit, [&](const std::string& op) { return inspector.ops.contains(op); });
  const std::string rest =
      "the tensors of " + names(inspector.unfit) + " are strided, or have several counts or another dtype";
  if (inspector.ops.empty())
    return {Verdict::skipped, inspector.unfit.empty() ? "the run launches no kernel of this plugin" : rest};
  return {Verdict::ok, fmt::format("launches of {} stay in bounds, keep their inputs and repeat ({} tried){}",
                                   names(inspector.ops), inspector.calls.size(),
                                   inspector.unfit.empty() ? "" : "; not checked: " + rest)};
}

Outcome list_families(const Subject& subject) {
  const Provider tested(subject, 1);
  std::map<std::string, Provider> references;
  std::string names;
  for (const conformance::Family& family : conformance::families()) {
    if (std::ranges::count(subject.plugin.catalog.all(), family.reference, &core::ComponentSpec::name) == 0)
      continue;
    const Provider& reference =
        references.try_emplace(family.reference, subject, 1, family.reference).first->second;
    conformance::RandomGenerator generator(1, reference.kernels);
    generator.start_case(10);  // The cases before it are large.
    const std::string_view op = family.make(generator).op;
    if (std::ranges::any_of(tested.kernels, [&](const m3d_kernel* kernel) { return op == kernel->op; }))
      names += family.name + "\n";
  }
  return {Verdict::ok, names};
}

Outcome check_against_reference(const Subject& subject, const std::string& family_name) {
  const std::vector<conformance::Family> all = conformance::families();
  const conformance::Family& family = *std::ranges::find(all, family_name, &conformance::Family::name);
  const Provider serial(subject, 1);
  const Provider threaded(subject, 3);
  const Provider reference(subject, 1, family.reference);
  // As in a run, what the provider declines goes to another.
  Kernels with_fallback = serial.kernels;
  with_fallback.insert(with_fallback.end(), reference.kernels.begin(), reference.kernels.end());

  int taken = 0;
  conformance::Family watched = family;
  watched.make = [&](conformance::RandomGenerator& generator) {
    Case spec = family.make(generator);
    attempting("launching " + spec.describe());
    const std::optional<Results> results = run_if_taken(serial.kernels, spec);
    const std::optional<Results> twins = results ? run_if_taken(threaded.kernels, spec) : std::nullopt;
    const std::string changed = twins ? conformance::inexact(*twins, *results) : "";
    if (!changed.empty()) throw core::failure("on 3 threads instead of 1, {}", changed);
    taken += results ? 1 : 0;
    return spec;
  };
  const conformance::Verdict verdict =
      check_family(with_fallback, reference.kernels, watched, M3D_FP32, 0, family.cases);
  if (verdict.declined) return {Verdict::skipped, verdict.problem};
  if (!verdict.problem.empty()) return {Verdict::finding, verdict.problem};
  if (taken == 0) return {Verdict::skipped, fmt::format("it declines all {} cases in fp32", family.cases)};
  return {Verdict::ok, fmt::format("it takes {} of {} cases in fp32, and they match", taken, family.cases)};
}

}  // namespace m3d::checks
