// `m3d data fetch`: downloads a URL, a named download or a Hugging Face repository into the cache.
#include <m3d/command.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/fetch/fetch.hpp>
#include <m3d/data/fetch/named.hpp>
#include <m3d/data/fetch/names.hpp>
#include <m3d/support/io/output.hpp>
#include <m3d/support/text/redaction.hpp>

namespace m3d {
namespace {

class Fetch {
 public:
  explicit Fetch(const Context& context) : context_(context) {}

  void run() const { io::write_output(obtain().native() + "\n"); }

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
    const std::vector<fetch::NamedDownload> downloads = fetch::named_downloads(context_);
    const auto named = std::ranges::find_if(downloads, [&](const auto& each) { return each.claims(source); });
    if (is_url(source) || named != downloads.end()) {
      if (tokenizer_only.boolean()) throw tokenizer_only.error("is only for a Hugging Face name");
      const std::string digits = checksum ? checksum.text() : "";
      return is_url(source) ? fetch::file(context_, source, digits) : named->fetch(context_, source, digits);
    }
    if (!fetch::is_hub_name(source)) {
      std::string examples;
      for (const fetch::NamedDownload& each : downloads) examples += each.example + ", ";
      throw bad_input("\"", source, "\" is not a URL, ", examples,
                      "or a Hugging Face name such as openai-community/gpt2");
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
