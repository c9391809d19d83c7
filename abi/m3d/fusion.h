/// @file
/// A fusion: one node that does the work of two, and so saves a trip through memory.
///
/// The host shows every fusion each two neighbours of a rank's finished program, after gradients,
/// recomputation and sharding. So a fused op needs no gradient and no `split`, layers know
/// nothing of it, and nothing is fused across an exchange. A fused node may be fused with either neighbour.
///
/// The host keeps the two nodes unless the provider that would run them takes the fused one as it is. Of two
/// providers, that is the one with the matrix product or whose op is kept, and only if `[kernels]` does not
/// name the other.
///
/// For ops that use m3d_signature::adjoins, a fusion is also shown nearby products that share an operand.
#ifndef M3D_FUSION_H
#define M3D_FUSION_H

#include <m3d/graph.h>

/// Two nodes, of which the second can run straight after the first, and no earlier.
typedef struct m3d_pair {
  uint64_t size;           ///< Set by the host.
  const m3d_node* first;   ///< It may be a fused node already.
  const m3d_node* second;  ///< It need not read any output of the first.
  const uint32_t* needed;  ///< For each output of the first: 1 if anything but the second reads it.
} m3d_pair;

/// The versioned name of m3d_fusion.
#define M3D_FUSION_KIND "m3d.fusion/1"

/// A fusion. Every one that is installed is used, unless `kernels.fuse` is false.
typedef struct m3d_fusion {
  M3D_COMPONENT_MEMBERS;
  /// Adds nothing, or one node that does what the pair does, up to rounding. `results` has a 0 for each
  /// output of the first and then of the second, to be replaced by the new node's output that stands for it.
  /// The host drops a node that reads an output of the first, or lacks a result that is needed.
  m3d_status (*fuse)(void* self, const m3d_graph* graph, const m3d_pair* pair, m3d_value* results,
                     const m3d_sink* sink);
} m3d_fusion;

#endif
