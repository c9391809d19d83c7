// Writing model.safetensors.
#pragma once

#include "destination.hpp"
#include "merging.hpp"

namespace m3d::huggingface {

/// A parameter in a Hugging Face tensor. Without weights it is zeros.
struct Part {
  Mapping mapping;
  const StoredTensor* weights = nullptr;
};

/// The parts of each Hugging Face tensor, in order.
using Layout = std::map<std::string, std::vector<Part>>;

/// Writes a row at a time, and returns true if any value had to be rounded. It refuses one that is too large
/// for the type. `source` is the checkpoint, for messages.
bool write_weights(const Context& context, const Layout& layout, const Merging& merging, const Dtype& dtype,
                   const std::string& source, const Destination::Append& append);

}  // namespace m3d::huggingface
