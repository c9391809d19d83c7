// The document reader's options and limits, the documents that it gives, and its counts of what it skips.
#pragma once

#include <m3d/dataset.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::documents {

/// Raise this with any change that alters the documents of some input, so that caches are rebuilt.
inline constexpr int reader_version = 2;

inline constexpr std::string_view default_key = "text";

/// The largest record, such as a line of JSON or a row of CSV. Plain text has no limit.
inline constexpr size_t max_record_bytes = size_t{256} << 20;
/// The deepest nesting of JSON values or XML elements in a record.
inline constexpr int max_record_depth = 256;
/// The most layers of compression and archives around a file: `.tar.gz` is two.
inline constexpr int max_container_depth = 8;

class Formats;

struct ReadOptions {
  /// "text" (one document for each file), "json", a format plugin's name, or "auto" to decide file by file.
  std::string format = "auto";
  /// The key of a JSON record, or the column of a table, that holds the text: a string, or a list of
  /// sentences.
  std::string key{default_key};
  /// Plain text arrives in pieces of at most this many bytes.
  size_t piece_bytes = size_t{1} << 20;
  std::shared_ptr<const Formats> formats;  ///< With none, only text and JSON are read.
  bool partial = false;                    ///< A file may be truncated, if its format accepts that.
  bool require_key = true;                 ///< A key other than the default is bad input if no record has it.
  /// Of the files inside archives, those that are named as another split are skipped.
  std::optional<m3d_split> split;
  std::set<uint64_t> held_out;  ///< The copy_key() of each file that is skipped wherever it turns up.
};

/// A document, or a piece of a long plain-text one. All text is valid UTF-8, and lines end in "\n".
struct Document {
  std::string id;      ///< The record's own; empty if it has none.
  std::string title;   ///< Likewise. It is not repeated in `text`, unless the record did so.
  std::string text;    ///< Never blank, except in a piece.
  std::string source;  ///< The file, or `archive.tar(member)`.
  int64_t line = 1;    ///< Where it starts in `source`.
  /// The next Document is a further piece of this one. A piece ends where tokenizers split too: before
  /// a line that starts with a visible character and follows one that ends with one; failing that,
  /// before a space between two words; failing that, between two characters.
  bool continues = false;
  /// The record was a list of sentences, and each is now one line of `text`.
  bool sentence_per_line = false;
  bool plain = false;  ///< It is a plain-text file, or a piece of one, and not a record.
};

/// Adds a line to a document that is a list of sentences.
void append_sentence(std::string sentence, Document& document);

/// Replaces `&amp;`, `&lt;`, `&gt;` and `&quot;` with their characters.
std::string unescape_html(std::string_view text);

/// As m3d_skip.
struct Skip {
  std::string noun;
  std::string rest;
  std::optional<std::string> cause;
  int64_t count = 0;
  int64_t order = 0;
};

/// The sum of a format's skips with one noun and rest.
struct SkipTotal {
  Skip sum;
  std::map<std::string, int64_t> causes;  ///< Empty if whole rows were skipped.
};

/// Files that were skipped for one reason.
struct SkippedFiles {
  int64_t count = 0;
  std::string first;

  void add(const std::string& name) {
    if (count++ == 0) first = name;
  }
};

/// What was read, and what was skipped.
struct Counts {
  int64_t documents = 0;
  int64_t empty = 0;                  ///< Files and records with no text, or only white space.
  int64_t links = 0;                  ///< Members of archives that are links or devices.
  int64_t missing_ends = 0;           ///< Truncated files that `partial` accepts.
  SkippedFiles binary_files;          ///< In folders, globs and archives.
  SkippedFiles other_json_files;      ///< There too: indented JSON without the key.
  SkippedFiles metadata_files;        ///< Of a dataset in an archive.
  SkippedFiles other_splits;          ///< Likewise.
  std::vector<SkipTotal> by_formats;  ///< Sorted by `order`.
  bool used_key = false;

  void add(const Skip& skip);
  /// A phrase for the user, such as "skipped 100 empty documents and 1 binary file (a/b.png)". Empty if
  /// nothing was skipped.
  std::string skipped() const;
};

}  // namespace m3d::documents
