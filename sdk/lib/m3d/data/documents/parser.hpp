// The formats: each cuts a stream of text into records.
#pragma once

#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/stream.hpp>
#include <memory>

namespace m3d::documents {

struct FormatPlugin;

struct Record {
  Document document;
  /// Set while the text is still the XML of a page, which `extract_article` turns into prose.
  std::shared_ptr<const wikitext::Site> site;
  wikitext::Dropped dropped;  ///< By `extract_article`.
};

class Parser {
 public:
  virtual ~Parser() = default;
  /// Fills a fresh record, all but its source. False at the end. What it passes over, it counts.
  virtual bool next(Record& record, Counts& counts) = 0;
};

std::unique_ptr<Parser> text_parser(TextStream& stream, size_t piece_bytes);
/// Unless the user `named` the file, it is skipped if it is indented JSON without `key`.
std::unique_ptr<Parser> json_parser(TextStream& stream, std::string key, bool named);
std::unique_ptr<Parser> doc_parser(TextStream& stream);
/// A `partial` dump may stop anywhere, and gives its whole pages.
std::unique_ptr<Parser> mediawiki_parser(TextStream& stream, const ReadOptions& options);
std::unique_ptr<Parser> table_parser(Stream& stream, const FormatPlugin& plugin, const ReadOptions& options);

enum class PageKind { article, redirect, other_namespace, without_prose };

/// Parses and cleans a page. It is most of the work of reading a dump, and any thread may do it.
PageKind extract_article(Record& record);

/// Undoes the escaping of `&`, `<`, `>` and `"` that newer versions of wikiextractor apply.
std::string unescape_wikiextractor(std::string_view text);

}  // namespace m3d::documents
