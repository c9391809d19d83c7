// Decodes the protocol buffer of a SentencePiece model.
#include "loaders/sentencepiece_proto.hpp"

#include <cmath>
#include <cstring>
#include <m3d/support/text/utf8.hpp>

namespace m3d::tokenizer {
namespace {

Error damaged_model(const Source& file) {
  return bad_input(file.name, ": this is not a SentencePiece model, or it is damaged");
}

/// Steps through the fields of one message.
class Fields {
 public:
  Fields(std::string_view message, const Source& file) : rest_(message), file_(file) {}

  bool next() {
    if (rest_.empty()) return false;
    enum WireType : uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };
    const uint64_t tag = take_varint();
    const uint64_t type = tag & 7;
    if (type != varint && type != fixed64 && type != sized && type != fixed32) throw damaged_model(file_);
    number = tag >> 3;
    value = type == varint ? take_varint() : 0;
    const uint64_t size = type == sized ? take_varint() : type == fixed64 ? 8 : type == fixed32 ? 4 : 0;
    if (size > rest_.size()) throw damaged_model(file_);
    bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }

  uint64_t number = 0;
  uint64_t value = 0;      ///< Of a whole number or a flag.
  std::string_view bytes;  ///< Of any other field.

 private:
  uint64_t take_varint() {
    uint64_t result = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_[0]);
      rest_.remove_prefix(1);
      result |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return result;
    }
    throw damaged_model(file_);
  }

  std::string_view rest_;
  const Source& file_;
};

// The numbers are those of sentencepiece_model.proto.

SentencePieceProto::Piece read_piece(std::string_view message, const Source& file) {
  SentencePieceProto::Piece piece;
  for (Fields field(message, file); field.next();) {
    if (field.number == 1) piece.text = field.bytes;
    if (field.number == 2 && field.bytes.size() == sizeof(float))
      std::memcpy(&piece.score, field.bytes.data(), sizeof(float));
    if (field.number == 3) piece.type = field.value;
  }
  if (piece.text.empty() || !text::is_utf8(piece.text) || !std::isfinite(piece.score))
    throw damaged_model(file);
  return piece;
}

void read_trainer_spec(Fields field, SentencePieceProto& proto) {
  while (field.next()) {
    const auto id = static_cast<int32_t>(field.value);
    if (field.number == 3) proto.model = field.value;
    if (field.number == 24) proto.space_as_suffix = field.value != 0;
    if (field.number == 35) proto.byte_fallback = field.value != 0;
    if (field.number == 40) proto.unk_id = id;
    if (field.number == 41) proto.bos_id = id;
    if (field.number == 42) proto.eos_id = id;
    if (field.number == 43) proto.pad_id = id;
  }
}

void read_normalizer_spec(Fields field, SentencePieceProto& proto) {
  while (field.next()) {
    if (field.number == 2) proto.charsmap = field.bytes;
    if (field.number == 3) proto.add_dummy_prefix = field.value != 0;
    if (field.number == 4) proto.remove_extra_whitespaces = field.value != 0;
    if (field.number == 5) proto.escape_whitespaces = field.value != 0;
  }
}

}  // namespace

SentencePieceProto read_sentencepiece_proto(const Source& file) {
  SentencePieceProto proto;
  bool is_whole = false;  // The normalizer comes after all else that matters.
  for (Fields field(file.text, file); field.next();) {
    if (field.number == 1) proto.pieces.push_back(read_piece(field.bytes, file));
    if (field.number == 2) read_trainer_spec({field.bytes, file}, proto);
    if (field.number == 3) read_normalizer_spec({field.bytes, file}, proto);
    is_whole = is_whole || field.number == 3;
    if (proto.pieces.size() > max_tokens / 2)
      throw bad_input(file.name, ": the limit is ", max_tokens / 2, " pieces");
  }
  const auto count = static_cast<int32_t>(proto.pieces.size());
  if (!is_whole || proto.unk_id < 0 || proto.unk_id >= count) throw damaged_model(file);
  return proto;
}

}  // namespace m3d::tokenizer
