#include "common/weights/origin.hpp"

namespace m3d::weights {
namespace {

constexpr std::array<Dtype, 4> dtypes{{{"fp32", "float32", "F32"},
                                       {"bf16", "bfloat16", "BF16"},
                                       {"fp16", "float16", "F16"},
                                       {"fp64", "float64", "F64"}}};
constexpr const char* stop_key = "eos_token_id";
constexpr std::array id_keys{"bos_token_id", stop_key, "pad_token_id"};
/// Settings of generation that older models keep in config.json.
constexpr std::array sampling_keys{"do_sample",
                                   "temperature",
                                   "top_k",
                                   "top_p",
                                   "typical_p",
                                   "max_length",
                                   "min_length",
                                   "num_beams",
                                   "early_stopping",
                                   "length_penalty",
                                   "repetition_penalty",
                                   "no_repeat_ngram_size",
                                   "bad_words_ids",
                                   "suppress_tokens",
                                   "begin_suppress_tokens",
                                   "forced_bos_token_id",
                                   "forced_eos_token_id"};

/// A key may hold no id, one, or a list.
Json id_list(const Json& config, const char* key) {
  const Json value = config.is_object() ? config.value(key, Json()) : Json();
  return value.is_array() ? value : value.is_null() ? Json::array() : Json::array({value});
}

Json with_checked_ids(Json config, const std::string& file) {
  for (const char* key : id_keys) {
    for (const Json& id : id_list(config, key)) {
      if (!id.is_number_integer() || id < INT32_MIN || id > INT32_MAX)
        throw bad_input(file, ": ", key, " must be an id, or a list of them");
    }
  }
  return config;
}

/// What Transformers generates with if there is no generation_config.json. Null if that is only the ids.
Json generation_config_in(const Json& config, const Json& token_ids) {
  Json settings;
  for (const char* key : sampling_keys) {
    if (!config.value(key, Json()).is_null()) settings[key] = config[key];
  }
  if (!settings.is_null()) settings.update(token_ids);
  return settings;
}

}  // namespace

const Dtype* find_dtype(std::string_view spelling) {
  const auto* found = std::ranges::find_if(dtypes, [&](const Dtype& type) {
    return spelling == type.name || spelling == type.torch || spelling == type.stored;
  });
  return found != dtypes.end() ? found : nullptr;
}

const Dtype* commonest_dtype(const Tensors& tensors) {
  std::map<std::string, int64_t> counts;
  for (const auto& [name, tensor] : tensors) counts[tensor.dtype] += elements(tensor.shape);
  const auto most = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  return most != counts.end() ? find_dtype(most->first) : nullptr;
}

Origin Origin::of_folder(const std::filesystem::path& folder) {
  const auto read = [&](const char* name) {
    return with_checked_ids(read_json(folder / name), folder / name);
  };
  const Json config = read("config.json");
  Origin origin{.token_ids = Json::object()};
  for (const char* key : id_keys) {
    if (config.contains(key)) origin.token_ids[key] = config[key];
  }
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (config.value(key, Json()).is_string()) origin.dtype = find_dtype(config[key].get<std::string>());
  }
  if (config.value("model_type", Json()) == "bert")
    origin.sentence_task = config.value("sentence_task", Json()) == "order" ? "order" : "next";
  origin.generation_config = has_file(folder, {"generation_config.json"})
                                 ? read("generation_config.json")
                                 : generation_config_in(config, origin.token_ids);
  return origin;
}

Origin Origin::of_section(const Json& section, const std::string& file) {
  Object keys(section, file, "source");
  const auto read = [&](const char* key) {
    const std::string place = concat(file, ": source.", key);
    return keys.has(key) ? with_checked_ids(parse_object(keys.text(key), place), place) : Json();
  };
  return {find_dtype(keys.text("dtype", "")), read("token_ids"), read("generation_config"),
          keys.text("sentence_task", "")};
}

Json Origin::section() const {
  const auto text = [](const Json& value) { return value.dump(-1, ' ', /*ensure_ascii=*/true); };
  Json keys = Json::object();
  if (dtype != nullptr) keys["dtype"] = dtype->name;
  if (!token_ids.is_null()) keys["token_ids"] = text(token_ids);
  if (!generation_config.is_null()) keys["generation_config"] = text(generation_config);
  if (!sentence_task.empty()) keys["sentence_task"] = sentence_task;
  return keys;
}

std::vector<int32_t> Origin::stop_ids() const {
  const Json ids = id_list(generation_config, stop_key);
  return (ids.empty() ? id_list(token_ids, stop_key) : ids).get<std::vector<int32_t>>();
}

void Origin::add_stop_id(int32_t id) {
  for (Json* config : {&token_ids, &generation_config}) {
    if (config->is_null()) continue;
    Json ids = id_list(*config, stop_key);
    if (ids.empty()) ids = stop_ids();
    if (std::find(ids.begin(), ids.end(), id) == ids.end()) ids.push_back(id);
    (*config)[stop_key] = ids.size() > 1 ? ids : ids[0];
  }
}

}  // namespace m3d::weights
