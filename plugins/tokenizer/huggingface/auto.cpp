// The component `auto`, which picks another by the files at its path.
#include <m3d/data/fetch/names.hpp>
#include <m3d/tokenizer.hpp>

#include "loaders/files.hpp"

namespace m3d::tokenizer {
namespace {

/// Refuses the options that these types would not read.
void check_options(const Context& context, std::string_view type) {
  for (const auto& [key, reader] : {std::pair{"merges", "bpe"}, std::pair{"lowercase", "wordpiece"}}) {
    if (context[key]) {
      throw context[key].error("is for a tokenizer of type \"", reader, "\", and this one is \"", type, "\"");
    }
  }
}

m3d_instance create_recognised(const Context& context) {
  const auto create = [&](const char* type, Attributes arguments) {
    return context.create_named(M3D_TOKENIZER_KIND, type, arguments);
  };
  const Option path = context["path"];
  const std::string local = path ? path.text() : "";
  const std::string written = path && path.raw().written != nullptr ? path.written() : local;
  const bool settings = context["settings"].boolean();
  std::error_code error;
  if (path && std::filesystem::exists(local, error)) {
    const std::string merges = context["merges"] ? context["merges"].text() : "";
    if (settings || find_files(local, merges, true).format != Files::sentencepiece) {
      return create("huggingface", {{"path", local}, {"settings", settings}});
    }
    check_options(context, "sentencepiece");
    return create("sentencepiece", {{"path", local}});
  }
  if (!path || written == "bytes") {
    check_options(context, "bytes");
    return create("bytes", {});
  }
  // Downloading is a plugin of its own, so that a local tokenizer does not wait for libcurl to load.
  if (!error && fetch::may_mean_hub(written, local))
    return create("hub", {{"name", written}, {"settings", settings}});
  throw bad_input(local, ": cannot read the tokenizer: ", error ? error.message() : "no such file or folder");
}

struct Auto : Tokenizer {
  explicit Auto(const Context& context) : Tokenizer(create_recognised(context)) {}
};

}  // namespace

M3D_TOKENIZER("auto", Auto);

}  // namespace m3d::tokenizer
