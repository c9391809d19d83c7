// Assembles each Hugging Face tensor from its parameters, a row at a time, in the chosen dtype.
#include <cmath>
#include <deque>
#include <m3d/support/weights/safetensors.hpp>

#include "export.hpp"

namespace m3d::huggingface {
namespace {

/// Reads one row of the Hugging Face tensor. A vector's row is one element.
void read_row(const std::vector<Part>& parts, int64_t row, std::span<double> values) {
  const Mapping& mapping = parts[0].mapping;
  std::ranges::fill(values, 0.0);
  for (const Part& part : parts) {
    if (part.weights == nullptr) continue;
    if (mapping.transposed) {
      const int64_t rows = parts.size() == 1 ? mapping.shape[0] : mapping.chunk_rows;
      for (int64_t first = 0; first < mapping.shape[0]; first += rows)
        part.weights->read_along(0, first * mapping.columns() + row,
                                 values.subspan(part.mapping.hf_row(first), rows));
    } else if (row / mapping.chunk_rows % mapping.parts == part.mapping.part) {
      const int64_t own_row =
          row / mapping.chunk_rows / mapping.parts * mapping.chunk_rows + row % mapping.chunk_rows;
      part.weights->read(own_row * mapping.columns(), values);
    }
  }
}

/// Returns true if any value had to be rounded.
bool write_tensor(const std::vector<Part>& parts, const Dtype& dtype, const std::string& source,
                  const Destination::Append& append) {
  bool rounded = false;
  const Shape shape = parts[0].mapping.hf_shape();
  std::vector<double> values(shape.size() == 2 ? shape[1] : 1);
  std::vector<double> nearest(values.size());
  std::string stored(values.size() * dtype.bytes(), '\0');
  for (int64_t row = 0; row < shape[0]; ++row) {
    read_row(parts, row, values);
    convert(values.data(), M3D_FP64, stored.data(), dtype.id, values.size());
    convert(stored.data(), dtype.id, nearest.data(), M3D_FP64, values.size());
    rounded = rounded || nearest != values;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::isfinite(nearest[i]) || !std::isfinite(values[i])) continue;
      throw bad_input(source, ": ", parts[0].mapping.hf_name, " has the value ", values[i],
                      ", which is too large for ", dtype.name, "; choose a wider type with --dtype");
    }
    append(stored);
  }
  return rounded;
}

}  // namespace

bool write_weights(const Context& context, const Layout& layout, const Merging& merging, const Dtype& dtype,
                   const std::string& source, const Destination::Append& append) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, parts] : layout)
    types[name] = {std::string(dtype.safetensors), parts[0].mapping.hf_shape()};
  append(safetensors_header(types, "pt"));
  bool rounded = false;
  std::size_t done = 0;
  for (const auto& entry : layout) {
    context.progress(concat("writing tensor ", ++done, " of ", layout.size()));
    std::vector<Part> parts = entry.second;
    std::deque<Fp64Tensor> merged;
    for (Part& part : parts) {
      if (!merging || !part.mapping.of_linear_slot) continue;
      merging.merge(merged.emplace_back(part.mapping.m3d_name, part.mapping.shape, part.weights));
      part.weights = &merged.back().stored();
    }
    if (write_tensor(parts, dtype, source, append)) rounded = true;
  }
  context.progress("");
  return rounded;
}

}  // namespace m3d::huggingface
