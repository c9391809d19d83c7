// The ByteLevel and Metaspace rewrites, and the checks of where words always end.
#include "pre_tokenizers/pre_tokenizer.hpp"

#include <algorithm>

#include "text/byte_encodings.hpp"

namespace m3d::tokenizer {

PreTokenizer::PreTokenizer(const Description& description, const Model& model) {
  for (const Split& split : description.splits) {
    steps_.push_back({split, make_splitter(split, description.source)});
    needs_first_char_ = needs_first_char_ || split.prepend == Split::first;
  }
  if (model.takes_bytes()) steps_.pop_back();
  if (std::unique_ptr<Splitter> splitter = model.make_splitter()) steps_.push_back({{}, std::move(splitter)});
}

std::string PreTokenizer::rewrite(const Split& split, std::string_view word, std::size_t& first_bytes) {
  if (split.kind == Split::byte_level) {
    if (first_bytes > 0) first_bytes = to_byte_level(word.substr(0, first_bytes)).size();
    return to_byte_level(word);
  }
  const std::string_view symbol = split.kind == Split::metaspace ? std::string_view(split.expression) : " ";
  const bool wanted = split.prepend == Split::always || (split.prepend == Split::first && first_bytes > 0);
  std::string result(wanted && word[0] != ' ' && !word.starts_with(symbol) ? symbol : "");
  if (first_bytes > 0) {
    const auto spaces = static_cast<std::size_t>(std::ranges::count(word.substr(0, first_bytes), ' '));
    first_bytes += result.size() + spaces * (symbol.size() - 1);
  }
  for (std::size_t space = 0; (space = word.find(' ')) != std::string_view::npos;
       word.remove_prefix(space + 1)) {
    result.append(word, 0, space).append(symbol);
  }
  result += word;
  return result;
}

bool PreTokenizer::always_splits(char32_t before, char32_t after) const {
  for (const Step& step : steps_) {
    if (step.splitter == nullptr) {
      if (step.split.kind != Split::prefix_space || after != ' ')
        return false;  // It changes the second part.
      continue;
    }
    const Splitter::Cut cut = step.splitter->cut(before, after);
    if (cut != Splitter::Cut::harmless) return cut == Splitter::Cut::certain;
  }
  return false;
}

bool PreTokenizer::append_local_words(std::string_view text, std::size_t first_bytes,
                                      std::vector<std::string>& words) const {
  const auto end = std::ranges::find_if(
      steps_, [](const Step& step) { return step.splitter && !step.splitter->is_local(); });
  if (!text.empty())
    run({steps_.begin(), end}, text, first_bytes, [&](std::string_view word) { words.emplace_back(word); });
  return std::none_of(end, steps_.end(), [](const Step& step) { return step.split.prepend == Split::first; });
}

}  // namespace m3d::tokenizer
