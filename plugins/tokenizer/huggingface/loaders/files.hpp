// Recognises a tokenizer's files.
#pragma once

#include <filesystem>
#include <m3d/error.hpp>
#include <string>

namespace m3d::tokenizer {

constexpr uintmax_t max_file_bytes = 128 << 20;

struct Files {
  enum Format { tokenizer_json, vocabulary_and_merges, vocab_txt, sentencepiece } format = tokenizer_json;
  std::filesystem::path vocabulary;
  std::filesystem::path merges;
  /// The folder whose tokenizer_config.json and the like belong to these files. May be empty.
  std::filesystem::path settings;
};

/// The tokenizer in a folder, or the one that a file belongs to. `merges` may be empty. A tokenizer.json
/// comes before a SentencePiece model beside it, unless `prefer_sentencepiece`.
Files find_files(const std::filesystem::path& path, const std::filesystem::path& merges,
                 bool prefer_sentencepiece);

/// Throws unless `path` is a regular file within the limit on size, and not a Git LFS pointer.
void require_tokenizer_file(const std::filesystem::path& path);

/// A text file of a tokenizer, however it was saved.
std::string read_tokenizer_text(const std::filesystem::path& path);

}  // namespace m3d::tokenizer
