// Loads a run's tokenizer again, and asks it for its files.
#include "tokenizer.hpp"

#include <m3d/data/fetch/fetch.hpp>
#include <m3d/data/fetch/names.hpp>
#include <m3d/support/checkpoint/checksum.hpp>
#include <m3d/support/text/words.hpp>

#include "destination.hpp"

namespace m3d::huggingface {
namespace {

/// `options` is the checkpoint's [tokenizer].
Tokenizer load_tokenizer(const Context& context, Json options, const std::string& file) {
  Object section(options, file, "tokenizer");
  const std::string type = section.text("type");
  // `auto` would take "owner/name" for a mistyped path if a folder "owner" has appeared here since the run.
  const std::string path = type == "auto" ? section.text("path", "") : "";
  if (std::error_code absent;
      path != "bytes" && fetch::is_hub_name(path) && !std::filesystem::exists(path, absent))
    options["path"] = fetch::hub_folder(context, path, fetch::HubFiles::tokenizer).string();
  for (const char* key : {"type", "vocab", "fingerprint"}) options.erase(key);
  const std::vector<m3d_attribute> arguments = scalars_of(options);
  try {
    return Tokenizer(
        context.create_named(M3D_TOKENIZER_KIND, type.c_str(), {arguments.data(), arguments.size()}));
  } catch (const Error& error) {
    throw Error(
        error.status(),
        concat(
            file, ": the run's tokenizer cannot be loaded: ", error.what(),
            "\nits files must be where the run read them, and its plugin installed or in M3D_PLUGIN_PATH"));
  }
}

}  // namespace

ExportedTokenizer export_tokenizer(const Context& context, const Checkpoint& checkpoint, bool is_bert) {
  const Json options = checkpoint.tokenizer();
  if (options.is_null()) return {};
  Object section(options, checkpoint.file(), "tokenizer");
  const Tokenizer tokenizer = load_tokenizer(context, options, checkpoint.file());
  ExportedTokenizer result{tokenizer.vocabulary()};
  if (section.text("fingerprint") != checkpoint::hexadecimal(result.vocabulary.fingerprint)) {
    throw bad_input(section.text("path", checkpoint.file()),
                    ": the tokenizer has changed since the run, so its ids would mean something else");
  }
  uint64_t flags = 0;
  if (checkpoint.omits_start_tokens()) flags = M3D_EXPORT_NO_START_TOKENS;
  if (is_bert) flags = M3D_EXPORT_FOR_ENCODER;
  try {
    result.files = tokenizer.export_files(flags);
  } catch (const Error& error) {
    if (error.status() != M3D_DECLINED) throw;
    throw section.unsupported("type", error.what());
  }
  for (const auto& file : result.files.contents) {
    if (!is_tokenizer_file(file.first))
      throw failure("the tokenizer wrote ", in_quotes(file.first),
                    ", which is not among the files that it may export");
  }
  return result;
}

}  // namespace m3d::huggingface
