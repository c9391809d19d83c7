// The tokenizer `bytes`.
#include <m3d/support/text/utf8.hpp>
#include <m3d/tokenizer.hpp>

namespace {

/// The members of a byte-level BPE's `vocab`. A visible character of Latin-1 stands for its own byte, and
/// those from U+0100 on stand for the other bytes.
std::string byte_level_vocabulary() {
  std::string visible;
  std::string others;
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < 0x100; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    std::string token = byte == '"' || byte == '\\' ? "\\" : "";
    m3d::text::append_utf8(token, is_visible ? byte : next++);
    (is_visible ? visible : others) += m3d::concat(",\"", token, "\":", uint32_t{byte});
  }
  return visible.substr(1) + others;
}

/// A token's id is its byte.
struct Bytes {
  static constexpr int32_t count = 256;

  m3d::Vocabulary vocabulary() const {
    m3d::Vocabulary result;
    result.fingerprint = 0x6279746573;  // "bytes"
    result.count = count;
    return result;
  }

  void encode(std::string_view text, std::vector<int32_t>& ids) const {
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
    ids.insert(ids.end(), bytes, bytes + text.size());
  }

  void decode(std::span<const int32_t> ids, std::string& text) const {
    for (const int32_t id : ids) {
      if (id < 0 || id >= count) {
        throw m3d::bad_input("the id ", id, " is not among the tokenizer's ", count, " ids");
      }
      text += static_cast<char>(id);
    }
  }

  /// Before the last character, so that both parts stay valid UTF-8.
  std::size_t last_cut(std::string_view text) const {
    return text.empty() ? 0 : m3d::text::character_start(text, text.size() - 1);
  }

  /// Byte-level BPE with no merges.
  m3d::TokenizerFiles export_files(uint64_t flags) const {
    m3d::TokenizerFiles files;
    constexpr const char* byte_level = R"("trim_offsets":true,"type":"ByteLevel","use_regex":true})";
    files.contents["tokenizer.json"] = m3d::concat(
        R"({"added_tokens":[],"decoder":{"add_prefix_space":true,)", byte_level,
        R"(,"normalizer":null,"pre_tokenizer":{"add_prefix_space":false,)", byte_level,
        R"(,"version":"1.0","model":{"type":"BPE","vocab":{)", byte_level_vocabulary(), R"(},"merges":[]}})");
    const char* token_types = (flags & M3D_EXPORT_FOR_ENCODER) != 0 ? ",\n    \"token_type_ids\"" : "";
    files.contents["tokenizer_config.json"] = m3d::concat(R"({
  "clean_up_tokenization_spaces": false,
  "model_input_names": [
    "input_ids",
    "attention_mask")",
                                                          token_types, R"(
  ],
  "tokenizer_class": "PreTrainedTokenizerFast"
}
)");
    return files;
  }
};

}  // namespace

M3D_TOKENIZER("bytes", Bytes);
