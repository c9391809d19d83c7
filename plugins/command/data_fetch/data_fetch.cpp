#include <cstdio>
#include <m3d/command.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/fetch/fetch.hpp>
#include <m3d/data/fetch/names.hpp>

namespace m3d {
namespace {

class Fetch {
 public:
  explicit Fetch(const Context& context) : context_(context) {}

  void run() const {
    if (std::puts(obtain().c_str()) == EOF || std::fflush(stdout) != 0) {
      throw failure("cannot write to standard output");
    }
  }

 private:
  std::filesystem::path obtain() const {
    const std::string source = context_["source"].text();
    const Option checksum = context_["checksum"];
    const Option tokenizer_only = context_["tokenizer_only"];
    if (context_["dataset"].boolean()) {
      if (checksum || tokenizer_only.boolean())
        throw context_["dataset"].error("takes only a Hugging Face name");
      return corpus::fetch_dataset(context_, source);
    }
    if (fetch::is_remote(source)) {
      if (tokenizer_only.boolean()) throw tokenizer_only.error("is only for a Hugging Face name");
      return fetch::file(context_, source, checksum ? checksum.text() : "");
    }
    if (!fetch::is_hub_name(source)) {
      throw bad_input("\"", source,
                      "\" is not a URL, a dump such as simplewiki or enwiki-20250601, race, or a ",
                      "Hugging Face name such as openai-community/gpt2");
    }
    if (checksum) throw checksum.error("is for one file; the hub publishes the checksums of its own");
    return fetch::hub_folder(context_, source,
                             tokenizer_only.boolean() ? fetch::HubFiles::tokenizer : fetch::HubFiles::model);
  }

  Context context_;
};

}  // namespace

M3D_COMMAND("data fetch", Fetch);

}  // namespace m3d
