// The component `sentencepiece`, which encodes with Google's library.
#include <sentencepiece_processor.h>
#include <xxhash.h>

#include <m3d/support/io/file.hpp>

#include "loaders/load.hpp"

namespace m3d::tokenizer {
namespace {

/// It offers cuts only between its chunks: a unigram model sums float scores from the start of the text,
/// so its choice between close candidates depends on all that came before.
class SentencePiece {
 public:
  explicit SentencePiece(const Context& context) {
    location_.files = find_files(context["path"].text(), {}, true);
    location_.files.format = Files::sentencepiece;  // Whatever the file's name.
    const std::filesystem::path& path = location_.files.vocabulary;
    const io::MappedFile file(path);
    const auto status = processor_.LoadFromSerializedProto(file.bytes());
    if (!status.ok()) throw bad_input(path.string(), ": this is not a SentencePiece model, or it is damaged");

    const std::vector<int> probe = encode_chunk("a");
    adds_space_ = !probe.empty() && processor_.IdToPiece(probe[0]).starts_with("▁");
    vocabulary_.count = processor_.GetPieceSize();
    vocabulary_.fingerprint = XXH3_64bits(file.bytes().data(), file.bytes().size());
    vocabulary_.end_of_document = processor_.eos_id();
    vocabulary_.padding = processor_.pad_id();
    vocabulary_.classification = first_id({"[CLS]", "<cls>"}, processor_.bos_id());
    vocabulary_.separator = first_id({"[SEP]", "<sep>"}, processor_.eos_id());
    vocabulary_.mask = first_id({"[MASK]", "<mask>"}, -1);
  }

  Vocabulary vocabulary() const { return vocabulary_; }

  uint64_t encode(std::string_view text, std::vector<int32_t>& ids) const {
    uint64_t unknown_bytes = 0;
    while (!text.empty()) {
      const std::size_t end = chunk_end(text);
      const std::vector<int> chunk = encode_chunk(text.substr(0, end));
      ids.insert(ids.end(), chunk.begin(), chunk.end());
      unknown_bytes += count_unknown(text.substr(0, end), chunk);
      text.remove_prefix(end < text.size() && adds_space_ ? end + 1 : end);
    }
    return unknown_bytes;
  }

  void decode(std::span<const int32_t> ids, std::string& text) const {
    for (const int32_t id : ids) require_id(id, vocabulary_.count);
    std::string decoded;
    check(processor_.Decode(std::vector<int>(ids.begin(), ids.end()), &decoded));
    text += decoded;
  }

  std::size_t last_cut(std::string_view text) const {
    for (std::size_t cut = 0;;) {
      const std::size_t space = cut + chunk_end(text.substr(cut));
      if (space + 1 >= text.size()) return cut;
      cut = adds_space_ ? space + 1 : space;
    }
  }

  bool continues_word(int32_t id) const {
    if (id < 0 || id >= vocabulary_.count || processor_.IsControl(id) || processor_.IsUnknown(id))
      return false;
    return !processor_.IdToPiece(id).starts_with("▁");
  }

  /// Transformers has no exact form of the library, so this is the conversion of the model.
  TokenizerFiles export_files(uint64_t flags) const {
    return files_for_transformers(location_, vocabulary_, flags);
  }

 private:
  /// The library's memory grows with its input and its float scores lose their precision, so a
  /// longer text goes to it in chunks.
  static constexpr std::size_t chunk_bytes = 8 << 20;

  /// The first lone space past a chunk's size, or the end. It may be the last byte, as it is before a cut.
  static std::size_t chunk_end(std::string_view text) {
    const auto is_visible = [&](std::size_t at) { return static_cast<unsigned char>(text[at]) > ' '; };
    for (std::size_t at = chunk_bytes; at < text.size(); ++at) {
      if (text[at] == ' ' && is_visible(at - 1) && (at + 1 == text.size() || is_visible(at + 1))) return at;
    }
    return text.size();
  }

  std::vector<int> encode_chunk(std::string_view text) const {
    std::vector<int> ids;
    check(processor_.Encode(text, &ids));
    return ids;
  }

  /// As a piece, an unknown token is the text that it stands for.
  uint64_t count_unknown(std::string_view text, const std::vector<int>& ids) const {
    if (std::ranges::find(ids, processor_.unk_id()) == ids.end()) return 0;
    std::vector<std::string> pieces;
    check(processor_.Encode(text, &pieces));
    uint64_t bytes = 0;
    for (std::size_t i = 0; i < ids.size(); ++i)
      bytes += processor_.IsUnknown(ids[i]) ? pieces.at(i).size() : 0;
    return bytes;
  }

  static void check(const sentencepiece::util::Status& status) {
    if (!status.ok()) throw failure("SentencePiece failed: ", status.ToString());
  }

  int32_t first_id(std::initializer_list<std::string_view> pieces, int32_t otherwise) const {
    for (const std::string_view piece : pieces) {
      if (const int id = processor_.PieceToId(piece); !processor_.IsUnknown(id)) return id;
    }
    return otherwise;
  }

  sentencepiece::SentencePieceProcessor processor_;
  Location location_{.apply_settings = false};
  Vocabulary vocabulary_;
  bool adds_space_ = false;  ///< The model puts a space in front of its input.
};

}  // namespace

M3D_TOKENIZER("sentencepiece", SentencePiece);

}  // namespace m3d::tokenizer
