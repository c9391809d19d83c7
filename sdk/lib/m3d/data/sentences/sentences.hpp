// Splits prose into sentences.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace m3d::sentences {

/// Raise this with any change that moves a boundary, so that caches are rebuilt.
inline constexpr int splitter_version = 1;

/// The sentences of UTF-8 `text`, as views into it. None is empty or has white space at either end, and
/// only white space lies between them. The end of a line always ends a sentence. Takes linear time.
std::vector<std::string_view> split(std::string_view text);

/// `text` with each sentence on a line of its own, and no final newline.
std::string one_per_line(std::string_view text);

}  // namespace m3d::sentences
