// Makes the document reader's options from those of a dataset or command.
#pragma once

#include <m3d/context.hpp>
#include <m3d/data/documents/document.hpp>

namespace m3d::documents {

/// The options `key`, `format` and `partial`, where the component has them, and the format plugins with
/// their own options.
ReadOptions read_options(const Context& context);

/// One line that changes whenever the documents of the same files could, for the cache's key.
std::string describe(const ReadOptions& options);

}  // namespace m3d::documents
