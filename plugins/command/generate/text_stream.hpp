// Turning tokens into text as they come.
#pragma once

#include <m3d/tokenizer.hpp>

namespace m3d::generate {

/// Gives only complete, valid UTF-8 characters, with U+FFFD for each byte that is part of none. A token's
/// text may depend on its neighbours, as spaces do in SentencePiece and WordPiece, so each is decoded after
/// some of those before it.
class TextStream {
 public:
  /// The text of `before` is not given.
  TextStream(Tokenizer tokenizer, std::span<const int32_t> before);

  /// The characters that this token completes.
  std::string push(int32_t id);
  /// The bytes of an unfinished last character.
  std::string finish();

 private:
  std::string decoded() const;
  void keep_context(std::span<const int32_t> ids);

  Tokenizer tokenizer_;
  std::vector<int32_t> ids_;
  std::size_t given_ = 0;  ///< Bytes of their text.
};

}  // namespace m3d::generate
