/// @file
/// Declaring a layer's weights.
#pragma once

#include <functional>
#include <m3d/context.hpp>
#include <m3d/graph.hpp>
#include <m3d/random.hpp>
#include <memory>

namespace m3d {

/// [any thread] Writes initial values from a global index on. See m3d_parameter::initialize.
using Initializer = std::function<void(uint64_t key, int64_t first, std::span<double> values)>;

/// Initializes from N(0, std^2).
inline Initializer normal(double std) {
  return [std](uint64_t key, int64_t first, std::span<double> values) {
    std::array<double, 4> block{};
    for (uint64_t i = 0, index = first; i < values.size(); ++i, ++index) {
      if (i == 0 || index % 4 == 0) block = normal_block(key, index / 4);
      values[i] = std * block[index % 4];
    }
  };
}

/// Starts from a function of the row-major index.
template <class Formula>
Initializer by_index(Formula formula) {
  return [formula](uint64_t /*key*/, int64_t first, std::span<double> values) {
    for (double& value : values) value = formula(first++);
  };
}

/// Starts from 1, as a norm's gain does.
inline Initializer ones() {
  return by_index([](int64_t /*index*/) { return 1.0; });
}

/// Where tensor parallelism may shard a parameter. The default is nowhere.
struct Split {
  int64_t dimension = 0;  ///< From 0.
  int64_t granule = 0;    ///< Shards are multiples of this, which must divide the length. 0: replicated.
};

/// A parameter, or none. A layer declares it in its constructor, and keeps it.
class Parameter {
 public:
  Parameter() = default;  ///< None, as for a bias that is turned off.
  /// With no initializer, it starts as zeros. `flags` are those of m3d_parameter.
  Parameter(const Context& context, const char* name, m3d_role role, std::initializer_list<int64_t> shape,
            Initializer initializer = {}, Split split = {}, uint64_t flags = 0)
      : initializer_(std::make_shared<Initializer>(std::move(initializer))) {
    const Type type(M3D_FP32, shape);
    m3d_parameter declared{sizeof(m3d_parameter), name,          role,    type.rank,          {},
                           split.dimension,       split.granule, nullptr, initializer_.get(), flags};
    std::copy(shape.begin(), shape.end(), declared.shape);
    if (*initializer_) {
      declared.initialize = [](const void* self, uint64_t key, int64_t first, int64_t count, double* values,
                               const m3d_sink* sink) {
        return guard(sink,
                     [&] { (*static_cast<const Initializer*>(self))(key, first, std::span(values, count)); });
      };
    }
    call(context.service<m3d_parameters>(M3D_PARAMETERS).declare, context.raw(), &declared, &id_);
  }

  explicit operator bool() const { return id_ != 0; }  ///< False for none.
  /// Its value in a graph; none, if this is none.
  Value operator()(const Graph& graph) const { return graph.value(graph.raw()->parameter(graph.raw(), id_)); }

 private:
  std::shared_ptr<Initializer> initializer_;
  m3d_parameter_id id_ = 0;
};

}  // namespace m3d
