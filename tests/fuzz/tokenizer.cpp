// Fuzzes the parsers of tokenizer files, and encodes with whatever they accept.
//
// An input is a letter for the format, then fields separated by "~~\n": the text to encode, the
// vocabulary's file, merges.txt, tokenizer_config.json, special_tokens_map.json, added_tokens.json
// and config.json. After the letter "s" come the text and a SentencePiece model.
#include <cstdlib>
#include <m3d/support/text/utf8.hpp>

#include "loaders/load.hpp"
#include "pipeline.hpp"

namespace {

using namespace m3d::tokenizer;

/// Files and text are checked to be UTF-8 before a tokenizer sees them.
Source take_field(std::string_view& input) {
  const std::string_view field = input.substr(0, input.find("~~\n"));
  input.remove_prefix(std::min(input.size(), field.size() + 3));
  return {"file", std::string(field.substr(0, m3d::text::valid_utf8_prefix(field)))};
}

/// Every id must decode, and a cut must change nothing.
void exercise(const Description& description, std::string_view text) {
  const Pipeline model(description);
  std::vector<int32_t> whole;
  model.encode(text, whole);
  for (const int32_t id : whole) {
    if (id < 0 || id >= model.vocabulary().count) std::abort();
  }
  std::string decoded;
  model.decode(whole, decoded);

  std::vector<int32_t> parts;
  while (const std::size_t cut = model.last_cut(text.substr(0, 24))) {
    model.encode(text.substr(0, cut), parts);
    text.remove_prefix(cut);
  }
  model.encode(text, parts);
  if (parts != whole) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  std::string_view input(reinterpret_cast<const char*>(data) + 1, size - 1);
  const Source text = take_field(input);
  const Source model{"file", std::string(input)};
  const Source vocabulary = take_field(input);
  const Source merges = take_field(input);
  const Settings settings{take_field(input), take_field(input), take_field(input), take_field(input)};
  try {
    const Description description = data[0] == 'v' ? parse_vocabulary_and_merges(vocabulary, merges, settings)
                                    : data[0] == 'w' ? parse_vocab_txt(vocabulary, settings)
                                    : data[0] == 's' ? parse_sentencepiece(model)
                                                     : parse_tokenizer_json(vocabulary, settings);
    exercise(description, text.text);
  } catch (const m3d::Error& error) {
    if (error.status() != M3D_BAD_INPUT) std::abort();
  }
  return 0;
}
