/// @file
/// A pipeline schedule: the order in which a stage works. It never communicates.
///
/// The host divides the model into `stages * chunks` chunks of about equal cost. A stage's chunk c is
/// the model's chunk `c * stages + stage`. The host simulates all stages' actions on one clock, refuses
/// an order that would stall, and derives the sends and receives.
#ifndef M3D_PIPELINE_H
#define M3D_PIPELINE_H

#include <m3d/plugin.h>

/// One pass of one micro-batch through one chunk. It travels in arrays, so it never grows.
typedef struct m3d_action {
  int64_t micro_batch;  ///< From 0.
  int32_t chunk;        ///< Among the stage's own, from 0.
  uint32_t backward;    ///< 0 or 1.
} m3d_action;

/// The stage whose order is asked for.
typedef struct m3d_stage {
  uint64_t size;          ///< Set by the host.
  int64_t stages;         ///< At least 2.
  int64_t index;          ///< From 0. Every rank asks about every stage.
  int64_t micro_batches;  ///< Any number from 1.
} m3d_stage;

/// The versioned name of m3d_pipeline.
#define M3D_PIPELINE_KIND "m3d.pipeline/1"

/// A pipeline schedule.
typedef struct m3d_pipeline {
  M3D_COMPONENT_MEMBERS;
  /// Gives the number of chunks on each stage, from 1. It never changes.
  m3d_status (*chunks)(void* self, int64_t* chunks, const m3d_sink* sink);
  /// Writes all `2 * chunks * micro_batches` actions. Each pass of a chunk takes the micro-batches in
  /// rising order, so that gradients are summed in one order under every schedule.
  m3d_status (*order)(void* self, const m3d_stage* stage, m3d_action* actions, const m3d_sink* sink);
} m3d_pipeline;

#endif
