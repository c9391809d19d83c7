// What a file's name says about it. A member of an archive is called "archive(member)".
#pragma once

#include <m3d/dataset.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace m3d::documents {

/// The extension in lower case, apart from those of compression.
std::string extension(std::string_view name);
bool is_named_compressed(std::string_view name);

/// True for a zip file that is an office document, a program or a model, and not an archive of data.
bool is_package(std::string_view name);
/// True for the formats that need the plugin for Apache Arrow.
bool is_named_table(std::string_view name);
bool is_named_json_lines(std::string_view name);
/// True for tables and JSON.
bool is_named_records(std::string_view name);
/// True for an archive, or a format that m3d cannot open.
bool is_named_container(std::string_view name);
/// True for those, and for text and dumps: a file so named is part of the corpus, or is damaged.
bool is_named_data(std::string_view name);

/// True for what describes a dataset, if it is in one: the card, the licence and other tools' metadata.
bool is_metadata(const std::filesystem::path& file);

/// The split that a word of `name` stands for, as in "train", "sst2-dev" or "test_sft". The words and what
/// separates them are those of the `datasets` library.
std::optional<m3d_split> split_of_word(std::string_view name);
/// The split of a file by its path inside a dataset. The outermost folder that names one decides.
std::optional<m3d_split> split_of_path(const std::filesystem::path& relative);
/// True if the name is a split's and little else, as "valid.txt" and "wiki.test.raw" are.
bool is_named_split(const std::filesystem::path& file);

}  // namespace m3d::documents
