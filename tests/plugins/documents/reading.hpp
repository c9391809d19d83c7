// Writing inputs for the reader, and reading them whole.
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <gmock/gmock.h>

#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/reader.hpp>

#include "tests/support/files.hpp"
#include "tests/support/host.hpp"

namespace m3d::test {

using Strings = std::vector<std::string>;

struct Reading {
  std::vector<documents::Document> documents;
  documents::Counts counts;
  std::string error;  ///< The message, if the input was bad.

  Strings texts() const {
    Strings all;
    for (const documents::Document& document : documents) all.push_back(document.text);
    if (!error.empty()) all.push_back(error);
    return all;
  }
};

/// Unless `options` has its own, it reads with the built-in format plugins.
inline Reading read_paths(const Strings& paths, documents::ReadOptions options = {}) {
  static const TestHost host;
  static const auto formats = std::make_shared<const documents::Formats>(host.context());
  if (!options.formats) options.formats = formats;
  Reading reading;
  try {
    documents::Reader reader(documents::list_inputs(paths), options);
    for (documents::Document document; reader.next(document);) reading.documents.push_back(document);
    reading.counts = reader.counts();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), M3D_BAD_INPUT);
    reading.error = error.what();
  }
  return reading;
}

/// Reads a file with these contents. Errors start with its bare name.
inline Reading read_bytes(std::string_view bytes, const documents::ReadOptions& options = {},
                          const std::string& name = "in") {
  const TempDir folder;
  Reading reading = read_paths({folder.write(name, bytes)}, options);
  if (reading.error.starts_with(folder.path().native()))
    reading.error.erase(0, folder.path().native().size() + 1);
  return reading;
}

inline std::string repeated(std::string_view part, size_t count) {
  std::string text;
  text.reserve(part.size() * count);
  for (size_t i = 0; i < count; ++i) text += part;
  return text;
}

inline std::string page(int id, std::string_view title, std::string_view text,
                        std::string_view fields = "<ns>0</ns>") {
  return concat("<page>\n<title>", title, "</title>", fields, "<id>", id,
                "</id>\n<revision><id>99</id><text>", text, "</text></revision>\n</page>\n");
}

struct Member {
  std::string name;
  std::string contents;
  unsigned type = AE_IFREG;
};

/// Packs with libarchive's writers. `format` is "raw", "pax", "v7tar" or "zip"; `filter` is "gzip" or the
/// like.
inline std::string pack(const char* format, const char* filter, const std::vector<Member>& members) {
  std::string bytes;
  archive* writer = archive_write_new();
  EXPECT_EQ(archive_write_set_format_by_name(writer, format), ARCHIVE_OK);
  if (filter != nullptr) {
    EXPECT_EQ(archive_write_add_filter_by_name(writer, filter), ARCHIVE_OK);
    archive_write_set_filter_option(writer, nullptr, "compression-level", "1");
  }
  archive_write_set_bytes_in_last_block(writer, 1);
  const auto append = [](archive* /*writer*/, void* to, const void* data, size_t size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
    return static_cast<la_ssize_t>(size);
  };
  archive_write_open(writer, &bytes, nullptr, append, nullptr);
  for (const Member& member : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, member.name.c_str());
    archive_entry_set_mode(entry, member.type | 0644);
    archive_entry_set_size(entry, std::ssize(member.contents));
    if (member.type == AE_IFLNK) archive_entry_set_symlink(entry, "elsewhere");
    EXPECT_GE(archive_write_header(writer, entry), ARCHIVE_WARN);
    archive_write_data(writer, member.contents.data(), member.contents.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return bytes;
}

inline std::string compressed(const char* filter, const std::string& contents) {
  return pack("raw", filter, {{"data", contents}});
}

}  // namespace m3d::test
