#include <m3d/data/corpus/framing.hpp>
#include <m3d/data/samples/blend_state.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::corpus {

std::string Framing::describe() const {
  std::string line;
  for (const auto& [name, ids] : {std::pair{"start", &start}, {", end", &end}, {", separator", &separator}}) {
    line += concat(name, ids->empty() ? " none" : "");
    for (const int32_t id : *ids) line += concat(" ", id);
  }
  return line;
}

std::vector<int32_t> start_tokens(const Context& dataset, const Tokenizer& tokenizer) {
  if (const Option wanted = dataset["start_token"]; wanted && !wanted.boolean()) return {};
  const Vocabulary vocabulary = tokenizer.vocabulary();
  return {vocabulary.start_ids().begin(), vocabulary.start_ids().end()};
}

Framing packed_framing(const Context& dataset, const Tokenizer& tokenizer) {
  Framing framing{start_tokens(dataset, tokenizer)};
  if (const int32_t end = tokenizer.vocabulary().end_of_document; end >= 0) framing.end = {end};
  const Option separator = dataset["separator"];
  const std::string text = separator ? separator.text() : "\n\n";
  const bool apart_already = !framing.start.empty() || !framing.end.empty();
  if (text.empty() || (apart_already && !separator.given())) return framing;
  if (tokenizer.encode(text, framing.separator) > 0 || framing.separator.empty()) {
    throw separator.error("is text that the tokenizer cannot spell",
                          apart_already ? "" : ", and the tokenizer has no token that ends a document",
                          "; set it to other text, or to \"\" for none");
  }
  return framing;
}

double max_unknown(const Context& context) {
  const Option limit = context["max_unknown"];
  return limit ? limit.number() : 0.001;
}

void Coverage::review(const Context& context, std::string_view name) const {
  const double limit = max_unknown(context);
  if (unknown_bytes == 0) return;
  const double share = static_cast<double>(unknown_bytes) / static_cast<double>(bytes);
  const std::string count = concat(name, ": the tokenizer cannot spell ", m3d::grouped(unknown_bytes), " of ",
                                   m3d::counted(bytes, "byte"), " (", m3d::fixed(100 * share, 3), "%)");
  if (std::min(share, 1.0) > limit) {
    throw bad_input(count, "; use a tokenizer that covers this text, or to lose them, raise ",
                    context["max_unknown"].path(), " from ", limit);
  }
  samples::SourceNotes(context).note("unknown text",
                                     count + ", which are dropped or become its unknown token");
}

}  // namespace m3d::corpus
