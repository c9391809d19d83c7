// Comparing kernels with the fp64 reference. Each check says what is wrong first, or gives "".
#pragma once

#include "tools/check/conformance/cases.hpp"

namespace m3d::conformance {

/// Launches once. It throws if the kernel writes what it should not.
Results run(const Target& target, const Case& spec, const Layout& layout = {});

/// The same, or nothing if no kernel takes the case.
std::optional<Results> run_if_taken(const Target& target, const Case& spec, const Layout& layout = {});

/// Checks the values, that memory may be shared and unaligned, that each launch gives the same bits, and
/// run-time counts. `twin` has the same kernels, say on more threads, and must then give the same bits too;
/// it may be `target` itself. Throws M3D_DECLINED if no kernel takes the case.
std::string check(const Target& target, const Target& twin, const Case& spec, const Results& expected,
                  m3d_dtype dtype = M3D_FP32);

struct Verdict {
  std::string problem;
  bool declined = false;  ///< The problem is that no kernel takes a case.
};

/// Checks a family's cases from `first` to before `end`. The first few are the large ones, and cases 10 and
/// 11 are tried with NaNs too.
Verdict check_family(const Target& target, const Kernels& reference, const Family& family, m3d_dtype dtype,
                     int first, int end);

/// The case with a NaN in each of its floating-point inputs in turn.
std::vector<Case> with_nans(const Case& clean, RandomGenerator& generator);
/// A tuned kernel may spread a NaN further, as it multiplies whole tiles by the zeros of a mask.
std::string lost_nan(const Results& actual, const Results& expected);

/// For dropout masks that need not be the reference's: it reads them off the forward pass.
std::string check_attention_dropout(const Target& target, const Kernels& reference, m3d_dtype dtype);

/// Conversions between all floating-point types, around every tie between two 16-bit numbers.
std::vector<Case> hard_conversions(const Kernels& reference);
/// Any NaN equals any other here. So do the bit patterns of NaNs, if their 16-bit `dtype` is given.
std::string inexact(const Results& actual, const Results& expected, m3d_dtype dtype = 0);

}  // namespace m3d::conformance
