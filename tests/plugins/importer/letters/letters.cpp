// A third party's tokenizers, one of which can be exported.
#include <m3d/tokenizer.hpp>

namespace {

struct Letters {
  static m3d::Vocabulary vocabulary() {
    m3d::Vocabulary result;
    result.fingerprint = 1;
    result.count = 32;
    return result;
  }
  static void encode(std::string_view text, std::vector<int32_t>& ids) {
    for (const char byte : text) ids.push_back(byte & 31);
  }
  static void decode(std::span<const int32_t> ids, std::string& text) {
    for (const int32_t id : ids) text += static_cast<char>('@' + id);
  }
};

struct ExportedLetters : Letters {
  explicit ExportedLetters(const m3d::Context& context) : file(context["file"].text()) {}

  m3d::TokenizerFiles export_files(uint64_t /*flags*/) const { return {{{file, "letters"}}, 5, 7}; }

  std::string file;
};

}  // namespace

M3D_TOKENIZER("letters", Letters);
M3D_TOKENIZER("exported_letters", ExportedLetters);
