// What a reader takes and gives.
#pragma once

#include <m3d/dataset.h>

#include <cstdint>
#include <m3d/data/wikitext/wikitext.hpp>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace m3d::documents {

/// Raise this with any change that alters the documents of some input, so that caches are rebuilt.
inline constexpr int reader_version = 2;

inline constexpr std::string_view default_key = "text";

/// The largest line of JSON, element of a JSON array, row of CSV, `<doc>` or `<page>`. Plain text has no
/// limit.
inline constexpr size_t max_record_bytes = size_t{256} << 20;
/// The deepest nesting of JSON values or XML elements in a record.
inline constexpr int max_record_depth = 256;
/// The most layers of compression and archives around a file: `.tar.gz` is two.
inline constexpr int max_container_depth = 8;

enum class Format {
  automatic,  ///< Recognised by content, file by file.
  text,       ///< One document for each file.
  json,       ///< JSON lines, a JSON array, or objects that span lines.
  doc,        ///< wikiextractor's `<doc>` elements.
  mediawiki,  ///< An XML dump, whose articles arrive as clean prose.
  plugin,     ///< The one that ReadOptions::plugin names.
};

/// "auto", "text", "json", "doc" or "mediawiki". Any other name is a plugin's.
Format parse_format(std::string_view name);

class Formats;

struct ReadOptions {
  Format format = Format::automatic;
  /// The key of a JSON record, or the column of a table, that holds the text: a string, or a list of
  /// sentences.
  std::string key{default_key};
  /// Plain text arrives in pieces of at most this many bytes.
  size_t piece_bytes = size_t{1} << 20;
  std::shared_ptr<const Formats> formats;  ///< With none, a table is bad input.
  std::string plugin;
  bool partial = false;     ///< A dump may lack its end.
  bool require_key = true;  ///< A key other than the default is bad input if no record has it.
  /// Of the files inside archives, those that are named as another split are skipped.
  std::optional<m3d_split> split;
  std::set<uint64_t> held_out;  ///< The likeness() of each file that is skipped wherever it turns up.
  /// The words of a dump's templates.
  std::shared_ptr<const wikitext::Templates> templates = wikitext::load_templates();
};

/// A document, or a piece of a long plain-text one. All text is valid UTF-8, and lines end in "\n".
struct Document {
  std::string id;      ///< The record's own; empty if it has none.
  std::string title;   ///< Likewise. It is not repeated in `text`, unless the record did so.
  std::string text;    ///< Never blank for a whole document.
  std::string source;  ///< The file, or `archive.tar(member)`.
  int64_t line = 1;    ///< Where it starts in `source`.
  /// The next Document is a further piece of this one. Pieces are cut where tokenizers cut too: before
  /// a line that starts with a visible character and follows one that ends with one; failing that,
  /// before a space between two words; failing that, between two characters.
  bool continues = false;
  /// The record was a list of sentences, and each is now one line of `text`.
  bool sentence_per_line = false;
  bool plain = false;  ///< It is a plain-text file, or a piece of one, and not a record.
};

/// Adds a line to a document that is a list of sentences.
void append_sentence(std::string sentence, Document& document);

/// Files that were passed over for one reason.
struct SkippedFiles {
  int64_t count = 0;
  std::string first;

  void add(const std::string& name) {
    if (count++ == 0) first = name;
  }
};

/// What was read, and what was passed over.
struct Counts {
  int64_t documents = 0;
  int64_t empty = 0;              ///< Files and records with no text, or only white space.
  int64_t links = 0;              ///< Members of archives that are links or devices.
  int64_t redirects = 0;          ///< Pages of a dump.
  int64_t other_namespaces = 0;   ///< Pages of a dump that are not articles.
  int64_t without_prose = 0;      ///< Articles with nothing left once their markup is gone.
  int64_t missing_ends = 0;       ///< Of partial dumps.
  SkippedFiles binary_files;      ///< In folders, globs and archives.
  SkippedFiles other_json_files;  ///< There too: indented JSON without the key.
  SkippedFiles metadata_files;    ///< Of a dataset in an archive.
  SkippedFiles other_splits;      ///< Likewise.
  wikitext::Dropped dropped;      ///< Sentences of articles.
  bool used_key = false;

  /// A phrase for the user, such as "skipped 100 redirects and 1 binary file (a/b.png)". Empty if
  /// nothing was skipped.
  std::string skipped() const;
};

}  // namespace m3d::documents
