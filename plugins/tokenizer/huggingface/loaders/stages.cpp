// Turns the stages of a tokenizer.json into a Description's steps.
#include "loaders/settings.hpp"
#include "pre_tokenizers/splitter.hpp"
#include "text/byte_encodings.hpp"
#include "text/characters.hpp"

namespace m3d::tokenizer {
namespace {

void flatten(Object step, const std::string& list_key, std::vector<Object>& steps) {
  if (step.text("type") != "Sequence") {
    if (steps.size() == max_steps) throw step.error("type", "passes the limit of ", max_steps, " steps");
    return steps.push_back(std::move(step));
  }
  for (Object& inner : step.objects(list_key)) flatten(std::move(inner), list_key, steps);
  step.refuse_unread_keys();
}

/// The position of a key's text among `names`.
template <class Enum>
Enum read_choice(Object& step, const std::string& key, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, step.text(key, std::string(*names.begin())));
  if (found == names.end()) throw step.unsupported(key);
  return static_cast<Enum>(found - names.begin());
}

Split::Behavior read_behavior(Object& step) {
  return read_choice<Split::Behavior>(
      step, "behavior", {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
}

Pattern read_pattern(Object& step) {
  Object pattern = step.object("pattern");
  const bool is_regex = !pattern.has("String");
  Pattern result{pattern.text(is_regex ? "Regex" : "String"), is_regex};
  if (!is_regex && pattern.has("Regex")) throw pattern.unsupported("Regex");
  pattern.refuse_unread_keys();
  return result;
}

std::string read_character(Object& step, const std::string& key) {
  std::string text = step.text(key);
  if (!is_one_character(text)) throw step.error(key, "must be one character");
  return text;
}

/// What a step puts into the text. Each step may multiply the text's size by its length.
std::string read_content(Object& step, const std::string& key) {
  constexpr std::size_t max_content_bytes = 64;
  std::string text = step.text(key);
  if (text.size() > max_content_bytes)
    throw step.error(key, "passes the limit of ", max_content_bytes, " bytes");
  return text;
}

void read_bert_normalizer(Object& step, std::vector<NormalizerStep>& steps) {
  const bool lowercase = step.flag("lowercase", true);
  if (step.flag("clean_text", true)) steps.push_back({NormalizerStep::clean});
  if (step.flag("handle_chinese_chars", true)) steps.push_back({NormalizerStep::pad_ideographs});
  if (step.flag("strip_accents", lowercase)) {
    steps.push_back({NormalizerStep::nfd});
    steps.push_back({NormalizerStep::strip_accents});
  }
  if (lowercase) steps.push_back({NormalizerStep::lowercase});
}

void read_normalizer(Object& step, std::vector<NormalizerStep>& steps) {
  const std::string type = step.text("type");
  if (type == "BertNormalizer") {
    read_bert_normalizer(step, steps);
  } else if (type == "Precompiled") {
    std::optional<std::string> bytes = from_base64(step.text("precompiled_charsmap"));
    if (!bytes) throw step.error("precompiled_charsmap", "is not base64");
    steps.push_back({NormalizerStep::precompiled, std::move(*bytes)});
  } else if (type == "Replace") {
    steps.push_back({NormalizerStep::replace, read_content(step, "content"), read_pattern(step)});
  } else if (type == "Prepend") {
    steps.push_back({NormalizerStep::prepend, read_content(step, "prepend")});
  } else if (type == "Strip") {
    if (step.flag("strip_left", true)) steps.push_back({NormalizerStep::strip_left});
    if (step.flag("strip_right", true)) steps.push_back({NormalizerStep::strip_right});
  } else {
    const int index =
        read_choice<int>(step, "type", {"StripAccents", "Lowercase", "NFC", "NFD", "NFKC", "NFKD"});
    steps.push_back({static_cast<NormalizerStep::Kind>(NormalizerStep::strip_marks + index)});
  }
}

Split read_split(Object& step) {
  const Pattern pattern = read_pattern(step);
  Split split{pattern.is_regex ? Split::regex : Split::literal, pattern.text, read_behavior(step),
              step.flag("invert", false)};
  // Dropping what does not match drops nothing if everything matches.
  if (split.behavior == Split::removed && split.invert && pattern.is_regex &&
      is_known_pattern(pattern.text)) {
    split.behavior = Split::isolated;
  }
  return split;
}

/// The pre-tokenizer and the decoder have the same keys.
Split read_metaspace(Object& step) {
  Split split{Split::metaspace, read_character(step, "replacement")};
  split.prepend = read_choice<Split::Prepend>(step, "prepend_scheme", {"always", "first", "never"});
  if (!step.flag("add_prefix_space", true) && split.prepend != Split::never) {
    throw step.unsupported("add_prefix_space", "Hugging Face needs prepend_scheme = \"never\" with it");
  }
  step.allow({"str_rep", "split"});
  return split;
}

void read_pre_tokenizer(Object& step, std::vector<Split>& steps) {
  const std::string type = step.text("type");
  if (type == "Split") {
    steps.push_back(read_split(step));
  } else if (type == "Digits") {
    steps.push_back({step.flag("individual_digits", false) ? Split::each_digit : Split::digit_runs});
  } else if (type == "ByteLevel") {
    if (step.flag("add_prefix_space", true)) steps.push_back({Split::prefix_space});
    if (step.flag("use_regex", true)) steps.push_back({Split::regex, std::string(gpt2_pattern)});
    steps.push_back({Split::byte_level});
    step.allow({"trim_offsets"});
  } else if (type == "Metaspace") {
    const Split metaspace = read_metaspace(step);
    steps.push_back(metaspace);
    if (step.flag("split", true))
      steps.push_back({Split::literal, metaspace.expression, Split::merged_with_next});
  } else if (type == "Punctuation") {
    steps.push_back({Split::punctuation, "", read_behavior(step)});
  } else if (type == "CharDelimiterSplit") {
    steps.push_back({Split::literal, read_character(step, "delimiter"), Split::removed});
  } else {
    constexpr std::array kinds{Split::bert, Split::whitespace, Split::word_runs};
    steps.push_back({kinds[read_choice<std::size_t>(step, "type",
                                                    {"BertPreTokenizer", "WhitespaceSplit", "Whitespace"})]});
  }
}

DecoderStep read_decoder(Object& step) {
  DecoderStep result{read_choice<DecoderStep::Kind>(
      step, "type",
      {"ByteLevel", "WordPiece", "Metaspace", "BPEDecoder", "Replace", "ByteFallback", "Fuse", "Strip"})};
  if (result.kind == DecoderStep::byte_level) {
    step.allow({"add_prefix_space", "trim_offsets", "use_regex"});
  } else if (result.kind == DecoderStep::wordpiece) {
    result.pattern.text = step.text("prefix", "##");
    result.cleanup = step.flag("cleanup", true);
  } else if (result.kind == DecoderStep::metaspace) {
    const Split metaspace = read_metaspace(step);
    result.pattern.text = metaspace.expression;
    result.cleanup = metaspace.prepend != Split::never;
  } else if (result.kind == DecoderStep::suffix) {
    result.pattern.text = step.text("suffix");
  } else if (result.kind == DecoderStep::replace) {
    result.pattern = read_pattern(step);
    result.content = read_content(step, "content");
  } else if (result.kind == DecoderStep::strip) {
    result.pattern.text = read_character(step, "content");
    result.left = step.count("start", INT32_MAX);
    result.right = step.count("stop", INT32_MAX);
  }
  return result;
}

/// For a file with no decoder: the one that undoes its pre-tokenizer, else spaces between the words.
DecoderStep usual_decoder(const Description& from) {
  for (const Split& split : from.splits) {
    if (split.kind == Split::byte_level) return {DecoderStep::byte_level};
    if (split.kind == Split::metaspace)
      return {DecoderStep::metaspace, {split.expression}, "", split.prepend != Split::never};
  }
  const bool is_wordpiece = from.model == Description::wordpiece;
  return {DecoderStep::wordpiece, {is_wordpiece ? from.continuation : from.subword_prefix}, "", is_wordpiece};
}

void read_model(Object model, Description& result) {
  model.allow({"type", "vocab"});
  if (result.model == Description::unigram) {
    if (model.has("unk_id"))
      result.unknown_id = model.count("unk_id", static_cast<int32_t>(result.tokens.size()) - 1);
  } else if (model.has("unk_token")) {
    result.unknown = model.text("unk_token");
  }
  if (result.model == Description::bpe || result.model == Description::unigram) {
    result.byte_fallback = model.flag("byte_fallback", false);
  }
  if (result.model == Description::bpe) {
    if (model.has("dropout") && *model.find("dropout") != 0) throw model.unsupported("dropout");
    model.allow({"merges"});
    result.subword_prefix = model.text("continuing_subword_prefix", "");
    result.end_of_word_suffix = model.text("end_of_word_suffix", "");
    result.fuse_unknown = model.flag("fuse_unk", false);
    result.ignore_merges = model.flag("ignore_merges", false);
  } else if (result.model == Description::wordpiece) {
    result.continuation = model.text("continuing_subword_prefix", "##");
    result.max_word_characters = model.count("max_input_chars_per_word", INT32_MAX);
  } else if (result.model == Description::word_level) {
    result.max_word_characters = max_token_bytes;
  }
  model.refuse_unread_keys();
}

/// The whole numbers of a list, from position `first` on.
void append_ids(Object holder, const std::string& key, std::size_t first, std::vector<int32_t>& ids) {
  const Json* list = holder.find(key);
  if (list == nullptr || !list->is_array()) throw holder.error(key, "must be a list");
  for (std::size_t i = first; i < list->size(); ++i) {
    const Json& id = (*list)[i];
    if (!id.is_number_integer() || id < 0 || id >= max_tokens) throw holder.error(key, "must hold ids");
    ids.push_back(id.get<int32_t>());
  }
}

/// What a post-processor puts before a single text.
std::vector<int32_t> read_start(Object& step) {
  std::vector<int32_t> start;
  const std::string type = step.text("type");
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    append_ids(step, "cls", 1, start);
  } else if (type == "TemplateProcessing") {
    for (Object& piece : step.objects("single")) {
      if (!piece.has("SpecialToken")) break;
      append_ids(step.object("special_tokens").object(piece.object("SpecialToken").text("id")), "ids", 0,
                 start);
    }
  } else if (type != "ByteLevel") {
    throw step.unsupported("type");
  }
  return start;
}

}  // namespace

std::vector<Object> steps_of(Object& root, const std::string& key, const std::string& list_key) {
  std::vector<Object> steps;
  if (root.has(key)) flatten(root.object(key), list_key, steps);
  return steps;
}

void read_stages(const Json& file, Description& description) {
  if (description.tokens.empty()) throw bad_input(description.source, ": the vocabulary is empty");
  Object root(file, description.source, "");
  if (root.text("version", "1.0") != "1.0") throw root.unsupported("version");
  read_model(root.object("model"), description);
  for (Object& step : steps_of(root, "normalizer", "normalizers")) {
    read_normalizer(step, description.normalizers);
    step.refuse_unread_keys();
  }
  for (Object& step : steps_of(root, "pre_tokenizer", "pretokenizers")) {
    read_pre_tokenizer(step, description.splits);
    step.refuse_unread_keys();
  }
  for (Object& step : steps_of(root, "post_processor", "processors")) {
    const std::vector<int32_t> start = read_start(step);
    description.start.insert(description.start.begin(), start.begin(), start.end());
  }
  for (Object& step : steps_of(root, "decoder", "decoders")) {
    description.decoders.push_back(read_decoder(step));
    step.refuse_unread_keys();
  }
  if (description.decoders.empty()) description.decoders.push_back(usual_decoder(description));
  root.refuse_unread_keys();
  description.stages = file.dump();
}

}  // namespace m3d::tokenizer
