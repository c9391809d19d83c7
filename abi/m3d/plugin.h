/// @file
/// The one symbol that a plugin exports, and what all components have in common.
///
/// A plugin is a folder with `plugin.toml` and a shared library. The manifest lists components,
/// each of a kind. The library gives a table of functions for each.
#ifndef M3D_PLUGIN_H
#define M3D_PLUGIN_H

#include <m3d/base.h>
#include <m3d/option.h>

/// A component's link to its host. It stays valid until the component is destroyed.
typedef struct m3d_context {
  uint64_t size;     ///< Set by the host.
  void* host;        ///< The host's own.
  const char* path;  ///< The component's place in the model, such as "blocks.0.mlp". May be empty.
  /// The component's own options, then its creator's arguments, then its creator's options: the
  /// first with a key hides the rest. So a block's MLP sees the model's `hidden`.
  const m3d_option* options;
  /// [any thread] A service of host.h by its versioned name, or NULL if this host lacks it.
  const void* (*service)(const struct m3d_context* context, const char* name);
  uint64_t key;  ///< A random key that follows from the run's seed and `path`, and nothing else.
  /// [any thread] Since ABI 1.1: tells the host that the component looks up this key of `options`, so that it
  /// can refuse an option that nothing reads. It fails if the manifest's `reads` lacks an inherited key.
  m3d_status (*note_read)(const struct m3d_context* context, const char* key, uint64_t bytes,
                          const m3d_sink* sink);
} m3d_context;

/// The first members of every kind's table.
#define M3D_COMPONENT_MEMBERS                                                                       \
  /** Set by the plugin: the size of the kind's whole table. */                                     \
  uint64_t size;                                                                                    \
  /** Makes `*self`, which the other functions get. It checks its options and does no slow work. */ \
  m3d_status (*create)(const m3d_context* context, void** self, const m3d_sink* sink);              \
  /** Called if `create` succeeded, before the children that it asked for are destroyed. */         \
  void (*destroy)(void* self)

/// Any kind's table, seen through the members that all share.
typedef struct m3d_component {
  M3D_COMPONENT_MEMBERS;
} m3d_component;

/// A live component. This struct never grows.
typedef struct m3d_instance {
  const void* table;  ///< Its kind's table. NULL if there is no component.
  void* self;         ///< The first argument of the table's functions. The host owns it.
  const char* path;   ///< As in m3d_context.
} m3d_instance;

/// What a library offers. It and its tables live as long as the process: libraries stay loaded.
typedef struct m3d_plugin {
  uint64_t size;  ///< Set by the plugin.
  /// The oldest M3D_ABI_VERSION that it runs on, which need not be that of its headers. The C++ SDK
  /// states 1, so a plugin that needs more says so in its manifest.
  uint64_t oldest_host;
  /// [any thread] The table for an interface such as "m3d.optimizer/1" and a name, or NULL.
  ///
  /// For each component that it creates, the host also asks for M3D_KERNELS_KIND under the same name.
  /// That is how an activation or an optimizer brings its own kernels.
  const void* (*find)(const char* interface_name, const char* name);
  /// Since ABI 1.1: 1 if its components call m3d_context::note_read, as those of the C++ SDK do. Otherwise
  /// each counts as reading its own options and what its manifest's `reads` names, or without that, all that
  /// it sees.
  uint64_t notes_reads;
} m3d_plugin;

/// The exported symbol's name. Its type is m3d_plugin_entry_function.
#define M3D_PLUGIN_ENTRY "m3d_plugin_entry"

/// Goes before the definition of `const m3d_plugin* m3d_plugin_entry(void)`, in C or C++.
#ifdef __cplusplus
#define M3D_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define M3D_EXPORT __attribute__((visibility("default")))
#endif

/// [any thread] Returns the library's description.
typedef const m3d_plugin* m3d_plugin_entry_function(void);

#endif
