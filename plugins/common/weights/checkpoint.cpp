#include "common/weights/checkpoint.hpp"

#include <xxhash.h>

#include "common/samples/unframed.hpp"
#include "common/weights/hub_weights.hpp"

namespace m3d::weights {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_boxes = 8192;
/// Runs may name each other as their sources.
constexpr int max_generations = 64;

/// The number that is all of `text`.
std::optional<uint64_t> number_in(std::string_view text, int base) {
  uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return result.ec == std::errc() && result.ptr == text.data() + text.size() ? std::optional(value)
                                                                             : std::nullopt;
}

bool overlap(const Box& a, const Box& b) {
  for (std::size_t i = 0; i < a.shape.size(); ++i) {
    if (a.origin[i] + a.shape[i] <= b.origin[i] || b.origin[i] + b.shape[i] <= a.origin[i]) return false;
  }
  return true;
}

bool lies_inside(const Box& box, const Shape& shape) {
  bool inside = box.origin.size() == shape.size() && box.shape.size() == shape.size();
  for (std::size_t i = 0; inside && i < shape.size(); ++i) {
    inside = box.shape[i] > 0 && box.origin[i] + box.shape[i] <= shape[i];
  }
  return inside;
}

/// The first line holds the checksum of all after it.
Json read_index(const std::string& path) {
  constexpr std::string_view start = R"({"xxh3":")";
  const io::MappedFile file(path);
  const std::string_view text = file.bytes();
  const std::string_view rest = text.substr(text.find('\n') + 1);
  if (!text.starts_with(start) ||
      number_in(text.substr(start.size(), 16), 16) != XXH3_64bits(rest.data(), rest.size())) {
    throw bad_input(path, ": this is not an m3d checkpoint's index, or it is damaged", earlier_advice);
  }
  return read_json(path);
}

std::vector<uint64_t> checksums_of(Object& box, std::size_t bytes) {
  const std::size_t blocks = (bytes + block_bytes - 1) / block_bytes;
  const auto wrong = [&] { return box.error("xxh3", "must list ", blocks, " checksums in hexadecimal"); };
  const Json* list = box.find("xxh3");
  if (list == nullptr || !list->is_array() || list->size() != blocks) throw wrong();
  std::vector<uint64_t> checksums;
  for (const Json& each : *list) {
    const std::optional<uint64_t> checksum = number_in(each.is_string() ? each.get<std::string>() : "", 16);
    if (!checksum) throw wrong();
    checksums.push_back(*checksum);
  }
  return checksums;
}

}  // namespace

fs::path find_checkpoint(const fs::path& folder) {
  std::error_code ignored;
  if (exists(folder / "index.json", ignored)) return folder;
  fs::path newest;
  uint64_t highest = 0;
  for (const fs::path& parent : {folder / "checkpoints", folder}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
      const std::string name = entry.path().filename().string();
      const std::optional<uint64_t> step =
          name.starts_with("step-") ? number_in(name.substr(5), 10) : std::nullopt;
      if (!step || *step < highest) continue;
      highest = *step;
      newest = entry.path();
    }
    if (!newest.empty()) break;
  }
  return newest;
}

fs::path checkpoint_to_load(const fs::path& folder) {
  const fs::path newest = find_checkpoint(folder);
  // A run's folder may hold an export too, which later steps have left behind.
  const bool is_run = newest.parent_path() == folder / "checkpoints" && has_file(newest, {"index.json"});
  return is_run || !has_file(folder, {"config.json"}) ? newest : fs::path();
}

Checkpoint::Checkpoint(const fs::path& folder)
    : file_((folder / "index.json").string()), index_(read_index(file_)), shards_(folder) {
  Object index = root();
  if (index.text("format", "") != "m3d.checkpoint") throw bad_input(file_, ": this is not an m3d checkpoint");
  if (index.count("version", INT32_MAX) != 1) throw index.unsupported("version", "this m3d reads version 1");
}

Json Checkpoint::model() const {
  Object config = root().object("config");
  Object section = config.object("model");
  const std::string type = section.text("type");
  Json model = *config.find("model");
  model.erase("from");
  if (type != "gpt" && type != "bert") return model;

  const int32_t heads = std::max(section.count("heads", INT32_MAX), 1);
  if (!section.has("kv_heads")) model["kv_heads"] = section.count("heads", INT32_MAX);
  if (!section.has("head_size")) model["head_size"] = section.count("hidden", INT32_MAX) / heads;
  Object tensors = root().object("tensors");
  if (const std::string up = "weights/blocks.0.mlp.up.weight";
      !section.has("ffn_hidden") && tensors.has(up)) {
    Object entry = tensors.object(up);
    if (const Shape shape = read_shape(entry, "shape"); !shape.empty()) model["ffn_hidden"] = shape[0];
  }
  if (type == "bert") model["embedding_norm"] = tensors.has("weights/embedding_norm.gain");
  return model;
}

