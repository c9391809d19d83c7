#include "passages.hpp"

#include <m3d/data/documents/archive.hpp>
#include <m3d/data/documents/compression.hpp>
#include <m3d/data/documents/detect.hpp>
#include <m3d/support/text/ascii.hpp>
#include <span>

namespace m3d::race {
namespace {

using documents::Stream;

/// The runs of letters in a name, in lower case.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const char byte : name) {
    if (text::is_letter(byte)) {
      words.back() += text::to_lower(byte);
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

std::string_view level_in(std::string_view name) {
  for (const std::string& word : words_of(name)) {
    if (word == "middle") return "middle";
    if (word == "high") return "high";
  }
  return {};
}

std::optional<m3d_split> split_in(std::string_view name) {
  for (const std::string& word : words_of(name)) {
    if (word == "train" || word == "training") return M3D_SPLIT_TRAIN;
    if (word == "dev" || word == "val" || word == "valid" || word == "validation") return M3D_SPLIT_VALID;
    if (word == "test") return M3D_SPLIT_TEST;
  }
  return std::nullopt;
}

/// What a path such as "RACE.tar(RACE/dev/high/7.txt)" or "middle/test-00000.jsonl" says of its file.
/// A folder counts only by its whole name, so that one called "test-run" says nothing.
struct Labels {
  explicit Labels(std::string name) {
    std::erase(name, ')');
    std::ranges::replace(name, '(', '/');
    const std::filesystem::path path(name);
    file = path.filename();
    level = level_in(file);
    split = split_in(file);
    const std::array<std::string, 2> folders{path.parent_path().filename(),
                                             path.parent_path().parent_path().filename()};
    for (const std::string& folder : folders) {
      if (!std::ranges::all_of(folder, text::is_letter) || (level_in(folder).empty() && !split_in(folder)))
        break;
      if (level.empty()) level = level_in(folder);
      if (!split) split = split_in(folder);
    }
  }

  std::string file;
  std::string_view level;
  std::optional<m3d_split> split;
};

void read_file(std::unique_ptr<Stream> bytes, bool named, Collection& found) {
  const std::string name = bytes->name();
  const Labels labels(name);
  const std::string_view head = bytes->view().substr(0, documents::head_bytes);
  if (head.starts_with("PAR1")) {
    throw bad_input(name,
                    ": m3d does not read Parquet; save the rows as JSON lines, as Dataset.to_json does");
  }
  // Where questions belong, a file that holds none is damaged.
  const bool certain = named || labels.file.find(".jsonl") != std::string::npos ||
                       (labels.split && !labels.level.empty() && labels.file.ends_with(".txt"));
  if (documents::is_binary(head)) {
    if (certain) throw bad_input(name, ": this is a binary file, and RACE's files are JSON");
    return found.skipped.push_back(name);
  }
  const std::unique_ptr<documents::TextStream> text = documents::decode(std::move(bytes));
  documents::refuse_placeholder(text->peek(documents::head_bytes), name);
  const std::size_t first = found.passages.size();
  if (!parse_records(*text, certain, found.passages)) return found.skipped.push_back(name);
  for (Passage& passage : std::span(found.passages).subspan(first)) {
    passage.level = level_in(passage.id).empty() ? labels.level : level_in(passage.id);
    passage.split = labels.split;
    if (passage.id.empty()) passage.id = labels.file;
  }
}

void read_layers(std::unique_ptr<Stream> bytes, int depth, bool named, Collection& found) {
  if (depth > documents::max_container_depth) {
    throw bad_input(bytes->name(), ": archives and compression are nested deeper than the limit of ",
                    documents::max_container_depth, " layers");
  }
  const std::string_view head = bytes->peek(documents::head_bytes);
  if (documents::is_compressed(head))
    return read_layers(documents::decompress(std::move(bytes)), depth + 1, named, found);
  if (!documents::is_archive(head)) return read_file(std::move(bytes), named, found);
  documents::Archive archive(std::move(bytes));
  documents::Counts counts;
  while (std::unique_ptr<Stream> member = archive.next_member(counts))
    read_layers(std::move(member), depth + 1, false, found);
}

}  // namespace

Collection read_passages(const std::vector<documents::InputFile>& files) {
  Collection found;
  int64_t bytes_read = 0;
  for (const documents::InputFile& file : files)
    read_layers(documents::open_file(file.path, bytes_read), 0, file.named, found);
  std::ranges::stable_sort(found.passages, {}, &Passage::id);

  std::vector<Passage> joined;
  for (Passage& passage : found.passages) {
    Passage* last = joined.empty() ? nullptr : &joined.back();
    if (last != nullptr && last->id == passage.id && last->split == passage.split &&
        last->level == passage.level && last->article == passage.article) {
      std::ranges::move(passage.questions, std::back_inserter(last->questions));
    } else {
      joined.push_back(std::move(passage));
    }
  }
  found.passages = std::move(joined);
  return found;
}

}  // namespace m3d::race
