// Classifies files by their names: compression, kind of data, metadata and split.
// A member of an archive is called "archive(member)".
#pragma once

#include <m3d/dataset.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::documents {

/// The extension in lower case, apart from those of compression.
std::string extension(std::string_view name);
bool is_named_compressed(std::string_view name);

/// True for a zip file that is an office document, a program or a model, and not an archive of data.
bool is_package(std::string_view name);
/// True for the usual formats of tables, which only a plugin can read.
bool is_named_table(std::string_view name);
bool is_named_json_lines(std::string_view name);
/// True for tables and JSON.
bool is_named_records(std::string_view name);
/// True for an archive, or a format that m3d cannot open.
bool is_named_container(std::string_view name);
/// True for those, and for text and XML: a file so named is part of the corpus, or is damaged.
bool is_named_data(std::string_view name);

/// True for what describes a dataset, if it is in one: the dataset card, the licence and other tools'
/// metadata.
bool is_metadata(const std::filesystem::path& file);

/// The split that a word of `name` stands for, as in "train", "sst2-dev" or "test_sft". The words and what
/// separates them are those of the `datasets` library.
std::optional<m3d_split> split_of_word(std::string_view name);
/// The splits that the words of a path inside a dataset stand for, in order. A folder or file that is named
/// for a split and little else, as "test", "split=test" and "wiki.test.raw" are, decides alone.
std::vector<m3d_split> splits_in_path(const std::filesystem::path& relative);
/// The first of those.
std::optional<m3d_split> split_of_path(const std::filesystem::path& relative);
/// True if the name is a split's and little else, as "valid.txt" and "wiki.test.raw" are.
bool is_named_split(const std::filesystem::path& file);

/// A hash that a file shares with its compressed and archived copies: of its base name, and of `head`, the
/// first bytes of its contents.
uint64_t copy_key(std::string_view name, std::string_view head);

}  // namespace m3d::documents