Json Checkpoint::tokenizer() const {
  Object config = root().object("config");
  if (!config.has("tokenizer") || !config.object("tokenizer").has("vocab")) return {};
  Json section = *config.find("tokenizer");
  // Release 1.0 took a tokenizer's files as they are, and had no such key.
  const std::string type = config.object("tokenizer").text("type", "");
  if (type == "auto" || type == "hub" || type == "bpe" || type == "wordpiece")
    section.emplace("settings", false);
  return section;
}

bool Checkpoint::omits_start_tokens() const {
  // Release 1.0, whose index lacks the first key, never trained with them.
  return !index_.contains("earlier_data") || root().object("sources").has(samples::unframed_source) ||
         !root().object("config").object("data").flag("start_token", true);
}

Origin Checkpoint::origin() const {
  Origin found = origin(0);
  Object config = root().object("config");
  if (!config.has("data") || !config.has("task") || !config.object("task").flag("sentence_loss", false))
    return found;
  const Json& data = *config.find("data");
  std::set<Json> tasks{data.value("sentence_task", Json())};
  for (const Json& source : data.value("sources", Json::array())) {
    if (source.is_object()) tasks.insert(source.value("sentence_task", Json()));
  }
  const bool inherits = !tasks.contains("order") && found.sentence_task == "next";
  found.sentence_task = inherits || tasks.contains("next") ? "next" : "order";
  return found;
}

Origin Checkpoint::origin(int generation) const {
  Object config = root().object("config");
  if (config.has("source")) return Origin::of_section(*config.find("source"), file_);
  // Release 1.0 saved no [source], so this asks the source itself.
  fs::path source = config.object("model").text("from", "");
  if (source.is_relative() && source.has_filename() && config.has("tokenizer")) {
    // A hub name's folder in the cache is the tokenizer's, unless the run had its own.
    const fs::path cached = config.object("tokenizer").text("path", "");
    const std::string name = cached.filename();
    if (name.ends_with(source.filename().string() + "@main") || name.ends_with(source.filename().string()))
      source = cached;
  }
  if (!source.is_absolute() || generation == max_generations) return {};
  if (const fs::path parent = checkpoint_to_load(source); !parent.empty())
    return Checkpoint(parent).origin(generation + 1);
  if (!has_file(source, {"config.json"})) return {};
  Origin found = Origin::of_folder(source);
  if (Shards shards(source); has_file(source, {"model.safetensors", "model.safetensors.index.json"}))
    found.dtype = commonest_dtype(stored_weights(source, shards));
  return found;
}

void Checkpoint::require_plain_logits(std::string_view command) const {
  // What these do to the logits is part of a Hugging Face family, or is nothing.
  constexpr std::array<std::string_view, 4> known{"causal_lm", "last_word", "masked_lm", "multiple_choice"};
  Object config = root().object("config");
  Object task = config.object("task");
  const std::string type = task.text("type");
  if (std::ranges::count(known, type) > 0 && !task.has("replaces_built_in")) return;
  const bool measured = config.has("measured");
  if (task.flag("plain_logits", measured && config.object("measured").flag("plain_logits", false))) return;
  throw bad_input(fs::path(file_).parent_path().string(), ": the run's task, \"", type, "\", ",
                  measured ? "does not take its loss from the model's own logits, so it " : "",
                  "may change the logits in a way that `m3d ", command, "` cannot apply; if it does not, ",
                  measured ? "add plain_logits = true to what its manifest provides, and " : "",
                  "run one more step");
}

Tensors Checkpoint::named(std::string_view prefix) {
  Object entries = root().object("tensors");
  Tensors tensors;
  for (const std::string& name : entries.keys()) {
    if (name.starts_with(prefix)) {
      tensors[name.substr(prefix.size())] = assemble(name, entries.object(name));
    }
  }
  return tensors;
}

StoredTensor Checkpoint::assemble(const std::string& name, Object entry) {
  StoredTensor tensor{name, entry.text("dtype"), read_shape(entry, "shape")};
  std::vector<Object> boxes = entry.objects("boxes");
  if (boxes.size() > max_boxes) throw entry.error("boxes", "pass the limit of ", max_boxes);
  int64_t covered = 0;
  for (Object& described : boxes) {
    const StoredTensor& stored = shards_.find(described, "file", name);
    Box box = stored.boxes[0];
    const Json* offset = described.find("offset");
    if (stored.dtype != tensor.dtype || box.shape != read_shape(described, "shape") || offset == nullptr ||
        *offset != box.offset) {
      throw bad_input(box.file, ": the dtype, shape or offset of ", name, " is not what ", file_, " says");
    }
    box.origin = read_shape(described, "origin");
    box.checksums = checksums_of(described, box.bytes.size());
    if (!lies_inside(box, tensor.shape)) throw described.error("origin", "puts the box outside its tensor");
    if (std::ranges::any_of(tensor.boxes, [&](const Box& earlier) { return overlap(earlier, box); })) {
      throw entry.error("boxes", "overlap");
    }
    covered += elements(box.shape);
    tensor.boxes.push_back(std::move(box));
  }
  if (boxes.empty() || covered != elements(tensor.shape))
    throw entry.error("boxes", "do not cover the tensor");
  return tensor;
}

}  // namespace m3d::weights
