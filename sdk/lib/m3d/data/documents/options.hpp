// How a component's options become a reader's.
#pragma once

#include <m3d/context.hpp>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/inputs.hpp>

namespace m3d::documents {

/// The options `key`, `format`, `partial` and `templates`, where the component has them, and the format
/// plugins.
ReadOptions read_options(const Context& context);

/// One line that changes whenever the documents of the same files could, for the cache's key.
std::string describe(const ReadOptions& options);

/// Only a dump gives the reader work for several threads. A wrong guess costs speed alone.
bool looks_like_dump(const std::vector<InputFile>& files, const ReadOptions& options);

}  // namespace m3d::documents
