// Finds a tokenizer's files in a folder, and tells their format by name.
#include "loaders/files.hpp"

#include <algorithm>
#include <array>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/decoder.hpp>
#include <vector>

namespace m3d::tokenizer {
namespace {

namespace fs = std::filesystem;

/// The endings of a BPE vocabulary's name and of its merges' name. Megatron's start with "gpt2-".
constexpr std::array<std::array<std::string_view, 2>, 2> pair_endings{
    {{"vocab.json", "merges.txt"}, {"encoder.json", "vocab.bpe"}}};

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

constexpr std::string_view usual_names =
    "tokenizer.json vocab.json vocab.txt tokenizer.model spiece.model spm.model sentencepiece.bpe.model";

bool has_usual_name(const fs::path& file) { return text::is_among<usual_names>(file.filename().native()); }

/// The format of one file, from its name.
Files classify(const fs::path& file) {
  const std::string name = file.string();
  for (const auto& endings : pair_endings) {
    for (const std::string_view ending : endings) {
      if (!name.ends_with(ending)) continue;
      const std::string stem = name.substr(0, name.size() - ending.size());
      return {Files::vocabulary_and_merges, concat(stem, endings[0]), concat(stem, endings[1])};
    }
  }
  const std::string extension = text::to_lower(file.extension().string());
  if (extension == ".model" || extension == ".spm") return {Files::sentencepiece, file};
  return {extension == ".json" ? Files::tokenizer_json : Files::vocab_txt, file};
}

/// The one file whose name has one of the endings, or nothing.
fs::path only_file(const fs::path& folder, std::initializer_list<std::string_view> endings) {
  std::vector<fs::path> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    const auto fits = [&](std::string_view ending) { return name.ends_with(ending) && name[0] != '.'; };
    if (std::any_of(endings.begin(), endings.end(), fits)) found.push_back(entry.path());
  }
  if (error) throw bad_input(folder.string(), ": cannot list the folder: ", error.message());
  std::sort(found.begin(), found.end());
  if (found.size() > 1) {
    throw bad_input(folder.string(), ": the folder holds several tokenizers, such as ",
                    found[0].filename().string(), " and ", found[1].filename().string(),
                    "; give the path of one");
  }
  return found.empty() ? fs::path() : found[0];
}

fs::path main_file(const fs::path& folder, bool prefer_sentencepiece) {
  fs::path model;
  for (const char* name : {"spiece.model", "tokenizer.model"}) {
    if (is_file(folder / name)) model = folder / name;
  }
  if (fs::path json = folder / "tokenizer.json"; is_file(json)) {
    if (model.empty() || !prefer_sentencepiece) return json;
    // Beside a SentencePiece model, tokenizer.json is usually a conversion of it.
    const std::string text = read_tokenizer_text(json);
    const bool is_wordpiece = text::has_json_key(text, "max_input_chars_per_word");
    return is_wordpiece || text.find("\"ByteLevel\"") != std::string::npos ? json : model;
  }
  if (!model.empty()) return model;
  for (const char* name : {"vocab.json", "vocab.txt"}) {
    if (is_file(folder / name)) return folder / name;
  }
  fs::path other = only_file(folder, {"tokenizer.json", "vocab.json", "encoder.json", "vocab.txt", ".model"});
  if (other.empty()) {
    throw bad_input(folder.string(),
                    ": the folder holds no tokenizer: no tokenizer.json, no vocab.json with "
                    "merges.txt, no vocab.txt and no SentencePiece .model");
  }
  return other;
}

}  // namespace

Files find_files(const fs::path& path, const fs::path& merges, bool prefer_sentencepiece) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  fs::path file = is_folder ? main_file(path, prefer_sentencepiece) : path;
  require_tokenizer_file(file);
  if (const fs::path json = fs::path(file).replace_filename("tokenizer.json");
      !prefer_sentencepiece && file.extension() == ".model" && has_usual_name(file) && is_file(json)) {
    file = json;
  }
  Files files = merges.empty() ? classify(file) : Files{Files::vocabulary_and_merges, file, merges};
  if (files.format == Files::vocabulary_and_merges && merges.empty() && !is_file(files.merges)) {
    throw bad_input(file.string(), ": a BPE vocabulary needs its merges, but ", files.merges.string(),
                    " does not exist");
  }
  // A file with a name of its own may share its folder with other tokenizers.
  if (is_folder || has_usual_name(files.vocabulary)) {
    files.settings = file.has_parent_path() ? file.parent_path() : ".";
  }
  return files;
}

void require_tokenizer_file(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) throw bad_input(path.string(), ": cannot read the tokenizer: ", error.message());
  if (size == 0) throw bad_input(path.string(), ": the file is empty");
  if (size > max_file_bytes) {
    throw bad_input(path.string(), ": the file has ", size, " bytes; the limit for a tokenizer's file is ",
                    max_file_bytes >> 20, " MiB");
  }
  std::array<char, 64> head{};
  io::refuse_lfs_pointer(io::ReadOnlyFile(path).read(0, head), path.string());
}

std::string read_tokenizer_text(const fs::path& path) {
  require_tokenizer_file(path);
  return text::read_text_file(path);
}

}  // namespace m3d::tokenizer
