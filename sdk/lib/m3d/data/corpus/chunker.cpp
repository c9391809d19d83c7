#include <m3d/data/corpus/chunker.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::corpus {
namespace {

/// In a line this long, a sentence ends wherever the tokenizer has a safe boundary.
constexpr std::size_t longest_line = std::size_t{4} << 20U;

}  // namespace

bool Chunker::next(TextChunk& chunk) {
  chunk.text.clear();
  chunk.pieces.clear();
  while (!finished_ && chunk.text.size() < chunk_bytes * 3 / 4) {
    if (!open_) {
      finished_ = !reader_.next(document_);
      used_ = 0;
      if (finished_) break;
    }
    const std::size_t bytes = piece_bytes();
    chunk.text += rest().substr(0, bytes);
    used_ += bytes;
    open_ = document_.continues || !rest().empty();
    chunk.pieces.push_back({bytes, !open_, document_.sentence_per_line});
  }
  return !chunk.pieces.empty();
}

std::size_t Chunker::piece_bytes() {
  // The window doubles while it holds no safe boundary, which keeps the search linear.
  for (std::size_t window = chunk_bytes;; window *= 2) {
    while (document_.continues && rest().size() <= window) read_continuation();
    if (rest().size() <= window) return rest().size();
    const std::size_t cut = last_cut(rest().substr(0, text::character_start(rest(), window)));
    if (cut > 0) return cut;
  }
}

std::size_t Chunker::last_cut(std::string_view text) const {
  if (!sentences_) return tokenizer_.last_cut(text);
  const std::size_t newline = text.rfind('\n');
  if (newline != std::string_view::npos) return newline + 1;
  return text.size() > longest_line ? tokenizer_.last_cut(text) : 0;
}

void Chunker::read_continuation() {
  document_.text.erase(0, used_);
  used_ = 0;
  if (!reader_.next(continuation_)) throw failure(document_.source, ": the reader stopped inside a document");
  document_.text += continuation_.text;
  document_.continues = continuation_.continues;
}

}  // namespace m3d::corpus
