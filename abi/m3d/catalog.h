/// @file
/// A host service through which a component sees what the manifests offer. Since ABI 1.1.
#ifndef M3D_CATALOG_H
#define M3D_CATALOG_H

#include <m3d/plugin.h>

/// The versioned name of m3d_catalog.
#define M3D_CATALOG "m3d.catalog/1"

/// A component as its manifest declares it. Its library need not be loaded.
typedef struct m3d_offer {
  uint64_t size;               ///< Set by the host.
  const char* name;            ///< For m3d_child::type.
  const char* folder;          ///< Of its plugin. NULL for one that comes with m3d.
  const m3d_option* provides;  ///< The table of its fixed facts.
} m3d_offer;

/// The components on offer.
///
/// Which of them is needed may show only in the middle of the work. So a host with this service lets a body
/// of m3d_threads::parallel_for call m3d_components::create, if no two such calls overlap.
typedef struct m3d_catalog {
  uint64_t size;  ///< Set by the host.
  /// Calls `visit` for each usable component of a kind: from the highest `priority` down, and then in the
  /// order of the search for plugins.
  m3d_status (*list)(const m3d_context* context, const char* interface_name,
                     void (*visit)(void* argument, const m3d_offer* offer), void* argument,
                     const m3d_sink* sink);
} m3d_catalog;

#endif
