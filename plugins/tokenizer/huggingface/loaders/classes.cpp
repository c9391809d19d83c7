// The stages and special tokens that each of Transformers' tokenizer classes builds.
#include "loaders/classes.hpp"

#include <m3d/support/text/ascii.hpp>

#include "pre_tokenizers/splitter.hpp"

namespace m3d::tokenizer {
namespace {

/// A step with no settings, or with those of a JSON text.
Json typed(std::string_view type, std::string_view members = "") {
  Json step = Json::parse(concat("{", members, "}"));
  step["type"] = type;
  return step;
}

Json with(Json step, const char* key, Json value) {
  step[key] = std::move(value);
  return step;
}

Json pattern_json(const Pattern& pattern) {
  return with(Json::object(), pattern.is_regex ? "Regex" : "String", pattern.text);
}

Json byte_level(bool prefix_space, bool use_regex) {
  return with(with(typed("ByteLevel", R"("trim_offsets": true)"), "add_prefix_space", prefix_space),
              "use_regex", use_regex);
}

void set_stages(Draft& draft, Json normalizer, Json pre_tokenizer, Json model, Json decoder) {
  draft.file["normalizer"] = std::move(normalizer);
  draft.file["pre_tokenizer"] = std::move(pre_tokenizer);
  draft.file["model"] = std::move(model);
  draft.file["decoder"] = std::move(decoder);
}

Json with_unknown(Json model, Draft& draft) {
  return with(std::move(model), "unk_token", draft.description.named["unk_token"]);
}

void describe_neox(Object& config, Draft& draft) {
  describe_gpt2(config, draft);
  draft.file["normalizer"] = typed("NFC");
}

void describe_qwen2(Object& config, Draft& draft) {
  const Json split = make_split({std::string(qwen2_pattern), true}, "Isolated");
  set_stages(
      draft, typed("NFC"),
      make_sequence("pretokenizers", {split, byte_level(config.flag("add_prefix_space", false), false)}),
      typed("BPE"), byte_level(true, true));
}

void describe_clip(Object& /*config*/, Draft& draft) {
  const Pattern words{
      R"(<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+)", true};
  set_stages(
      draft,
      make_sequence("normalizers", {typed("NFC"), make_replace({"\\s+", true}, " "), typed("Lowercase")}),
      make_sequence("pretokenizers", {make_split(words, "Removed", true), byte_level(false, true)}),
      with_unknown(typed("BPE", R"("end_of_word_suffix": "</w>")"), draft),
      make_sequence("decoders", {byte_level(true, true), make_replace({"</w>"}, " ")}));
}

Json fallback_bpe() { return typed("BPE", R"("fuse_unk": true, "byte_fallback": true)"); }

void describe_llama(Object& config, Draft& draft) {
  const bool prefix = config.flag("add_prefix_space", true);
  const char* scheme = !prefix ? "never" : config.flag("legacy", false) ? "always" : "first";
  set_stages(draft, nullptr, make_metaspace(scheme, false), fallback_bpe(),
             make_sentencepiece_decoder(prefix));
}

/// The class also splits at spaces, of which its normalizer leaves none.
void describe_gemma(Object& /*config*/, Draft& draft) {
  set_stages(draft, make_replace({" "}, metaspace_symbol), nullptr, with_unknown(fallback_bpe(), draft),
             make_sentencepiece_decoder(false));
}

/// What the Unigram classes share. `steps` come before the character map.
void describe_unigram(Draft& draft, int32_t unknown_id, bool prefix, std::vector<Json> steps = {}) {
  if (!draft.charsmap.empty()) steps.push_back(make_precompiled(draft));
  const Json metaspace = make_metaspace(prefix ? "always" : "never", true);
  set_stages(draft, make_sequence("normalizers", std::move(steps)),
             make_sequence("pretokenizers", {typed("WhitespaceSplit"), metaspace}),
             with(typed("Unigram"), "unk_id", static_cast<uint32_t>(unknown_id)), metaspace);
}

void describe_t5(Object& config, Draft& draft) {
  describe_unigram(draft, 2, true);
  const int32_t count = config.has("extra_ids") ? config.count("extra_ids", 1 << 16) : 100;
  const auto name = [](int32_t number) { return concat("<extra_id_", number, ">"); };
  Description& result = draft.description;
  for (int32_t number = count; draft.format == Files::sentencepiece && number-- > 0;) {
    result.tokens.push_back({name(number), static_cast<int32_t>(result.tokens.size())});
    result.scores.push_back(0);
  }
  const auto is_sentinel = [](const AddedToken& token) {
    return token.text.find("<extra_id_") != std::string::npos;
  };
  if (std::ranges::any_of(draft.extra_special, is_sentinel)) return;
  for (int32_t number = 0; number < count; ++number) {
    draft.extra_special.push_back({.text = name(number), .id = -1, .special = true});
  }
}

void describe_xlm_roberta(Object& config, Draft& draft) {
  describe_unigram(draft, 3, config.flag("add_prefix_space", true));
  Description& result = draft.description;
  if (draft.format != Files::sentencepiece || result.tokens.size() < 3) return;
  // Fairseq's four special tokens take the place of SentencePiece's three, which moves every other id.
  result.tokens.insert(result.tokens.begin(), Token());
  result.scores.insert(result.scores.begin(), 0);
  int32_t id = 0;
  for (const char* key : {"bos_token", "pad_token", "eos_token", "unk_token"}) {
    result.tokens[id].text = result.named[key];
    result.scores[id++] = 0;
  }
  result.tokens.push_back({result.named["mask_token"]});
  result.scores.push_back(0);
  id = 0;
  for (Token& token : result.tokens) token.id = id++;
}

/// The first piece with the unknown token's text, or -1.
int32_t find_unknown(Description& description) {
  const auto found = std::ranges::find(description.tokens, description.named["unk_token"], &Token::text);
  return found != description.tokens.end() ? found->id : -1;
}

void describe_camembert(Object& config, Draft& draft) {
  describe_unigram(draft, std::max(find_unknown(draft.description), 0),
                   config.flag("add_prefix_space", true));
  if (!draft.extra_special.empty()) return;
  for (const char* text : {"<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"}) {
    draft.extra_special.push_back({.text = text, .id = -1, .special = true});
  }
}

void describe_albert(Object& config, Draft& draft) {
  std::vector<Json> steps{make_replace({"``"}, "\""), make_replace({"''"}, "\"")};
  if (!config.flag("keep_accents", false)) steps.insert(steps.end(), {typed("NFKD"), typed("StripAccents")});
  if (config.flag("do_lower_case", true)) steps.push_back(typed("Lowercase"));
  describe_unigram(draft, 1, config.flag("add_prefix_space", true), std::move(steps));
}

void describe_deberta_v2(Object& config, Draft& draft) {
  std::vector<Json> normalizers;
  if (config.flag("do_lower_case", false)) normalizers.push_back(typed("Lowercase"));
  const Json strip = typed("Strip", R"("strip_left": false, "strip_right": true)");
  if (draft.charsmap.empty()) {
    normalizers.insert(normalizers.end(),
                       {make_replace({R"(\s{2,}|[\n\r\t])", true}, " "), typed("NFC"), strip});
  } else {
    normalizers.insert(normalizers.end(),
                       {make_precompiled(draft), strip, make_replace({" {2,}", true}, " ")});
  }
  const Json metaspace = make_metaspace(config.flag("add_prefix_space", true) ? "always" : "first", true);
  std::vector<Json> splits;
  if (config.flag("split_by_punct", false)) splits.push_back(typed("Punctuation"));
  splits.push_back(metaspace);
  int32_t unknown = find_unknown(draft.description);
  if (unknown < 0 || draft.description.scores[unknown] != 0) {
    unknown = config.has("unk_id") ? config.count("unk_id", max_tokens) : 1;
  }
  set_stages(draft, make_sequence("normalizers", std::move(normalizers)),
             make_sequence("pretokenizers", std::move(splits)),
             with(typed("Unigram"), "unk_id", static_cast<uint32_t>(unknown)), metaspace);
}

using Class = TokenizerClass;
using SpecialTokens = decltype(Class::special_tokens);
constexpr std::string_view end_of_text = "<|endoftext|>";
constexpr SpecialTokens gpt2_tokens{end_of_text, end_of_text, end_of_text};
constexpr SpecialTokens fairseq_tokens{"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
constexpr SpecialTokens deberta_tokens{"[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
constexpr SpecialTokens neox_tokens{end_of_text, end_of_text, end_of_text, "", "<|padding|>"};
constexpr SpecialTokens clip_tokens{"<|startoftext|>", end_of_text, end_of_text, "", end_of_text};
constexpr SpecialTokens gemma_tokens{"<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"};
constexpr SpecialTokens bert_tokens{"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
constexpr SpecialTokens mpnet_tokens{"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"};
constexpr SpecialTokens albert_tokens{"[CLS]", "[SEP]", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"};
constexpr SpecialTokens qwen2_tokens{"", end_of_text, end_of_text, "", end_of_text};

constexpr std::array classes{
    Class{"GPT2", Description::bpe, gpt2_tokens, describe_gpt2, Class::as_file},
    Class{"CodeGen", Description::bpe, gpt2_tokens, describe_gpt2, Class::as_file},
    Class{"Whisper", Description::bpe, gpt2_tokens, describe_gpt2, Class::whisper},
    Class{"GPTNeoX", Description::bpe, neox_tokens, describe_neox, Class::as_flags},
    Class{"Qwen2", Description::bpe, qwen2_tokens, describe_qwen2, Class::as_file},
    Class{"Roberta", Description::bpe, fairseq_tokens, describe_gpt2, Class::roberta},
    Class{"Deberta", Description::bpe, deberta_tokens, describe_gpt2, Class::roberta},
    Class{"CLIP", Description::bpe, clip_tokens, describe_clip, Class::bos_and_eos},
    Class{"Llama", Description::bpe, {"<s>", "</s>", "<unk>"}, describe_llama, Class::as_file},
    Class{"Gemma", Description::bpe, gemma_tokens, describe_gemma, Class::as_file},
    Class{"Bert", Description::wordpiece, bert_tokens, describe_bert, Class::bert},
    Class{"MPNet", Description::wordpiece, mpnet_tokens, describe_bert, Class::roberta},
    Class{"T5", Description::unigram, {"", "</s>", "<unk>", "", "<pad>"}, describe_t5, Class::eos_after},
    Class{"XLMRoberta", Description::unigram, fairseq_tokens, describe_xlm_roberta, Class::bos_and_eos},
    Class{"Camembert", Description::unigram, fairseq_tokens, describe_camembert, Class::bos_and_eos},
    Class{"Albert", Description::unigram, albert_tokens, describe_albert, Class::bert},
    Class{"DebertaV2", Description::unigram, deberta_tokens, describe_deberta_v2, Class::bert},
};

constexpr std::string_view bert_aliases = "DistilBert Electra MobileBert SqueezeBert ConvBert Lxmert";
constexpr std::string_view roberta_aliases = "Bart Longformer LED Mvp";

}  // namespace

const TokenizerClass* find_class(std::string_view name) {
  if (text::is_among<bert_aliases>(name)) name = "Bert";
  if (text::is_among<roberta_aliases>(name)) name = "Roberta";
  const auto* found = std::ranges::find(classes, name, &Class::name);
  return found != classes.end() ? found : nullptr;
}

void describe_gpt2(Object& config, Draft& draft) {
  set_stages(draft, nullptr, byte_level(config.flag("add_prefix_space", false), true), typed("BPE"),
             byte_level(true, true));
}

void describe_bert(Object& config, Draft& draft) {
  Json normalizer = typed("BertNormalizer", R"("clean_text": true)");
  const bool lowercase = config.flag("do_lower_case", true);
  normalizer["handle_chinese_chars"] = config.flag("tokenize_chinese_chars", true);
  normalizer["strip_accents"] = config.flag("strip_accents", lowercase);
  normalizer["lowercase"] = lowercase;
  const Json model =
      typed("WordPiece", R"("continuing_subword_prefix": "##", "max_input_chars_per_word": 100)");
  set_stages(draft, std::move(normalizer), typed("BertPreTokenizer"), with_unknown(model, draft),
             typed("WordPiece", R"("prefix": "##", "cleanup": true)"));
}

Json make_sequence(const char* list_key, std::vector<Json> steps) {
  return with(typed("Sequence"), list_key, std::move(steps));
}

Json make_replace(const Pattern& pattern, std::string_view content) {
  return with(with(typed("Replace"), "pattern", pattern_json(pattern)), "content", content);
}

Json make_precompiled(const Draft& draft) {
  return with(typed("Precompiled"), "precompiled_charsmap", draft.charsmap);
}

Json make_metaspace(std::string_view prepend_scheme, bool split) {
  return with(with(typed("Metaspace", R"("replacement": "▁")"), "prepend_scheme", prepend_scheme), "split",
              split);
}

Json make_split(const Pattern& pattern, std::string_view behavior, bool invert) {
  return with(with(with(typed("Split"), "pattern", pattern_json(pattern)), "behavior", behavior), "invert",
              invert);
}

Json make_sentencepiece_decoder(bool strip_first_space) {
  std::vector<Json> steps{make_replace({std::string(metaspace_symbol)}, " "), typed("ByteFallback"),
                          typed("Fuse")};
  if (strip_first_space) steps.push_back(typed("Strip", R"("content": " ", "start": 1, "stop": 0)"));
  return make_sequence("decoders", std::move(steps));
}

}  // namespace m3d::tokenizer
