// A SentencePiece model's file, which is a protocol buffer. The library does not give out these fields.
#pragma once

#include "loaders/load.hpp"

namespace m3d::tokenizer {

struct SentencePieceProto {
  struct Piece {
    enum Type : uint8_t { normal = 1, unknown, control, user_defined };

    std::string text;
    float score = 0;
    uint64_t type = normal;
  };
  enum Model : uint8_t { unigram = 1, bpe };

  std::vector<Piece> pieces;
  uint64_t model = unigram;
  bool byte_fallback = false;
  bool space_as_suffix = false;
  int32_t unk_id = 0;  ///< Like the next three, -1 for none.
  int32_t bos_id = 1;
  int32_t eos_id = 2;
  int32_t pad_id = -1;
  std::string charsmap;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool escape_whitespaces = true;
};

SentencePieceProto read_sentencepiece_proto(const Source& file);

}  // namespace m3d::tokenizer
