#include <m3d/data/corpus/batcher.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::corpus {
namespace {

/// In a line this long, a sentence ends wherever the tokenizer allows a cut.
constexpr std::size_t longest_line = std::size_t{4} << 20U;

}  // namespace

bool Batcher::next(Passage& passage) {
  passage.text.clear();
  passage.pieces.clear();
  while (!finished_ && passage.text.size() < passage_bytes * 3 / 4) {
    if (!open_) {
      finished_ = !reader_.next(document_);
      used_ = 0;
      if (finished_) break;
    }
    const std::size_t bytes = piece_bytes();
    passage.text += rest().substr(0, bytes);
    used_ += bytes;
    open_ = document_.continues || !rest().empty();
    passage.pieces.push_back({bytes, !open_, document_.sentence_per_line});
  }
  return !passage.pieces.empty();
}

std::size_t Batcher::piece_bytes() {
  // The window doubles while it holds no cut, which keeps the search linear.
  for (std::size_t window = passage_bytes;; window *= 2) {
    while (document_.continues && rest().size() <= window) read_on();
    if (rest().size() <= window) return rest().size();
    const std::size_t cut = last_cut(rest().substr(0, text::character_start(rest(), window)));
    if (cut > 0) return cut;
  }
}

std::size_t Batcher::last_cut(std::string_view text) const {
  if (!sentences_) return tokenizer_.last_cut(text);
  const std::size_t newline = text.rfind('\n');
  if (newline != std::string_view::npos) return newline + 1;
  return text.size() > longest_line ? tokenizer_.last_cut(text) : 0;
}

void Batcher::read_on() {
  document_.text.erase(0, used_);
  used_ = 0;
  if (!reader_.next(continuation_)) throw failure(document_.source, ": the reader stopped inside a document");
  document_.text += continuation_.text;
  document_.continues = continuation_.continues;
}

}  // namespace m3d::corpus
