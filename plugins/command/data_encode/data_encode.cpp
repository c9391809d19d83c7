#include <cerrno>
#include <cstdio>
#include <m3d/command.hpp>
#include <m3d/data/corpus/tokenizer_choice.hpp>
#include <m3d/support/io/output.hpp>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/utf8.hpp>
#include <optional>
#include <utility>

namespace m3d {
namespace {

constexpr std::size_t block_bytes = 1 << 20;
constexpr const char* input_name = "standard input";

/// Standard input as UTF-8. It is a probe of the tokenizer, so UTF-8 keeps its line ends; only a
/// byte-order mark goes. UTF-16 and UTF-32 are read like any text file.
class Input {
 public:
  /// Appends whole characters, and returns false at the end.
  bool read(std::string& text) {
    std::string bytes(block_bytes, '\0');
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stdin));
    if (std::ferror(stdin) != 0)
      throw failure("cannot read ", input_name, ": ", std::generic_category().message(errno));
    const bool more = bytes.size() == block_bytes;
    if (std::exchange(at_start_, false)) {
      const text::Encoding encoding = text::detect_encoding(bytes);
      if (encoding != text::Encoding::utf8) wide_.emplace(encoding, input_name);
      if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
    }
    if (wide_) {
      wide_->decode(bytes, text);
      if (!more) wide_->finish();
      return more;
    }
    partial_ += bytes;
    const std::string_view valid(partial_.data(), text::valid_utf8_prefix(partial_));
    place_.advance(valid);
    if (partial_.size() - valid.size() > (more ? 3 : 0)) {
      throw text::invalid_utf8(input_name, place_, partial_[valid.size()]);
    }
    text += valid;
    partial_.erase(0, valid.size());
    return more;
  }

 private:
  std::optional<text::Decoder> wide_;
  std::string partial_;  ///< The start of a character that the last block cut.
  text::Place place_;
  bool at_start_ = true;
};

class Encode {
 public:
  explicit Encode(const Context& context)
      : context_(context), tokenizer_(tokenizer::choose(context, context["tokenizer"])) {}

  void run() {
    Input input;
    std::string text;
    for (std::size_t enough = 0; input.read(text);) {
      if (text.size() < enough) continue;
      const std::size_t cut = tokenizer_.last_cut(text);
      print(std::string_view(text).substr(0, cut));
      text.erase(0, cut);
      enough = 2 * text.size();  // Text with no cut is not searched again and again.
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
