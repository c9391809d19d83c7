/// @file
/// Using m3d from another program, through the library libm3d. Since ABI 1.1.
///
/// Each function but the first three is a command of the `m3d` program, with that command's options, checks
/// and results. It returns when the work is done, and installs no signal handler. Calls may overlap, on any
/// threads, unless they train in one folder.
#ifndef M3D_EMBED_H
#define M3D_EMBED_H

#include <m3d/logger.h>

/// What a command gets, and where its results go. Any member may be 0, and so may the pointer to the struct.
typedef struct m3d_request {
  uint64_t size;  ///< Set by the caller.
  /// By the names that `m3d plugins COMMAND` shows, such as "ranks" or "top_p". One that takes a list may be
  /// repeated.
  const m3d_attribute* options;
  uint64_t option_count;  ///< The length of `options`.
  void* context;          ///< The caller's own, to be passed to the functions below.
  /// Gets the metrics of each training step, as a logger does, and those of an evaluation, as in m3d_scores.
  /// It runs on the caller's thread. Any result but 0 has a run save and stop after this step.
  uint32_t (*on_metrics)(void* context, const m3d_record* record);
  /// Gets what the command would write to standard output, in pieces, on the caller's thread.
  void (*on_output)(void* context, const char* text, uint64_t bytes);
  /// [any thread, one at a time] Gets notes and warnings. Without it, they go to standard error.
  void (*on_message)(void* context, const char* text);
} m3d_request;

/// A train.toml that has been read and checked. It never changes.
typedef struct m3d_config m3d_config;

/// "m3d 1.0.0 (plugin ABI 1)".
M3D_EXPORT const char* m3d_version(void);

/// Reads `file`, and checks its keys against the plugins' manifests. If `toml` is not NULL, it stands for the
/// file's text, and the file need not exist. Paths are relative to the file's folder either way. The
/// request's one option is "set", as for `--set`.
M3D_EXPORT m3d_status m3d_load_config(const char* file, const char* toml, const m3d_request* request,
                                      m3d_config** config, const m3d_sink* sink);
/// It does nothing for NULL.
M3D_EXPORT void m3d_free_config(m3d_config* config);

/// `m3d plan --json`, or with the option "graph", `m3d plan --graph`.
M3D_EXPORT m3d_status m3d_plan(const m3d_config* config, const m3d_request* request, const m3d_sink* sink);
/// `m3d run`. A run that has a checkpoint resumes.
M3D_EXPORT m3d_status m3d_train(const m3d_config* config, const m3d_request* request, const m3d_sink* sink);
/// `m3d eval --json`.
M3D_EXPORT m3d_status m3d_evaluate(const m3d_config* config, const m3d_request* request,
                                   const m3d_sink* sink);
/// `m3d generate`, with a run's folder, a checkpoint, a Hugging Face folder or a hub name.
M3D_EXPORT m3d_status m3d_generate(const char* model, const char* prompt, const m3d_request* request,
                                   const m3d_sink* sink);

#endif
