// Byte fallback, which BPE and Unigram share.
#include "models/model.hpp"

#include <algorithm>

#include "text/byte_encodings.hpp"

namespace m3d::tokenizer {

ByteFallback::ByteFallback(const Description& description) {
  ids_.fill(-1);
  if (!description.byte_fallback) return;
  for (const Token& token : description.tokens) {
    if (const int byte = fallback_byte(token.text); byte >= 0) ids_[byte] = token.id;
  }
}

bool ByteFallback::append(std::string_view bytes, std::vector<int32_t>& ids) const {
  const auto id_of = [&](char byte) { return ids_[static_cast<unsigned char>(byte)]; };
  if (std::ranges::any_of(bytes, [&](char byte) { return id_of(byte) < 0; })) return false;
  std::ranges::transform(bytes, std::back_inserter(ids), id_of);
  return true;
}

bool ByteFallback::is_complete() const { return std::ranges::min(ids_) >= 0; }

}  // namespace m3d::tokenizer
