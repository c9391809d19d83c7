#include "tools/check/conformance/checks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace m3d::conformance {
namespace {

/// `agrees(result's index, actual, expected)`
template <class Agrees>
std::string compare(const Results& actual, const Results& expected, const Agrees& agrees) {
  if (actual.size() != expected.size()) return "the numbers of results differ";
  for (std::size_t port = 0; port < actual.size(); ++port) {
    if (actual[port].size() != expected[port].size()) return concat("result ", port, " has the wrong size");
    for (std::size_t i = 0; i < actual[port].size(); ++i) {
      if (agrees(port, actual[port][i], expected[port][i])) continue;
      return concat("result ", port, '[', i, "] is ", actual[port][i], ", not ", expected[port][i]);
    }
  }
  return "";
}

/// A 16-bit result must be the rounding of a number that is within the fp32 tolerance.
std::string close(const Results& actual, const Results& expected, const Case& spec, m3d_dtype dtype,
                  Tally& tally) {
  std::vector<bool> narrow;
  const auto note = [&](const Port& port) {
    narrow.push_back(M3D_DTYPE_BITS(dtype) == 16 && port.dtype == 0 && !port.stays_wide);
  };
  for (const Port& output : spec.outputs) note(output);
  for (const std::optional<Port>& input : spec.inputs) {
    if (input && input->changed) note(*input);
  }
  const double rounding = dtype == M3D_BF16 ? 0x1p-8 : dtype == M3D_FP16 ? 0x1p-11 : 0;
  return compare(actual, expected, [&](std::size_t port, double a, double e) {
    if (!std::isfinite(e)) return a == e;
    tally.worst_error = std::max(tally.worst_error, std::abs(a - e) / (1 + std::abs(e)));
    const double slack = (spec.tolerance + spec.inner_roundings * rounding) * (1 + std::abs(e));
    if (!narrow[port]) return std::abs(a - e) <= slack;
    return rounded(e - slack, dtype) <= a && a <= rounded(e + slack, dtype);
  });
}

std::string other_bits(const Results& actual, const Results& expected) {
  return compare(actual, expected, [](std::size_t /*port*/, double a, double e) {
    return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(e);
  });
}

/// What a launch with a count of 0 leaves: the inputs that it would have added to, and sums of nothing.
Results untouched(const Case& spec) {
  Results all;
  for (const Port& output : spec.outputs) all.emplace_back(output.batched ? 0 : output.elements());
  for (const std::optional<Port>& input : spec.inputs) {
    if (input && input->changed) all.push_back(input->batched ? Values() : input->values);
  }
  return all;
}

Results launched(Node& node) {
  node.launch();
  if (const std::string damage = node.damage(); !damage.empty())
    throw failure("the kernel wrote to ", damage);
  return node.results();
}

/// The results with the ports placed as they ask. None if none asks, or no kernel takes their strides.
std::optional<Results> run_adjoined(const Target& target, const Case& spec, m3d_dtype dtype) {
  const auto asks = [](const std::optional<Port>& port) {
    return port && (port->place != Place::apart || port->spare_columns > 0);
  };
  if (std::ranges::none_of(spec.inputs, asks) && std::ranges::none_of(spec.outputs, asks))
    return std::nullopt;
  return run_if_taken(target, spec, {.dtype = dtype, .aliased = true, .adjoined = true});
}

/// Every 16-bit pattern. For a wider type: every 16-bit number, each tie between two of them, and
/// the numbers next to these.
Values hard_values(const Kernels& reference, m3d_dtype dtype) {
  Values patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  if (M3D_DTYPE_BITS(dtype) == 16) return patterns;
  Values all{65520, 0x1.FFp127, 0x1p128, 0x1p-150, 1e300, -1e-300};
  for (const m3d_dtype half : {M3D_FP16, M3D_BF16}) {
    const Shape shape{std::ssize(patterns)};
    const Values numbers = run(reference, {M3D_OP_CONVERT, {Port{shape, patterns, half}}, {Port{shape}}})[0];
    for (std::size_t i = 1; i < numbers.size(); ++i) {
      all.insert(all.end(), {numbers[i], (numbers[i - 1] + numbers[i]) / 2});
    }
  }
  for (std::size_t i = 0, count = all.size(); i < count; ++i) {
    for (const float direction : {-INFINITY, INFINITY}) {
      all.push_back(dtype == M3D_FP64 ? std::nextafter(all[i], double{direction})
                                      : std::nextafter(static_cast<float>(all[i]), direction));
    }
  }
  if (dtype == M3D_FP32) {
    for (double& value : all) value = static_cast<float>(value);
  }
  return all;
}

}  // namespace

Results run(const Target& target, const Case& spec, const Layout& layout) {
  Node node(target, spec, layout);
  return launched(node);
}

