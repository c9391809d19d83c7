// Downloads a repository's tokenizer, and hands its folder to `auto`. It is a plugin apart from the others,
// so that a local tokenizer does not wait for libcurl to load.
#include <m3d/data/fetch/fetch.hpp>
#include <m3d/tokenizer.hpp>

namespace m3d::tokenizer {
namespace {

std::string fetch_folder(const Context& context) {
  const std::string name = context["name"].text();
  try {
    return fetch::hub_folder(context, name, fetch::HubFiles::tokenizer).string();
  } catch (const Error& error) {
    const Option path = context["path"];
    if (!path) throw;
    // The user wrote a path, and may well have meant one.
    throw bad_input(path.text(), ": cannot read the tokenizer: no such file or folder\n",
                    "as a Hugging Face name it fails too: ", error.what());
  }
}

struct Hub : Tokenizer {
  explicit Hub(const Context& context)
      : Tokenizer(context.create_named(
            M3D_TOKENIZER_KIND, "auto",
            {{"path", fetch_folder(context)}, {"settings", context["settings"].boolean()}})) {}
};

}  // namespace

M3D_TOKENIZER("hub", Hub);

}  // namespace m3d::tokenizer
