#include "common/weights/safetensors.hpp"

#include <cstring>
#include <m3d/attributes.hpp>
#include <m3d/support/text/decoder.hpp>

namespace m3d::weights {
namespace {

constexpr std::size_t length_bytes = 8;

/// 0 for a dtype that is unknown, or smaller than a byte.
uint64_t element_bytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64" || dtype == "C64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "BOOL" || dtype == "I8" || dtype == "U8" || dtype.starts_with("F8_") ? 1 : 0;
}

std::string_view header_of(std::string_view bytes, const std::string& file) {
  if (bytes.starts_with("version https://git-lfs")) {
    throw bad_input(file, ": this is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  if (bytes.size() < length_bytes) throw bad_input(file, ": the file is too short to be a safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), length_bytes);
  if (length > std::min(max_json_bytes, bytes.size() - length_bytes)) {
    throw bad_input(file, ": this is not a whole safetensors file: it claims a header of ", length,
                    " bytes; the file has ", bytes.size(), ", and the limit is ", max_json_bytes);
  }
  return bytes.substr(length_bytes, length);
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

bool has_file(const std::filesystem::path& folder, std::initializer_list<const char*> names) {
  std::error_code ignored;  // A broken link counts, so that reading it tells what is wrong.
  return std::ranges::any_of(
      names, [&](const char* name) { return exists(symlink_status(folder / name, ignored)); });
}

std::vector<m3d_attribute> scalars_of(const Json& table) {
  std::vector<m3d_attribute> scalars;
  for (const auto& [key, value] : table.get_ref<const Json::object_t&>()) {
    const char* name = key.c_str();
    if (value.is_boolean()) scalars.push_back(Attribute(name, value.get<bool>()));
    if (value.is_number_integer()) scalars.push_back(Attribute(name, value.get<int64_t>()));
    if (value.is_number_float()) scalars.push_back(Attribute(name, value.get<double>()));
    if (value.is_string()) scalars.push_back(Attribute(name, value.get_ref<const std::string&>()));
  }
  return scalars;
}

Json parse_object(std::string_view text, const std::string& file) {
  tokenizer::Description unused;
  return tokenizer::parse_json(text, file, tokenizer::Bulk::nowhere, unused);
}

Json read_json(const std::filesystem::path& path) {
  const io::MappedFile file(path);
  if (file.bytes().size() > max_json_bytes) {
    throw bad_input(path.string(), ": the file has ", file.bytes().size(), " bytes; the limit is ",
                    max_json_bytes);
  }
  return parse_object(text::decode_text(file.bytes(), path.string()), path.string());
}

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

Tensors parse_safetensors(std::string_view bytes, const std::string& file) {
  const std::string_view text = header_of(bytes, file);
  const Json json = parse_object(text, file);
  Object header(json, file, "");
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

std::string safetensors_header(const std::map<std::string, Shape>& shapes, const std::string& dtype) {
  Json header;
  header["__metadata__"]["format"] = "pt";
  uint64_t offset = 0;
  for (const auto& [name, shape] : shapes) {
    const uint64_t end = offset + element_bytes(dtype) * elements(shape);
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  text.insert(0, length_bytes, '\0');
  std::memcpy(text.data(), &length, length_bytes);
  return text;
}

const Tensors& Shards::all_in(const std::string& file) {
  if (const auto found = contents_.find(file); found != contents_.end()) return found->second;
  Tensors tensors = parse_safetensors(files_.emplace_back(folder_ / file).bytes(), (folder_ / file).string());
  return contents_[file] = std::move(tensors);
}

const StoredTensor& Shards::find(Object& index, const std::string& key, const std::string& name) {
  const std::string file = index.text(key);
  if (file.find('/') != std::string::npos || file.find('\0') != std::string::npos) {
    throw index.error(key, "must name a file of the same folder, not ", tokenizer::quote(file));
  }
  const Tensors& tensors = all_in(file);
  const auto found = tensors.find(name);
  if (found == tensors.end()) {
    throw bad_input((folder_ / file).string(), ": the file lacks ", name, ", which the index places there");
  }
  return found->second;
}

}  // namespace m3d::weights
