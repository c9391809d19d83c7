// The safetensors format: the length of a JSON header, the header, then the tensors' bytes.
#pragma once

#include <m3d/support/weights/stored_tensor.hpp>

namespace m3d::weights {

/// Checks a whole file, and returns views of `bytes`. Every byte after the header must belong to one tensor.
Tensors parse_safetensors(std::string_view bytes, const std::string& file);

struct TensorType {
  std::string dtype;  ///< As safetensors names it.
  Shape shape;
};

/// The start of a file whose tensors follow in the order of their names. Transformers wants the `format`
/// "pt".
std::string safetensors_header(const std::map<std::string, TensorType>& tensors,
                               std::string_view format = "");

}  // namespace m3d::weights
