// Splits a stream of documents into chunks of about equal size, for the tokenizer's threads.
#pragma once

#include <m3d/data/corpus/documents.hpp>
#include <m3d/tokenizer.hpp>

namespace m3d::corpus {

/// Many short documents or a part of a long one, side by side.
struct TextChunk {
  struct Piece {
    std::size_t bytes;
    bool ends_document;
    bool sentence_per_line;
  };

  std::string text;
  std::vector<Piece> pieces;
};

/// Splits a long document only where that changes no id, and holds little more than one chunk of it.
class Chunker {
 public:
  /// About how much text a chunk holds.
  static constexpr std::size_t chunk_bytes = std::size_t{1} << 17U;

  /// With `sentences`, chunks end between sentences.
  Chunker(Documents& reader, const Tokenizer& tokenizer, bool sentences)
      : reader_(reader), tokenizer_(tokenizer), sentences_(sentences) {}

  /// Overwrites `chunk` with the next one. False at the end.
  bool next(TextChunk& chunk);

 private:
  std::string_view rest() const { return std::string_view(document_.text).substr(used_); }
  /// How much of the current document goes into its next piece.
  std::size_t piece_bytes();
  std::size_t last_cut(std::string_view text) const;
  void read_continuation();

  Documents& reader_;
  Tokenizer tokenizer_;
  bool sentences_;
  documents::Document document_;
  documents::Document continuation_;
  std::size_t used_ = 0;  ///< Of the document's text.
  bool open_ = false;
  bool finished_ = false;
};

}  // namespace m3d::corpus
