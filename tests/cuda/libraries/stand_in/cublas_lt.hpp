// A stand-in for the part of cuBLASLt that m3d calls, written from cublasLt.h and NVIDIA's manual. It is for
// tests only, and takes nothing that those do not promise:
//
// - Matrices are column-major. Types, compute types and biases must be a row of cublasLtMatmul's table.
// - An attribute's size must be exact. Descriptors, alpha and beta are read during the call, and the matrices
//   only when the stream gets there.
// - The heuristic's algorithm needs all the alignment that the preference allows, and for a long sum a
//   workspace, aligned to 256 bytes, which it overwrites. If the preference allows it, it also rounds a
//   partial sum to the result's type.
// - Every matrix must lie in one allocation of the handle's device. D overlaps no input, unless it is C.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace m3d::stand_in {

/// What this process has asked of cuBLASLt so far.
struct CublasUse {
  uint64_t heuristics;
  uint64_t products;
  uint64_t flops;
  uint64_t aligned_flops;  ///< In products that meet every condition under "Tensor Core Usage" in the manual.
  uint64_t summing_products;  ///< Those with the epilogue BGRADB.
  int last_algorithm;         ///< That of the last product, by its place among the heuristic's three.
};
CublasUse cublas_use();

/// Every other algorithm takes two launches in place of one. At first it is 0.
void make_fastest(int algorithm);

/// While this is false, the heuristic finds nothing for an epilogue other than the bias.
void offer_epilogues(bool offered);

}  // namespace m3d::stand_in
#pragma GCC visibility pop
