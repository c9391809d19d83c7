// Completing a config from the model that `model.from` names.
#pragma once

#include "core/registry/host.hpp"

namespace m3d::core {

/// True if `run.dir` is left to its default, which holds the run of another file.
bool is_foreign_run(const Config& config);

/// The importer that `run.importer` picks, or else "auto", for `model.from`. If that cannot be
/// opened and the run has begun, its source is the run's newest checkpoint. `download` is an argument for it.
std::unique_ptr<Component> create_importer(Host& host, bool download = false);

/// The config as written, over the keys that its `model.from` implies.
Setting with_imported_defaults(const Installation& installation, Setting written, Messages& messages);

/// Weights may decide keys too. If the importer had to do without them, and set `source.pending`, this has it
/// download them, and returns true: the defaults are then to be imported again. A config with errors gets
/// none.
bool download_pending_source(const Installation& installation, const Setting& imported, Messages& messages);

}  // namespace m3d::core
