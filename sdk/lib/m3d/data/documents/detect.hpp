// Recognises JSON, binary files and failed downloads by their first bytes.
#pragma once

#include <m3d/data/documents/document.hpp>
#include <string_view>

namespace m3d::documents {

/// How much of a file's start the functions here should be given.
inline constexpr size_t head_bytes = size_t{1} << 16;

/// True for bytes that are text in no encoding. Text with some invalid UTF-8 is not binary, but damaged,
/// and so is Latin text in UTF-16 without a byte-order mark.
bool is_binary(std::string_view head);

/// Throws for decoded text that a failed download left in place of the data: a Git LFS pointer, or a web
/// page under the name of a data file.
void refuse_placeholder(std::string_view head, std::string_view name);

/// Throws for plain text under a name that promises something else, as a server's error message is.
void refuse_misnamed_text(std::string_view head, std::string_view name, bool decompressed);

/// Of the start of decoded text: at most `head_bytes`, up to a character's end, without leading white space.
std::string_view trimmed_head(std::string_view head);

/// True if decoded text is JSON records. `name` only settles whether something that is partly JSON is broken
/// JSON or prose.
bool is_json(std::string_view head, std::string_view name, std::string_view key);

}  // namespace m3d::documents
