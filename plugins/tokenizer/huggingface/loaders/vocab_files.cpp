// The older formats: vocab.json with merges.txt, and vocab.txt.
#include <m3d/support/text/ascii.hpp>

#include "loaders/classes.hpp"
#include "text/characters.hpp"

namespace m3d::tokenizer {
namespace {

bool is_blank(std::string_view line) { return line.find_first_not_of(" \t") == std::string_view::npos; }

/// Calls `visit(line, number)`, up to the last line that is not blank.
template <class Visit>
void for_each_line(std::string_view text, const Visit& visit) {
  text = text.substr(0, text.find_last_not_of(" \t\n") + 1);
  for (std::size_t number = 1; !text.empty(); ++number) visit(text::take_line(text), number);
}

/// Leaves out tokens such as [CLS] and <S>.
bool has_capitals(const std::vector<Token>& tokens) {
  return std::any_of(tokens.begin(), tokens.end(), [](const Token& token) {
    return !token.text.starts_with('[') && !token.text.starts_with('<') &&
           std::any_of(token.text.begin(), token.text.end(), text::is_upper);
  });
}

/// Many tokenizers share these file names and split text in ways of their own.
void require_class(Object config, std::initializer_list<std::string_view> families) {
  const std::string name = config.text("tokenizer_class", "");
  const auto fits = [&](std::string_view family) { return name.starts_with(concat(family, "Tokenizer")); };
  if (!name.empty() && std::none_of(families.begin(), families.end(), fits)) {
    throw config.unsupported("tokenizer_class", "use this model's tokenizer.json");
  }
}

}  // namespace

void add_merge(Merge merge, Description& description) {
  if (description.merges.size() >= max_merges) {
    throw bad_input(description.merge_source, merge.place, ": the limit is ", max_merges, " merges");
  }
  description.merges.push_back(std::move(merge));
}

void add_merge(std::string_view line, std::size_t place, Description& description) {
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) {
    throw bad_input(description.merge_source, place, ": a merge must be two tokens and one space, not ",
                    in_quotes(line));
  }
  add_merge({std::string(line.substr(0, space)), std::string(line.substr(space + 1)), place}, description);
}

Description parse_vocabulary_and_merges(const Source& vocabulary, const Source& merges,
                                        const Settings& settings) {
  Draft draft{{Description::bpe, vocabulary.name, merges.name + ":"}, Files::vocabulary_and_merges};
  Description& result = draft.description;
  parse_vocabulary_json(vocabulary.text, VocabularyPlace::at_root, result);
  result.merges.reserve(result.tokens.size());
  for_each_line(merges.text, [&](std::string_view line, std::size_t number) {
    // Real merges start with "#" too.
    if (is_blank(line) || (result.merges.empty() && line.starts_with("#version"))) return;
    add_merge(trim_end(line.substr(line.find_first_not_of(" \t"))), number, result);
  });

  const ParsedSettings parsed(settings);
  if (!settings.apply) {
    require_class(parsed.config(),
                  {"GPT2", "GPTNeoX", "Roberta", "Bart", "Longformer", "CodeGen", "Deberta", "Whisper"});
  }
  Object config = parsed.config();
  describe_gpt2(config, draft);
  AddedTokenList added(result);
  parsed.add_tokens(added);
  if (settings.apply) added.add_special("<|endoftext|>");
  const TokenizerClass* chosen = choose_class(draft, parsed);
  return build_description(std::move(draft), parsed, chosen);
}

Description parse_vocab_txt(const Source& file, const Settings& settings, std::optional<bool> lowercase) {
  Draft draft{{Description::wordpiece, file.name}, Files::vocab_txt};
  Description& result = draft.description;
  for_each_line(file.text, [&](std::string_view line, std::size_t number) {
    if (is_blank(line)) {
      throw bad_input(file.name, ":", number,
                      ": the line is blank; a token's id is its line, so remove it, or put "
                      "a token such as [unused] there");
    }
    if (number > max_tokens) throw bad_input(file.name, ": the limit is ", max_tokens, " tokens");
    result.tokens.push_back({std::string(trim_end(line)), static_cast<int32_t>(number - 1)});
  });

  ParsedSettings parsed(settings);
  Object config = parsed.config();
  if (!settings.apply) {
    require_class(config,
                  {"Bert", "DistilBert", "Electra", "MobileBert", "MPNet", "ConvBert", "SqueezeBert"});
    if (!config.flag("do_basic_tokenize", true)) throw config.unsupported("do_basic_tokenize");
    if (config.has("never_split") && !config.find("never_split")->empty())
      throw config.unsupported("never_split");
  }
  const TokenizerClass* chosen = choose_class(draft, parsed);
  if (lowercase || (chosen == nullptr && !config.has("do_lower_case"))) {
    parsed.config_json["do_lower_case"] = lowercase.value_or(!has_capitals(result.tokens));
  }
  const std::string unknown = parsed.special_token("unk_token");
  result.named["unk_token"] = unknown.empty() ? "[UNK]" : unknown;
  describe_bert(config, draft);
  AddedTokenList added(result);
  parsed.add_tokens(added);
  for (const char* token : {"[UNK]", "[SEP]", "[CLS]", "[PAD]", "[MASK]"}) added.add_special(token);
  Description finished = build_description(std::move(draft), parsed, chosen);
  if (unknown.empty()) finished.unknown.reset();  // A fingerprint holds it only if the settings name it.
  return finished;
}

}  // namespace m3d::tokenizer
