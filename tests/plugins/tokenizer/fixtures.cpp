#include "fixtures.hpp"

#include <zlib.h>

#include <nlohmann/json.hpp>
#include <random>

namespace m3d::test {
namespace {

using Json = nlohmann::json;

Json read_json(const char* name) {
  return Json::parse(read_file(source_dir() / "tests/plugins/tokenizer" / name));
}

const Json& cases() {
  static const Json json = read_json("cases.json");
  return json;
}

const Json& expected() {
  static const Json json = read_json("expected.json");
  return json;
}

Json added_tokens(const Json& variant, const Json& ids, std::size_t next_id) {
  Json tokens = Json::array();
  for (const Json& entry : variant.value("added", Json::array())) {
    const std::string text = entry[0];
    Json token{{"content", text}, {"normalized", false}};
    token["id"] = ids.contains(text) ? ids[text] : Json(next_id++);
    for (std::size_t flag = 1; flag < entry.size(); ++flag) token[entry[flag].get<std::string>()] = true;
    tokens.push_back(token);
  }
  return tokens;
}

std::vector<std::string> names_in(const char* group) {
  std::vector<std::string> names;
  for (const auto& entry : cases()[group].items()) names.push_back(entry.key());
  return names;
}

std::string utf8(uint32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  std::string bytes;
  for (uint32_t room = 0x3F; bytes.empty() || code > room; room >>= 1, code >>= 6) {
    bytes.insert(0, 1, static_cast<char>(0x80 | (code & 0x3F)));
  }
  return static_cast<char>(0xFF80 >> bytes.size() | code) + bytes;
}

}  // namespace

Loaded::Loaded(const std::filesystem::path& path, const std::string& more_options)
    : host_(
          concat("[tokenizer]\n", path.empty() ? "" : "path = '''" + path.string() + "'''\n", more_options)),
      tokenizer_(host_.context().create(M3D_TOKENIZER_KIND, host_.context()["tokenizer"])) {}

Ids Loaded::encode(std::string_view text) const {
  Ids ids;
  tokenizer_.encode(text, ids);
  return ids;
}

std::string Loaded::decode(const Ids& ids) const {
  std::string text;
  tokenizer_.decode(ids, text);
  return text;
}

std::string refusal(const std::filesystem::path& path, const std::string& more_options) {
  try {
    const Loaded loaded(path, more_options);
  } catch (const Error& error) {
    if (error.status() != M3D_BAD_INPUT) throw;
    return error.what();
  }
  return "accepted";
}

Digest digest_of(const Ids& ids) {
  return {ids.size(), crc32_z(0, reinterpret_cast<const Bytef*>(ids.data()), ids.size() * sizeof(int32_t))};
}

Digest expected_digest(const std::string& key) { return expected().at(key).get<Digest>(); }

std::vector<std::string> variant_names() { return names_in("variants"); }
std::vector<std::string> folder_names() { return names_in("folders"); }

bool variant_has_cuts(const std::string& name) { return cases()["variants"].at(name).value("cuts", true); }

std::string variant_json(const std::string& name, const std::string& patch, bool merges_as_pairs) {
  const Json& variant = cases()["variants"].at(name);
  Json model = expected().at("model " + variant.value("model", "bytes"));
  model.update(variant.value("options", Json::object()));
  Json ids;
  std::size_t count = 0;
  for (const Json& entry : model["vocab"]) {
    ids[(entry.is_array() ? entry[0] : entry).get<std::string>()] = count++;
  }
  if (model["type"] != "Unigram") model["vocab"] = ids;
  for (std::size_t i = 0; merges_as_pairs && model["type"] == "BPE" && i < model["merges"].size(); ++i) {
    const std::string line = model["merges"][i];
    model["merges"][i] = Json::array({line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1)});
  }
  Json file{{"model", model},
            {"normalizer", variant.value("normalizer", Json())},
            {"pre_tokenizer", variant["pre_tokenizer"]},
            {"added_tokens", added_tokens(variant, ids, count)}};
  file.merge_patch(Json::parse(patch));
  return file.dump();
}

FolderFacts write_folder(const std::string& name, TempDir& folder) {
  const Json& files = cases()["folders"].at(name);
  if (files.contains("variant")) {
    folder.write("source/tokenizer.json", variant_json(files["variant"]));
  } else {
    const std::filesystem::path model = data_file("tokenizers/" + files["file"].get<std::string>());
    folder.write("source/" + files.value("as", model.filename().string()), read_file(model));
  }
  for (const auto& entry : files.items()) {
    if (entry.key().ends_with(".json")) folder.write("source/" + entry.key(), entry.value().dump());
  }
  const Json& facts = expected().at("folder " + name);
  const auto id = [&](const char* key) { return facts[key].is_null() ? -1 : facts[key].get<int32_t>(); };
  return {facts["ids"].get<Digest>(), facts["start"].get<Ids>(), id("count"), id("eos"), id("pad")};
}

Ids encode_all(const Loaded& tokenizer, const std::vector<std::string>& texts) {
  Ids ids;
  for (const std::string& text : texts) {
    tokenizer->encode(text, ids);
    ids.push_back(-1);
  }
  return ids;
}

std::vector<std::string> random_texts() {
  const auto pieces = cases()["pieces"].get<std::vector<std::string>>();
  std::minstd_rand random(1);
  std::vector<std::string> texts(3000);
  for (std::string& text : texts) {
    for (auto count = random() % 24; count > 0; --count) text += pieces[random() % pieces.size()];
  }
  return texts;
}

std::string every_character() {
  std::string text;
  using Range = std::array<uint32_t, 3>;
  for (const Range& range :
       {Range{0, 0xD800, 1}, {0xE000, 0x20100, 1}, {0x2A600, 0x32400, 16}, {0xE0000, 0xE0200, 1}}) {
    for (uint32_t code = range[0]; code < range[1]; code += range[2])
      text += concat("a", utf8(code), "1", utf8(code), " ");
  }
  return text;
}

}  // namespace m3d::test
