// Turns one word into ids.
#pragma once

#include <algorithm>
#include <array>

#include "pre_tokenizers/splitter.hpp"
#include "text/byte_encodings.hpp"

namespace m3d::tokenizer {

class Model {
 public:
  virtual ~Model() = default;

  /// Appends the ids of a word that is not empty. Returns how many of its bytes have no token.
  virtual std::size_t encode(std::string_view word, std::vector<int32_t>& ids) const = 0;
  /// True if it takes the bytes themselves in place of a last Split::byte_level.
  virtual bool takes_bytes() const { return false; }
  /// Splits words where no token can span the split, so that the parts can be cached. May be null.
  virtual std::unique_ptr<Splitter> make_splitter() const { return nullptr; }
};

std::unique_ptr<Model> make_bpe(const Description& description);
std::unique_ptr<Model> make_unigram(const Description& description);
/// For WordLevel too, which is WordPiece with no later parts of words.
std::unique_ptr<Model> make_wordpiece(const Description& description);

/// The tokens such as <0x0A>, if the model falls back on them.
class ByteFallback {
 public:
  explicit ByteFallback(const Description& description) {
    ids_.fill(-1);
    if (!description.byte_fallback) return;
    for (const Token& token : description.tokens) {
      if (const int byte = fallback_byte(token.text); byte >= 0) ids_[byte] = token.id;
    }
  }

  /// Appends an id for each byte, or returns false and appends none.
  bool append(std::string_view bytes, std::vector<int32_t>& ids) const {
    const auto id_of = [&](char byte) { return ids_[static_cast<unsigned char>(byte)]; };
    if (std::ranges::any_of(bytes, [&](char byte) { return id_of(byte) < 0; })) return false;
    std::ranges::transform(bytes, std::back_inserter(ids), id_of);
    return true;
  }

  bool is_complete() const { return std::ranges::min(ids_) >= 0; }

 private:
  std::array<int32_t, 256> ids_{};  ///< -1 where there is none.
};

}  // namespace m3d::tokenizer
