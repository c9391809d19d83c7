#include "destination.hpp"

#include <xxhash.h>

#include <algorithm>
#include <m3d/support/text/ascii.hpp>
#include <memory>

namespace m3d::weights {
namespace {

namespace fs = std::filesystem;

constexpr const char* record_name = ".m3d-export";

/// What an export may write, and what Transformers would read along with it.
constexpr std::array model_files{"config.json",
                                 "adapter_config.json",
                                 "adapter_model.safetensors",
                                 "adapter_model.bin",
                                 "generation_config.json",
                                 "model.safetensors",
                                 "model.safetensors.index.json",
                                 "pytorch_model.bin",
                                 "tokenizer.json",
                                 "tokenizer_config.json",
                                 "special_tokens_map.json",
                                 "added_tokens.json",
                                 "chat_template.jinja",
                                 "vocab.json",
                                 "merges.txt",
                                 "vocab.txt",
                                 "tokenizer.model",
                                 "spiece.model"};

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(state_.get()); }
  void add(std::string_view bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }
  std::string line_for(const std::string& name) const {
    return concat(XXH3_64bits_digest(state_.get()), " ", name);
  }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(), &XXH3_freeState};
};

std::string line_for(const fs::path& path) {
  constexpr std::size_t piece = 16 << 20;
  const io::MappedFile file(path);
  Checksum checksum;
  for (std::size_t at = 0; at < file.bytes().size(); at += piece) {
    checksum.add(file.bytes().substr(at, piece));
    file.release(file.bytes().substr(at, piece));
  }
  return checksum.line_for(path.filename().string());
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

}  // namespace

Destination::Destination(fs::path folder) : folder_(std::move(folder)) {
  if (std::error_code ignored; is_there(folder_) && !is_directory(folder_, ignored)) {
    throw bad_input(folder_.string(), ": this is not a folder");
  }
  if (is_there(folder_ / record_name)) {
    const io::MappedFile file(folder_ / record_name);
    for (std::string_view rest = file.bytes(); !rest.empty();) earlier_.emplace(text::take_line(rest));
  }
  for (const char* name : model_files) {
    if (is_there(folder_ / name) && (earlier_.empty() || !earlier_.contains(line_for(folder_ / name)))) {
      throw bad_input(
          (folder_ / name).string(),
          ": m3d export did not write this file, or it has changed since; move it, or choose another folder");
    }
  }
}

void Destination::add(const std::string& name, const std::function<void(const Append&)>& write) {
  if (std::ranges::find(model_files, name) == model_files.end())
    throw failure(name, " is not a file of an export");
  io::AtomicFile& file = files_.try_emplace(name, folder_ / name).first->second;
  Checksum checksum;
  write([&](std::string_view bytes) {
    checksum.add(bytes);
    file.write(bytes);
  });
  file.sync();
  record_ += checksum.line_for(name) + "\n";
}

void Destination::commit() {
  // Until all files are in place the record vouches for both sets, so that an interrupted export can be
  // repeated.
  std::string both = record_;
  for (const std::string& line : earlier_) both += line + "\n";
  io::write_file(folder_ / record_name, both);
  for (auto& [name, file] : files_) file.commit();
  for (const char* name : model_files) {
    std::error_code error;
    if (!files_.contains(name)) fs::remove(folder_ / name, error);
    if (error) throw io::file_error(folder_ / name, "remove the file", error.value());
  }
  io::write_file(folder_ / record_name, record_);
}

}  // namespace m3d::weights
