// Cuts a stream of documents into equal jobs for the tokenizer.
#pragma once

#include <m3d/data/documents/reader.hpp>
#include <m3d/tokenizer.hpp>

namespace m3d::corpus {

/// Many short documents or a part of a long one, side by side.
struct Passage {
  struct Piece {
    std::size_t bytes;
    bool ends_document;
    bool sentence_per_line;
  };

  std::string text;
  std::vector<Piece> pieces;
};

/// Cuts a long document only where that changes no id, and holds little more than one passage of it.
class Batcher {
 public:
  /// About how much text a passage holds.
  static constexpr std::size_t passage_bytes = std::size_t{1} << 17U;

  /// With `sentences`, cuts fall between sentences.
  Batcher(documents::Reader& reader, const Tokenizer& tokenizer, bool sentences)
      : reader_(reader), tokenizer_(tokenizer), sentences_(sentences) {}

  /// Overwrites `passage` with the next one. False at the end.
  bool next(Passage& passage);

 private:
  std::string_view rest() const { return std::string_view(document_.text).substr(used_); }
  /// How much of the open document goes into its next piece.
  std::size_t piece_bytes();
  std::size_t last_cut(std::string_view text) const;
  void read_on();

  documents::Reader& reader_;
  Tokenizer tokenizer_;
  bool sentences_;
  documents::Document document_;
  documents::Document continuation_;
  std::size_t used_ = 0;  ///< Of the document's text.
  bool open_ = false;
  bool finished_ = false;
};

}  // namespace m3d::corpus
