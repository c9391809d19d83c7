/// @file
/// How a layer declares its weights.
#ifndef M3D_PARAMETER_H
#define M3D_PARAMETER_H

#include <m3d/plugin.h>
#include <m3d/tensor.h>

/// What a parameter is for. Optimizers choose weight decay and update rules by it.
typedef uint32_t m3d_role;
enum {
  M3D_ROLE_MATRIX = 0,     ///< A linear map between hidden widths.
  M3D_ROLE_EMBEDDING = 1,  ///< A table with a row for each token or position.
  M3D_ROLE_BIAS = 2,       ///< A vector that is added to a result.
  M3D_ROLE_GAIN = 3,       ///< A norm's scale.
  M3D_ROLE_CONSTANT = 4,   ///< A fixed table. It is not counted, trained or saved.
  M3D_ROLE_STATE = 5  ///< A layer's m3d_graph::state, as an importer is asked for it. It is never declared.
};

/// Flags of m3d_parameter.
enum {
  /// It is counted, loaded and saved, but gets no gradient and no optimizer state.
  M3D_PARAMETER_FROZEN = 1,
  /// It adapts a trained model: `model.from` need not have it, and a model that has one freezes all of
  /// its parameters that lack this flag. A task's head is not part of the model.
  M3D_PARAMETER_ADAPTER = 2
};

/// A parameter, described globally: nothing here depends on the parallel layout.
typedef struct m3d_parameter {
  uint64_t size;  ///< Set by whoever fills it in.
  /// Appended to the component's path, unless it starts with a dot: ".table" is the whole path
  /// "table". Declaring a path again with the same shape and role ties the two: the parameter has the flags
  /// of both, and the first one's sharding and initialization.
  const char* name;
  m3d_role role;                ///< Tied parameters must agree on it.
  uint32_t rank;                ///< At most M3D_MAX_RANK.
  int64_t shape[M3D_MAX_RANK];  ///< Global and unpadded, in the first `rank` entries.
  int64_t split_dimension;      ///< The dimension along which tensor parallelism may shard it.
  int64_t split_granule;        ///< Shards are multiples of this, such as one head. 0: replicated.
  /// [any thread] Writes the initial values of `count` elements, from the global row-major index
  /// `first`. `key` follows from the run's seed and the path. It must be a pure function of key
  /// and index, so that every layout and device starts from the same weights. NULL gives zeros.
  m3d_status (*initialize)(const void* initializer, uint64_t key, int64_t first, int64_t count,
                           double* values, const m3d_sink* sink);
  const void* initializer;  ///< Must live as long as the component.
  uint64_t flags;           ///< Any sum of M3D_PARAMETER_FROZEN and M3D_PARAMETER_ADAPTER.
} m3d_parameter;

/// Names a declared parameter. 0 is none.
typedef uint32_t m3d_parameter_id;

/// The versioned name of m3d_parameters.
#define M3D_PARAMETERS "m3d.parameters/1"

/// A host service for layers.
typedef struct m3d_parameters {
  uint64_t size;  ///< Set by the host.
  /// Declares a parameter, which only `create` may do. It allocates no tensor.
  m3d_status (*declare)(const m3d_context* context, const m3d_parameter* parameter, m3d_parameter_id* id,
                        const m3d_sink* sink);
} m3d_parameters;

#endif
