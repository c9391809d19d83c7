/// @file
/// A sharder: where the data-parallel ranks keep each parameter's weight, gradient and state.
///
/// It only decides. The host shards tensors along their first dimension, and adds the gathers and the
/// reductions, since it sees every use of a weight.
#ifndef M3D_SHARDER_H
#define M3D_SHARDER_H

#include <m3d/parameter.h>

/// What is sharded. Each level includes those before it.
typedef uint32_t m3d_shard_level;
enum {
  M3D_SHARD_NOTHING = 0,    ///< Every data rank has all of it, as in DDP.
  M3D_SHARD_STATE = 1,      ///< The optimizer's state, and the master weights of a 16-bit run.
  M3D_SHARD_GRADIENTS = 2,  ///< A block's gradients are reduced after each of its backward passes.
  M3D_SHARD_WEIGHTS = 3     ///< A block's weights are gathered for each of its passes.
};

/// Where one parameter lives.
typedef struct m3d_residence {
  uint64_t size;          ///< Set by the host, which passes the rest as zeros.
  m3d_shard_level level;  ///< A parameter with fewer rows than there are ranks is replicated.
  m3d_space state_space;  ///< Of what M3D_SHARD_STATE names. The update copies it in and out.
} m3d_residence;

/// How communication overlaps computing.
typedef struct m3d_overlap {
  uint64_t size;  ///< Set by the host, which passes the rest as zeros.
  /// Replicated gradients are reduced during a step's last backward pass, once this many bytes are ready.
  int64_t bucket_bytes;
  int64_t prefetch;  ///< How many blocks ahead sharded weights are gathered.
} m3d_overlap;

/// The versioned name of m3d_sharder.
#define M3D_SHARDER_KIND "m3d.sharder/1"

/// A sharder. Its answers must be the same on every rank.
typedef struct m3d_sharder {
  M3D_COMPONENT_MEMBERS;
  /// Decides for a parameter that is not a constant. Its `name` is its full path.
  m3d_status (*place)(void* self, const m3d_parameter* parameter, m3d_residence* residence,
                      const m3d_sink* sink);
  /// Decides for all parameters. It is asked again for each graph that is planned.
  m3d_status (*overlap)(void* self, m3d_overlap* overlap, const m3d_sink* sink);
} m3d_sharder;

#endif
