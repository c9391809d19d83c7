// `m3d data encode`: prints the token ids of standard input.
#include <cerrno>
#include <cstdio>
#include <m3d/command.hpp>
#include <m3d/data/corpus/tokenizer_choice.hpp>
#include <m3d/support/io/output.hpp>
#include <m3d/support/text/decoder.hpp>
#include <optional>
#include <utility>

namespace m3d {
namespace {

constexpr std::size_t block_bytes = 1 << 20;
constexpr const char* input_name = "standard input";

/// Standard input as UTF-8. The command tests a tokenizer, so UTF-8 keeps its line ends.
class StandardInput {
 public:
  /// Appends complete characters, and returns false at the end.
  bool read(std::string& text) {
    std::string bytes(block_bytes, '\0');
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stdin));
    if (std::ferror(stdin) != 0)
      throw failure("cannot read ", input_name, ": ", std::generic_category().message(errno));
    const bool more = bytes.size() == block_bytes;
    if (!decoder_) decoder_.emplace(bytes, input_name, /*keeps_returns=*/text::encoding_of(bytes) == "UTF-8");
    decoder_->decode(bytes, text);
    if (!more) decoder_->finish();
    return more;
  }

 private:
  std::optional<text::Decoder> decoder_;
};

class Encode {
 public:
  explicit Encode(const Context& context)
      : context_(context), tokenizer_(tokenizer::choose(context, context["tokenizer"])) {}

  void run() {
    StandardInput input;
    std::string text;
    for (std::size_t enough = 0; input.read(text);) {
      if (text.size() < enough) continue;
      const std::size_t cut = tokenizer_.last_cut(text);
      print(std::string_view(text).substr(0, cut));
      text.erase(0, cut);
      enough = 2 * text.size();  // Doubling keeps the search linear if the text has no safe boundary.
    }
    print(text);
    io::write_output("\n");
    if (unknown_bytes_ > 0) {
      context_.note(concat("warning: the vocabulary cannot spell ", unknown_bytes_, " of the input's ",
                           bytes_, " bytes; they were dropped or became the unknown token"));
    }
  }

 private:
  void print(std::string_view text) {
    std::vector<int32_t> ids;
    unknown_bytes_ += tokenizer_.encode(text, ids);
    bytes_ += text.size();
    std::string line;
    for (const int32_t id : ids) {
      if (std::exchange(started_, true)) line += ' ';
      line += std::to_string(id);
    }
    std::fwrite(line.data(), 1, line.size(), stdout);
  }

  Context context_;
  Tokenizer tokenizer_;
  uint64_t bytes_ = 0;
  uint64_t unknown_bytes_ = 0;
  bool started_ = false;
};

}  // namespace

M3D_COMMAND("data encode", Encode);

}  // namespace m3d
