#include <m3d/data/corpus/documents.hpp>
#include <m3d/data/documents/reader.hpp>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::corpus {

FileDocuments::FileDocuments(const Context& context, std::vector<documents::InputFile> files,
                             documents::ReadOptions options, std::string name, std::string label)
    : context_(context),
      files_(std::move(files)),
      options_(std::move(options)),
      name_(std::move(name)),
      label_(std::move(label)),
      reader_(files_, options_, context.threads()) {
  for (const documents::InputFile& file : files_) bytes_ += file.size;
}

std::string FileDocuments::key() const {
  namespace fs = std::filesystem;
  constexpr std::size_t listed_sources = 20;
  std::vector<fs::path> paths;
  std::string listed;
  uint64_t others = 0;
  for (const documents::InputFile& file : files_) {
    if (file.pipe) {
      throw bad_input(file.path.native(), ": a pipe cannot be read again when the run resumes; ",
                      "pass it through `m3d data tokenize`, and set data.type = \"indexed\"");
    }
    const std::string line =
        concat("source: ", fs::absolute(file.path).lexically_normal().native(), " (", file.size, " bytes)\n");
    paths.push_back(file.path);
    if (paths.size() <= listed_sources) {
      listed += line;
    } else {
      others = indexed::hash(line, others);
    }
  }
  if (files_.size() > listed_sources)
    listed += concat("source: ", files_.size() - listed_sources, " more files (hash ", others, ")\n");
  const auto hash_contents = [&] {
    uint64_t contents = 0;
    for (const fs::path& path : paths)
      contents = indexed::hash(indexed::block_checksums(context_, io::ReadOnlyFile(path)), contents);
    return concat(contents);
  };
  return concat(listed, "contents: ", indexed::cached_result(paths, "contents", hash_contents),
                "\nreader: ", documents::describe(options_));
}

std::optional<double> FileDocuments::progress() const {
  if (bytes_ == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(reader_.bytes_read()) / static_cast<double>(bytes_));
}

std::string FileDocuments::extent() const {
  return concat(counted(std::ssize(files_), "file"), " of ", counted(bytes_, "byte"));
}

}  // namespace m3d::corpus
