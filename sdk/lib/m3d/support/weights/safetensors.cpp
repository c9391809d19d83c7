// Parses and writes the header of a safetensors file.
#include <cstring>
#include <m3d/support/io/file.hpp>
#include <m3d/support/json/parse.hpp>
#include <m3d/support/weights/safetensors.hpp>

namespace m3d::weights {
namespace {

using json::Json;
using json::Object;

constexpr std::size_t length_bytes = 8;
constexpr std::size_t max_rank = 8;

/// 0 for a dtype that is unknown, or smaller than a byte.
uint64_t element_bytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64" || dtype == "C64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "BOOL" || dtype == "I8" || dtype == "U8" || dtype.starts_with("F8_") ? 1 : 0;
}

std::string_view header_of(std::string_view bytes, const std::string& file) {
  io::refuse_lfs_pointer(bytes, file);
  if (bytes.size() < length_bytes) throw bad_input(file, ": the file is too short to be a safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), length_bytes);
  if (length > std::min(json::max_bytes, bytes.size() - length_bytes)) {
    throw bad_input(file, ": this is not a whole safetensors file: it claims a header of ", length,
                    " bytes; the file has ", bytes.size(), ", and the limit is ", json::max_bytes);
  }
  return bytes.substr(length_bytes, length);
}

/// A list of extents whose product is at most 2^56, so that a size in bytes cannot overflow.
Shape read_shape(Object& entry, const std::string& key) {
  const Json* list = entry.find(key);
  if (list == nullptr || !list->is_array() || list->size() > max_rank) {
    throw entry.error(key, "must be a list of at most ", max_rank, " numbers");
  }
  Shape shape;
  uint64_t room = uint64_t{1} << 56U;
  for (const Json& extent : *list) {
    if (!extent.is_number_unsigned()) throw entry.error(key, "must hold whole numbers");
    if (extent.get<uint64_t>() > room) throw entry.error(key, "is too large");
    shape.push_back(extent.get<int64_t>());
    room /= std::max<int64_t>(shape.back(), 1);
  }
  return shape;
}

StoredTensor read_entry(Object entry, std::string_view bytes, uint64_t data_start, const std::string& file) {
  StoredTensor tensor{"", entry.text("dtype"), read_shape(entry, "shape")};
  const uint64_t size = element_bytes(tensor.dtype) * elements(tensor.shape);
  if (element_bytes(tensor.dtype) == 0) throw entry.unsupported("dtype");
  const Json* offsets = entry.find("data_offsets");
  if (offsets == nullptr || !offsets->is_array() || offsets->size() != 2 ||
      !offsets->front().is_number_unsigned() || !offsets->back().is_number_unsigned()) {
    throw entry.error("data_offsets", "must be two whole numbers");
  }
  const auto begin = offsets->front().get<uint64_t>();
  const auto end = offsets->back().get<uint64_t>();
  if (end > bytes.size() - data_start) {
    throw entry.error("data_offsets", "pass the end of the file, which may have been cut short");
  }
  if (begin > end || end - begin != size) {
    throw entry.error("data_offsets", "do not span the ", size, " bytes of ", tensor.dtype, " ",
                      shape_text(tensor.shape));
  }
  tensor.bytes = bytes.substr(data_start + begin, size);
  tensor.file = file;
  return tensor;
}

}  // namespace

Tensors parse_safetensors(std::string_view bytes, const std::string& file) {
  const std::string_view text = header_of(bytes, file);
  const Json parsed = json::parse_object(text, file);
  Object header(parsed, file, "");
  uint64_t covered = length_bytes + text.size();
  Tensors tensors;
  std::vector<std::pair<uint64_t, uint64_t>> spans;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    StoredTensor& tensor = tensors[name] = read_entry(header.object(name), bytes, covered, file);
    tensor.name = name;
    spans.emplace_back(tensor.bytes.data() - bytes.data(), tensor.bytes.size());
  }
  std::sort(spans.begin(), spans.end());
  spans.emplace_back(bytes.size(), 0);
  for (const auto& [offset, size] : spans) {
    if (offset < covered) throw bad_input(file, ": the file is damaged: tensors overlap at byte ", offset);
    if (offset > covered) throw bad_input(file, ": the file is damaged: no tensor holds byte ", covered);
    covered += size;
  }
  return tensors;
}

std::string safetensors_header(const std::map<std::string, TensorType>& tensors, std::string_view format) {
  Json header = Json::object();
  if (!format.empty()) header["__metadata__"]["format"] = format;
  uint64_t offset = 0;
  for (const auto& [name, type] : tensors) {
    const uint64_t end = offset + element_bytes(type.dtype) * elements(type.shape);
    header[name] = {{"dtype", type.dtype}, {"shape", type.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // The tensors then start aligned.
  const uint64_t length = text.size();
  text.insert(0, length_bytes, '\0');
  std::memcpy(text.data(), &length, length_bytes);
  return text;
}

}  // namespace m3d::weights
