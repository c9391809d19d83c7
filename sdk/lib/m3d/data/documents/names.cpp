#include <m3d/data/documents/names.hpp>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

constexpr std::string_view compression_extensions = "gz bz2 xz zst zstd";
constexpr std::string_view package_extensions = "docx xlsx pptx odt ods odp epub jar whl apk npz pt pth";
constexpr std::string_view table_extensions = "parquet arrow feather csv tsv";
constexpr std::string_view line_extensions = "jsonl ndjson";
constexpr std::string_view text_extensions = "txt raw tokens xml";
/// With those that m3d cannot open, which must not pass for stray binary files.
constexpr std::string_view container_extensions =
    "tar tgz txz tbz2 zip 7z rar lz4 lzma br snappy avro orc tfrecord";

constexpr std::string_view metadata_names =
    "config.json dataset_info.json dataset_infos.json dataset_dict.json state.json metadata.json "
    "dataset-metadata.json croissant.json dummy_data.zip _metadata _common_metadata _success md5sums "
    "sha256sums";
constexpr std::string_view metadata_stems = "license licence copying notice citation changelog";
constexpr std::string_view prose_extensions = "md txt rst cff bib";

constexpr std::string_view train_words = "train training";
constexpr std::string_view valid_words = "validation valid dev val";
constexpr std::string_view test_words = "test testing eval evaluation";

std::string_view without_brackets(std::string_view name) {
  return name.substr(0, name.find_last_not_of(')') + 1);
}

/// The split of each part of `name` that is a split's word.
std::vector<m3d_split> split_words(std::string_view name, std::string_view separators = "-._ =0123456789") {
  std::vector<m3d_split> splits;
  while (!name.empty()) {
    const std::string word = text::to_lower(name.substr(0, name.find_first_of(separators)));
    if (text::is_among<train_words>(word)) splits.push_back(M3D_SPLIT_TRAIN);
    if (text::is_among<valid_words>(word)) splits.push_back(M3D_SPLIT_VALID);
    if (text::is_among<test_words>(word)) splits.push_back(M3D_SPLIT_TEST);
    name.remove_prefix(std::min(name.size(), word.size() + 1));
  }
  return splits;
}

std::optional<m3d_split> first_of(const std::vector<m3d_split>& splits) {
  return splits.empty() ? std::nullopt : std::optional(splits[0]);
}

}  // namespace

std::string extension(std::string_view name) {
  name = without_brackets(name);
  for (size_t dot = name.rfind('.'); dot != text::npos; dot = name.rfind('.')) {
    std::string found = text::to_lower(name.substr(dot + 1));
    if (!text::is_among<compression_extensions>(found)) return found;
    name = name.substr(0, dot);
  }
  return {};
}

bool is_named_compressed(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot != text::npos &&
         text::is_among<compression_extensions>(text::to_lower(without_brackets(name.substr(dot + 1))));
}

bool is_package(std::string_view name) { return text::is_among<package_extensions>(extension(name)); }

bool is_named_table(std::string_view name) { return text::is_among<table_extensions>(extension(name)); }

bool is_named_json_lines(std::string_view name) { return text::is_among<line_extensions>(extension(name)); }

bool is_named_records(std::string_view name) {
  return is_named_table(name) || is_named_json_lines(name) || extension(name) == "json";
}

bool is_named_container(std::string_view name) {
  return text::is_among<container_extensions>(extension(name));
}

bool is_named_data(std::string_view name) {
  return is_named_records(name) || is_named_container(name) ||
         text::is_among<text_extensions>(extension(name));
}

bool is_metadata(const std::filesystem::path& file) {
  const std::string name = text::to_lower(file.filename().native());
  const std::string found = extension(name);
  // A loading script, and what `Dataset.map` leaves beside the rows.
  if (found == "py" || (found == "arrow" && name.starts_with("cache-"))) return true;
  return text::is_among<metadata_names>(name) ||
         ((name.starts_with("readme") ||
           text::is_among<metadata_stems>(name.substr(0, name.find_first_of(".-")))) &&
          (found.empty() || text::is_among<prose_extensions>(found)));
}

std::optional<m3d_split> split_of_word(std::string_view name) { return first_of(split_words(name)); }

std::vector<m3d_split> splits_in_path(const std::filesystem::path& relative) {
  std::vector<m3d_split> all;
  for (const std::filesystem::path& part : relative) {
    if (const std::optional<m3d_split> exact = first_of(split_words(part.native(), ".="))) return {*exact};
    std::ranges::copy(split_words(part.native()), std::back_inserter(all));
  }
  return all;
}

std::optional<m3d_split> split_of_path(const std::filesystem::path& relative) {
  return first_of(splits_in_path(relative));
}

bool is_named_split(const std::filesystem::path& file) {
  const std::string name = file.filename();
  return is_named_data(name) && !split_words(name, ".").empty();
}

uint64_t copy_key(std::string_view name, std::string_view head) {
  name = without_brackets(name.substr(name.find_last_of("/(") + 1));
  while (is_named_compressed(name)) name = name.substr(0, name.rfind('.'));
  return indexed::hash(head, indexed::hash(name));
}

}  // namespace m3d::documents
