// Where SourceMetadata comes from: a Hugging Face folder, or a run that started from one.
#pragma once

#include <m3d/support/weights/checkpoint.hpp>
#include <m3d/support/weights/source_metadata.hpp>

#include "families/family.hpp"

namespace m3d::huggingface {

/// From config.json and generation_config.json.
SourceMetadata folder_metadata(const std::filesystem::path& folder);
/// That of the Hugging Face model which the run, or its first ancestor, started from. Else empty.
SourceMetadata run_metadata(const Checkpoint& checkpoint);

/// The type that most of the elements have. Null if that is no floating-point type.
const Dtype* commonest_dtype(const Tensors& tensors);

}  // namespace m3d::huggingface
