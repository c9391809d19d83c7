// RACE's passages, read from its own files or from Hugging Face's rows.
#pragma once

#include <m3d/dataset.h>

#include <array>
#include <m3d/data/documents/inputs.hpp>
#include <m3d/data/documents/stream.hpp>
#include <optional>

namespace m3d::race {

inline constexpr int option_count = 4;

struct Question {
  std::string text;
  std::array<std::string, option_count> options;
  int32_t answer = 0;
};

struct Passage {
  std::string id;  ///< Its own, or else its file's name.
  std::string article;
  std::vector<Question> questions;
  std::string_view level;          ///< "middle" or "high". Empty if neither its id nor its path says.
  std::optional<m3d_split> split;  ///< As its path says.
};

/// Appends the records of a file: objects one after another, or in an array. A row becomes a passage with
/// one question. Unless `certain`, a file that does not start with a record is passed over, and gives false.
bool parse_records(documents::TextStream& text, bool certain, std::vector<Passage>& passages);

struct Collection {
  /// In the order of their ids, so that an archive, its folder and its rows give the same.
  std::vector<Passage> passages;
  std::vector<std::string> skipped;  ///< Files in folders and archives that are something else.
};

/// Reads files, which may be compressed or archives. Errors name the file, the line and the question.
Collection read_passages(const std::vector<documents::InputFile>& files);

}  // namespace m3d::race
