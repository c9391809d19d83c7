// Newton-Schulz iterations, as a reference. A run in fp32 takes the op's expansion, which is far quicker.
#pragma once

#include <m3d/orthogonalize.h>

#include <cmath>

#include "typed.hpp"

namespace m3d::reference {

class Orthogonalize : public Typed<double> {
 public:
  static constexpr KernelInfo info{M3D_OP_ORTHOGONALIZE, UINT32_MAX, {"iterations", "a", "b", "c", "eps"}};

  explicit Orthogonalize(const Call& call) : rows_(call.input(0).rows()), columns_(call.input(0).width()) {}
  std::size_t workspace() const { return rows_ * (2 * rows_ + columns_) * sizeof(double); }

  void launch(const Call& call, const Launch& launch) const {
    const Attributes given = call.attributes();
    const int64_t elements = rows_ * columns_;
    uint32_t count = 0;
    while (call.output(count)) ++count;
    for (uint32_t matrix = 0; matrix < count; ++matrix) {
      const double* x = call.input(matrix).data<double>();
      auto* y = call.output(matrix).data<double>();
      const double norm =
          std::max(std::sqrt(*call.input(count + matrix).data<double>()), given.number("eps"));
      for (int64_t i = 0; i < elements; ++i) y[i] = x[i] / norm;
      for (int64_t left = given.integer("iterations"); left > 0; --left)
        iterate(y, launch.workspace<double>(), given.number("a"), given.number("b"), given.number("c"));
    }
  }

 private:
  void iterate(double* y, double* scratch, double a, double b, double c) const {
    double* s = scratch;
    double* factor = s + rows_ * rows_;
    double* next = factor + rows_ * rows_;
    for (int64_t i = 0; i < rows_ * rows_; ++i)
      s[i] = dot(columns_, y + i / rows_ * columns_, y + i % rows_ * columns_);
    for (int64_t i = 0; i < rows_ * rows_; ++i)
      factor[i] = b * s[i] + c * dot(rows_, s + i / rows_ * rows_, s + i % rows_, 1, rows_);
    for (int64_t i = 0; i < rows_ * columns_; ++i)
      next[i] = a * y[i] + dot(rows_, factor + i / columns_ * rows_, y + i % columns_, 1, columns_);
    std::copy_n(next, rows_ * columns_, y);
  }

  int64_t rows_, columns_;
};

}  // namespace m3d::reference
