/// @file
/// A host service that hides the secrets of URLs. Since ABI 1.1.
#ifndef M3D_REDACTION_H
#define M3D_REDACTION_H

#include <m3d/base.h>

/// The versioned name of m3d_redaction.
#define M3D_REDACTION "m3d.redaction/1"

/// The host redacts its checkpoints, and all notes and errors. A component that stores or sends on a text of
/// the config, as a logger may, asks for the same here.
typedef struct m3d_redaction {
  uint64_t size;  ///< Set by the host.
  /// [any thread] Writes `text` to `result` once, with "***" for each URL's user and password, and for its
  /// query. Redacting that again changes nothing.
  m3d_status (*redact)(const char* text, const m3d_sink* result, const m3d_sink* sink);
} m3d_redaction;

#endif