std::optional<Results> run_if_taken(const Target& target, const Case& spec, const Layout& layout) {
  std::optional<Node> node;
  try {
    node.emplace(target, spec, layout);
  } catch (const Error& error) {
    if (error.status() == M3D_DECLINED) return std::nullopt;
    throw;
  }
  return launched(*node);
}

std::string check(const Target& target, const Target& twin, const Case& spec, const Results& expected,
                  m3d_dtype dtype) {
  std::string problem;
  const auto found = [&](const std::string& difference, const char* when) {
    if (!difference.empty()) problem = difference + when;
    return !problem.empty();
  };
  const auto wrong = [&](const Results& actual) {
    return close(actual, expected, spec, dtype, target.tally);
  };
  const Results plain = run(target, spec, {.dtype = dtype});
  if (found(wrong(plain), "")) return problem;

  // Only an update has unaligned tensors, and it is never in 16 bits.
  Node node(twin, spec, {.dtype = dtype, .aliased = true, .shifted = M3D_DTYPE_BITS(dtype) > 16});
  const Results first = launched(node);
  if (found(&twin == &target ? wrong(first) : other_bits(first, plain), " in shared or unaligned memory"))
    return problem;
  node.reset();
  if (found(other_bits(launched(node), first), " in a second launch")) return problem;
  if (const std::optional<Results> adjoined = run_adjoined(twin, spec, dtype);
      adjoined && found(wrong(*adjoined), " as columns of wider matrices"))
    return problem;

  // A choice past a kernel's last means the last.
  for (const int64_t choice : {1, INT32_MAX}) {
    if (node.is_tuned() &&
        found(wrong(run(twin, spec, {.dtype = dtype, .choice = choice})), " with another algorithm"))
      return problem;
  }

  if (std::ranges::none_of(spec.inputs, [](const auto& port) { return port && port->batched; })) return "";
  if (found(wrong(run(twin, spec, {.dtype = dtype, .spare_rows = 3})), " when counted")) return problem;
  found(other_bits(run(twin, spec, {.dtype = dtype, .spare_rows = 0, .empty = true}), untouched(spec)),
        " with a count of 0");
  return problem;
}

Verdict check_family(const Target& target, const Kernels& reference, const Family& family, m3d_dtype dtype,
                     int first, int end) {
  RandomGenerator generator(1, reference, dtype);
  const auto expected = [&](const Case& spec) { return run(reference, spec, {.dtype = M3D_FP64}); };
  for (int index = first; index < end; ++index) {
    generator.start_case(index);
    const Case spec = family.make(generator);
    std::string problem;
    try {
      problem = check(target, target, spec, expected(spec), dtype);
      // The cases after the fixed shapes are small.
      for (const Case& spoilt :
           index >= 10 && index < 12 ? with_nans(spec, generator) : std::vector<Case>()) {
        if (problem.empty()) problem = lost_nan(run(target, spoilt, {.dtype = dtype}), expected(spoilt));
      }
    } catch (const Error& error) {
      if (error.status() == M3D_DECLINED) return {error.what(), true};
      problem = error.what();
    }
    if (!problem.empty()) return {spec.describe() + ": " + problem};
  }
  return {};
}

std::vector<Case> with_nans(const Case& clean, RandomGenerator& generator) {
  std::vector<Case> all;
  for (std::size_t input = 0; input < clean.inputs.size(); ++input) {
    const std::optional<Port>& port = clean.inputs[input];
    if (!port || port->dtype == M3D_INT32 || port->dtype == M3D_INT64 || port->values.empty()) continue;
    Values& values = all.emplace_back(clean).inputs[input]->values;
    values[generator.between(0, std::ssize(values) - 1)] = NAN;
  }
  return all;
}

std::string lost_nan(const Results& actual, const Results& expected) {
  return compare(actual, expected,
                 [](std::size_t /*port*/, double a, double e) { return std::isnan(a) || !std::isnan(e); });
}

std::vector<Case> hard_conversions(const Kernels& reference) {
  const std::array<m3d_dtype, 4> dtypes{M3D_FP64, M3D_FP32, M3D_FP16, M3D_BF16};
  std::vector<Case> all;
  for (const m3d_dtype from : dtypes) {
    const Values values = hard_values(reference, from);
    const Shape shape{std::ssize(values)};
    for (const m3d_dtype to : dtypes)
      all.push_back({M3D_OP_CONVERT, {Port{shape, values, from}.rows()}, {Port{shape, {}, to}.rows()}});
  }
  return all;
}

std::string inexact(const Results& actual, const Results& expected, m3d_dtype dtype) {
  const auto is_nan = [=](double value) {
    if (M3D_DTYPE_BITS(dtype) != 16) return std::isnan(value);
    return (static_cast<int>(value) & 0x7FFF) > (dtype == M3D_BF16 ? 0x7F80 : 0x7C00);
  };
  return compare(actual, expected, [&](std::size_t /*port*/, double a, double e) {
    return is_nan(e) ? is_nan(a) : a == e && std::signbit(a) == std::signbit(e);
  });
}

}  // namespace m3d::conformance
