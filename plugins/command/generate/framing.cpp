#include "framing.hpp"

#include "common/fetch/fetch.hpp"
#include "common/weights/checkpoint.hpp"

namespace m3d::generate {
namespace {

using weights::Json;
using weights::Object;

/// An empty object if the file is absent.
struct File {
  explicit File(const std::filesystem::path& path)
      : name(path), json(exists(path) ? weights::read_json(path) : Json::object()) {}
  Object root() const { return {json, name, ""}; }

  std::string name;
  Json json;
};

/// The key may hold one id, or a list.
std::vector<int32_t> ids_at(Object object, const std::string& key) {
  const Json* value = object.find(key);
  std::vector<int32_t> ids;
  if (value == nullptr) return ids;
  for (const Json& id : value->is_array() ? *value : Json::array({*value})) {
    if (!id.is_number_integer() || id < INT32_MIN || id > INT32_MAX)
      throw object.error(key, "must be an id, or a list of them");
    ids.push_back(id);
  }
  return ids;
}

/// What a post-processor's template has before the text.
std::vector<int32_t> start_of(Object step) {
  std::vector<int32_t> start;
  for (const Object& inner : step.objects("processors")) {
    const std::vector<int32_t> ids = start_of(inner);
    start.insert(start.begin(), ids.begin(), ids.end());
  }
  for (Object& piece : step.objects("single")) {
    if (!piece.has("SpecialToken")) break;
    const std::string name = piece.object("SpecialToken").text("id");
    const std::vector<int32_t> ids = ids_at(step.object("special_tokens").object(name), "ids");
    start.insert(start.end(), ids.begin(), ids.end());
  }
  return start;
}

std::vector<int32_t> read_start(const std::filesystem::path& folder) {
  if (const File described(folder / "tokenizer.json"); !described.json.empty()) {
    Object root = described.root();
    return root.has("post_processor") ? start_of(root.object("post_processor")) : std::vector<int32_t>();
  }
  const File settings(folder / "tokenizer_config.json");
  const bool usual = settings.root().text("tokenizer_class", "").starts_with("Llama");
  if (!settings.root().flag("add_bos_token", usual)) return {};
  return ids_at(File(folder / "config.json").root(), "bos_token_id");
}

}  // namespace

std::vector<int32_t> stop_ids(const Option& config) {
  Json section = Json::object();
  for (const Option& key : config["source"].list()) {
    if (key.raw().form == M3D_TEXT) section[key.raw().key] = key.text();
  }
  return weights::Origin::of_section(section, "--set").stop_ids();
}

Framing read_framing(const Context& command, const Option& model, int32_t vocab) {
  std::filesystem::path folder = model.text();
  if (!exists(folder)) folder = fetch::hub_folder(command, model.written(), fetch::HubFiles::config);
  if (!weights::find_checkpoint(folder).empty()) return {};
  Framing framing{read_start(folder)};
  for (const int32_t id : framing.start) {
    if (id < 0 || id >= vocab)
      throw bad_input(folder.native(), ": the start token ", id, " is not among the model's ", vocab, " ids");
  }
  return framing;
}

}  // namespace m3d::generate
