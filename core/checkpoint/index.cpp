#include "core/checkpoint/index.hpp"

#include <fcntl.h>
#include <xxhash.h>

#include <nlohmann/json.hpp>

#include "core/checkpoint/folder.hpp"

namespace m3d::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaleState, value, clean_steps, overflows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, step, updates, samples, tokens, loss_scale)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Box, origin, shape, file, offset, xxh3)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedTensor, dtype, shape, boxes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shard, bytes, header_bytes, header_xxh3)

namespace {

using Json = nlohmann::json;

constexpr const char* format_name = "m3d.checkpoint";
constexpr int format_version = 1;
constexpr int deepest_nesting = 100;

Json json_of(const Setting& value) {
  if (value.form == M3D_BOOLEAN) return value.integer != 0;
  if (value.form == M3D_INTEGER) return value.integer;
  if (value.form == M3D_NUMBER) return value.number;
  if (value.form == M3D_TEXT) return value.portable_text();
  Json all = value.form == M3D_LIST ? Json::array() : Json::object();
  for (const Setting& child : value.children)
    (value.form == M3D_LIST ? all.emplace_back() : all[child.key]) = json_of(child);
  return all;
}

Setting setting_of(const Json& json) {
  if (json.is_boolean()) return {.form = M3D_BOOLEAN, .integer = json.get<bool>() ? 1 : 0};
  if (json.is_number_integer()) return Setting::of_integer(json.get<int64_t>());
  if (json.is_number()) return {.form = M3D_NUMBER, .number = json.get<double>()};
  if (!json.is_structured()) return Setting::of_text(json.get<std::string>());
  Setting all{.form = static_cast<m3d_form>(json.is_array() ? M3D_LIST : M3D_TABLE)};
  for (const auto& item : json.items()) all.children.emplace_back(setting_of(item.value())).key = item.key();
  return all;
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// An index's first line holds the checksum of all after it.
std::string first_line(std::string_view rest) { return R"({"xxh3":")" + checksum(rest) + "\",\n"; }

CheckpointIndex index_of(const Json& json) {
  if (json.at("format") != format_name || json.at("version") != format_version) {
    throw failure("it is version {} of {}, and this m3d reads version {} of {}", json.at("version").dump(),
                  json.at("format").dump(), format_version, format_name);
  }
  CheckpointIndex index{json.at("position"), json.at("sources"), setting_of(json.at("config")),
                        json.at("shards"), json.at("tensors")};
  index.earlier_data = setting_of(json.value("earlier_data", Json::array()));
  for (const auto& [name, tensor] : index.tensors) {
    for (const Box& box : tensor.boxes) {
      if (box.origin.size() != tensor.shape.size() || box.shape.size() != tensor.shape.size() ||
          box.xxh3.size() != (tensor.bytes_of(box) + block_bytes - 1) / block_bytes ||
          !index.shards.contains(box.file) || box.file.find('/') != std::string::npos) {
        throw failure("a box of {} is impossible", name);
      }
    }
  }
  return index;
}

}  // namespace

std::string checksum(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

uint64_t SavedTensor::bytes_of(const Box& box) const {
  uint64_t bytes = width();
  for (const int64_t length : box.shape) bytes *= static_cast<uint64_t>(length);
  return bytes;
}

void write_index(const std::filesystem::path& file, const CheckpointIndex& index) {
  const Json json{{"format", format_name},           {"version", format_version},
                  {"position", index.position},      {"sources", index.sources},
                  {"config", json_of(index.config)}, {"shards", index.shards},
                  {"tensors", index.tensors},        {"earlier_data", json_of(index.earlier_data)}};
  const std::string rest = dump(json).substr(1) + "\n";
  const File out(file, O_WRONLY | O_CREAT | O_TRUNC);
  out.write(first_line(rest) + rest);
  out.sync();
}

CheckpointIndex read_index(const std::filesystem::path& file) {
  const File in(file, O_RDONLY);
  const std::string text = in.read(0, in.size());
  if (!text.starts_with(first_line(std::string_view(text).substr(text.find('\n') + 1))))
    throw damage(file, "is damaged: it does not match its checksum");
  try {
    return index_of(Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
      if (depth > deepest_nesting) throw failure("it is nested too deeply");
      return true;
    }));
  } catch (const std::exception& error) {
    throw bad_input("{}: {}", file.string(), error.what());
  }
}

std::string safetensors_header(const std::map<std::string, SavedTensor>& tensors) {
  Json json = Json::object();
  uint64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const uint64_t start = std::exchange(end, end + tensor.bytes_of(tensor.boxes[0]));
    json[name] = {{"dtype", tensor.dtype}, {"shape", tensor.boxes[0].shape}, {"data_offsets", {start, end}}};
  }
  std::string text = dump(json);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // The tensors then start aligned.
  std::string length(8, '\0');
  for (std::size_t i = 0; i < length.size(); ++i) length[i] = static_cast<char>(text.size() >> (8 * i));
  return length + text;
}

}  // namespace m3d::core
