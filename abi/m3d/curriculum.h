/// @file
/// A sequence-length curriculum.
#ifndef M3D_CURRICULUM_H
#define M3D_CURRICULUM_H

#include <m3d/schedule.h>

/// The versioned name of m3d_curriculum.
#define M3D_CURRICULUM_KIND "m3d.curriculum/1"

/// A curriculum. The host truncates each field of a training sample whose last dimension is
/// `data.seq_len`, unless it has M3D_FIELD_FIXED. Validation always has the full length.
typedef struct m3d_curriculum {
  M3D_COMPONENT_MEMBERS;
  /// The step's sequence length, from 1 to `data.seq_len`. A pure function that allocates nothing,
  /// and that never falls as the run goes on.
  m3d_status (*length)(void* self, const m3d_progress* progress, int64_t* length, const m3d_sink* sink);
} m3d_curriculum;

#endif
