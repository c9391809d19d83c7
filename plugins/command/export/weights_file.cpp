#include "weights_file.hpp"

#include <deque>
#include <m3d/half.hpp>

namespace m3d::weights {
namespace {

/// Reads one row of the Hugging Face tensor. A vector's row is one element.
void read_row(const std::vector<Part>& parts, int64_t row, std::span<double> values) {
  const Link& link = parts[0].link;
  std::ranges::fill(values, 0.0);
  for (const Part& part : parts) {
    if (part.weights == nullptr) continue;
    if (link.transposed) {
      for (int64_t first = 0; first < link.shape[0]; first += parts.size() == 1 ? link.shape[0] : link.run) {
        const auto piece =
            values.subspan(part.link.their_row(first), parts.size() == 1 ? link.shape[0] : link.run);
        part.weights->read_along(0, first * link.columns() + row, piece);
      }
    } else if (row / link.run % link.parts == part.link.part) {
      part.weights->read((row / link.run / link.parts * link.run + row % link.run) * link.columns(), values);
    }
  }
}

struct TensorWriter {
  template <class Stored>
  void write_as(const std::vector<Part>& parts) {
    constexpr double fits_every_type = 65504;  // The largest number of fp16.
    const Shape shape = parts[0].link.their_shape();
    std::vector<double> values(shape.size() == 2 ? shape[1] : 1);
    std::vector<Stored> stored;
    for (int64_t row = 0; row < shape[0]; ++row) {
      read_row(parts, row, values);
      stored.clear();
      for (const double value : values) {
        const Stored& nearest = stored.emplace_back(static_cast<Stored>(value));
        rounded = rounded || static_cast<double>(nearest) != value;
        if (std::abs(value) <= fits_every_type || !std::isfinite(value)) continue;
        if (std::isfinite(static_cast<double>(nearest))) continue;
        throw bad_input(source, ": ", parts[0].link.theirs, " has the value ", value,
                        ", which is too large for ", dtype.name, "; choose a wider type with --dtype");
      }
      append({reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(Stored)});
    }
  }

  void write(const std::vector<Part>& parts) {
    if (dtype.name == "bf16") return write_as<Half<7>>(parts);
    if (dtype.name == "fp16") return write_as<Half<10>>(parts);
    dtype.name == "fp64" ? write_as<double>(parts) : write_as<float>(parts);
  }

  const Dtype& dtype;
  const std::string& source;
  const Destination::Append& append;
  bool rounded = false;
};

}  // namespace

bool write_weights(const Context& context, const Layout& layout, const Merging& merging, const Dtype& dtype,
                   const std::string& source, const Destination::Append& append) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, parts] : layout) shapes[name] = parts[0].link.their_shape();
  append(safetensors_header(shapes, std::string(dtype.stored)));
  TensorWriter writer{dtype, source, append};
  std::size_t done = 0;
  for (const auto& entry : layout) {
    context.progress(concat("writing tensor ", ++done, " of ", layout.size()));
    std::vector<Part> parts = entry.second;
    std::deque<WideTensor> merged;
    for (Part& part : parts) {
      if (!merging || !part.link.of_linear_slot) continue;
      merging.merge(merged.emplace_back(part.link.ours, part.link.shape, part.weights));
      part.weights = &merged.back().stored();
    }
    writer.write(parts);
  }
  context.progress("");
  return writer.rounded;
}

}  // namespace m3d::weights
