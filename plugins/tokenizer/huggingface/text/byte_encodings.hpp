// The ways in which the files write bytes as text.
#pragma once

#include <optional>
#include <string>

namespace m3d::tokenizer {

/// Byte-level tokens: a byte is itself where Latin-1 has a visible character, else one from U+0100 up.
std::string to_byte_level(std::string_view bytes);
/// Nothing if the token has a character that stands for no byte.
std::optional<std::string> from_byte_level(std::string_view token);

/// The byte of a fallback token such as <0x0A>, or -1.
int fallback_byte(std::string_view token);

std::string to_base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

}  // namespace m3d::tokenizer
