// Converts a SentencePiece model as Transformers does when there is no tokenizer.json.
#include <cmath>
#include <cstring>
#include <m3d/support/text/utf8.hpp>
#include <unordered_set>

#include "loaders/classes.hpp"
#include "loaders/load.hpp"
#include "text/byte_encodings.hpp"

namespace m3d::tokenizer {
namespace {

/// A model's file, which is a protocol buffer. The library does not give out these fields.
struct SentencePieceProto {
  struct Piece {
    enum Type : uint8_t { normal = 1, unknown, control, user_defined };

    std::string text;
    float score = 0;
    uint64_t type = normal;
  };
  enum Model : uint8_t { unigram = 1, bpe };

  std::vector<Piece> pieces;
  uint64_t model = unigram;
  bool byte_fallback = false;
  bool space_as_suffix = false;
  int32_t unk_id = 0;  ///< Like the next three, -1 for none.
  int32_t bos_id = 1;
  int32_t eos_id = 2;
  int32_t pad_id = -1;
  std::string charsmap;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool escape_whitespaces = true;
};

Error damaged_model(const Source& file) {
  return bad_input(file.name, ": this is not a SentencePiece model, or it is damaged");
}

/// Steps through the fields of one message.
class Fields {
 public:
  Fields(std::string_view message, const Source& file) : rest_(message), file_(file) {}

  bool next() {
    if (rest_.empty()) return false;
    enum WireType : uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };
    const uint64_t tag = take_varint();
    const uint64_t type = tag & 7;
    if (type != varint && type != fixed64 && type != sized && type != fixed32) throw damaged_model(file_);
    number = tag >> 3;
    value = type == varint ? take_varint() : 0;
    const uint64_t size = type == sized ? take_varint() : type == fixed64 ? 8 : type == fixed32 ? 4 : 0;
    if (size > rest_.size()) throw damaged_model(file_);
    bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }

  uint64_t number = 0;
  uint64_t value = 0;      ///< Of a whole number or a flag.
  std::string_view bytes;  ///< Of any other field.

 private:
  uint64_t take_varint() {
    uint64_t result = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_[0]);
      rest_.remove_prefix(1);
      result |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return result;
    }
    throw damaged_model(file_);
  }

  std::string_view rest_;
  const Source& file_;
};

// The numbers are those of sentencepiece_model.proto.

SentencePieceProto::Piece read_piece(std::string_view message, const Source& file) {
  SentencePieceProto::Piece piece;
  for (Fields field(message, file); field.next();) {
    if (field.number == 1) piece.text = field.bytes;
    if (field.number == 2 && field.bytes.size() == sizeof(float))
      std::memcpy(&piece.score, field.bytes.data(), sizeof(float));
    if (field.number == 3) piece.type = field.value;
  }
  if (piece.text.empty() || !text::is_utf8(piece.text) || !std::isfinite(piece.score))
    throw damaged_model(file);
  return piece;
}

void read_trainer_spec(Fields field, SentencePieceProto& proto) {
  while (field.next()) {
    const auto id = static_cast<int32_t>(field.value);
    if (field.number == 3) proto.model = field.value;
    if (field.number == 24) proto.space_as_suffix = field.value != 0;
    if (field.number == 35) proto.byte_fallback = field.value != 0;
    if (field.number == 40) proto.unk_id = id;
    if (field.number == 41) proto.bos_id = id;
    if (field.number == 42) proto.eos_id = id;
    if (field.number == 43) proto.pad_id = id;
  }
}

void read_normalizer_spec(Fields field, SentencePieceProto& proto) {
  while (field.next()) {
    if (field.number == 2) proto.charsmap = field.bytes;
    if (field.number == 3) proto.add_dummy_prefix = field.value != 0;
    if (field.number == 4) proto.remove_extra_whitespaces = field.value != 0;
    if (field.number == 5) proto.escape_whitespaces = field.value != 0;
  }
}

SentencePieceProto read_sentencepiece_proto(const Source& file) {
  SentencePieceProto proto;
  bool is_whole = false;  // The normalizer comes after all else that matters.
  for (Fields field(file.text, file); field.next();) {
    if (field.number == 1) proto.pieces.push_back(read_piece(field.bytes, file));
    if (field.number == 2) read_trainer_spec({field.bytes, file}, proto);
    if (field.number == 3) read_normalizer_spec({field.bytes, file}, proto);
    is_whole = is_whole || field.number == 3;
    if (proto.pieces.size() > max_tokens / 2)
      throw bad_input(file.name, ": the limit is ", max_tokens / 2, " pieces");
  }
  const auto count = static_cast<int32_t>(proto.pieces.size());
  if (!is_whole || proto.unk_id < 0 || proto.unk_id >= count) throw damaged_model(file);
  return proto;
}

using Proto = SentencePieceProto;

/// Every way to join two pieces into a third. A class goes by that piece's id and takes any piece. Without a
/// class its score comes first, and only ordinary pieces count.
void derive_merges(const Proto& proto, bool for_class, Description& result) {
  std::vector<const Proto::Piece*> pieces;
  std::unordered_set<std::string_view> texts;
  for (const Proto::Piece& piece : proto.pieces) {
    if ((!for_class && piece.type != Proto::Piece::normal) || piece.text.size() > max_token_bytes) continue;
    pieces.push_back(&piece);
    texts.insert(piece.text);
  }
  if (!for_class) std::ranges::stable_sort(pieces, std::greater(), &Proto::Piece::score);
  for (const Proto::Piece* piece : pieces) {
    const std::string_view text = piece->text;
    for (std::size_t at = 1; at < text.size(); ++at) {
      if (text::is_continuation(text[at]) || !texts.contains(text.substr(0, at)) ||
          !texts.contains(text.substr(at)))
        continue;
      add_merge({std::string(text.substr(0, at)), std::string(text.substr(at)), result.merges.size()},
                result);
    }
  }
}

/// Matches the longest of the pieces that the user defined. Empty if there are none.
std::string user_pattern(const Proto& proto) {
  std::vector<std::string_view> texts;
  for (const Proto::Piece& piece : proto.pieces) {
    if (piece.type == Proto::Piece::user_defined) texts.push_back(piece.text);
  }
  std::ranges::stable_sort(texts, std::greater(), &std::string_view::size);
  std::string pattern;
  for (const std::string_view text : texts) {
    if (!pattern.empty()) pattern += '|';
    for (const char byte : text) {
      if (std::string_view("\\^$.|?*+()[]{}").find(byte) != std::string_view::npos) pattern += '\\';
      pattern += byte;
    }
  }
  return pattern;
}

/// True if a unigram model gives the same ids word by word. Sums of such scores are exact in a double.
bool splits_at_metaspace(const Proto& proto) {
  const auto is_plain = [](const Proto::Piece& piece) {
    const double scaled = std::ldexp(static_cast<double>(piece.score), 26);
    return piece.text.find(metaspace_symbol, 1) == std::string::npos && scaled == std::floor(scaled);
  };
  return proto.model == Proto::unigram && std::ranges::all_of(proto.pieces, is_plain) &&
         std::ranges::count(proto.pieces, metaspace_symbol, &Proto::Piece::text) > 0;
}

/// The stages that follow the model's own settings.
void describe_proto(const Proto& proto, bool legacy, Draft& draft) {
  std::vector<Json> normalizers;
  if (!draft.charsmap.empty()) normalizers.push_back(make_precompiled(draft));
  if (proto.remove_extra_whitespaces) {
    normalizers.push_back(make_replace({" {2,}", true}, " "));
    normalizers.push_back(make_replace({R"(\A | \z)", true}, ""));
  }
  if (proto.escape_whitespaces) normalizers.push_back(make_replace({" "}, metaspace_symbol));
  if (proto.add_dummy_prefix && legacy) normalizers.push_back(make_replace({"\\A▁", true}, "▁▁"));
  draft.file["normalizer"] = make_sequence("normalizers", std::move(normalizers));

  std::vector<Json> splits;
  if (proto.add_dummy_prefix)
    splits.push_back(make_metaspace(legacy ? "always" : "first", splits_at_metaspace(proto)));
  const std::string pattern = user_pattern(proto);
  if (!pattern.empty()) splits.push_back(make_split({pattern, true}, "Isolated"));
  draft.file["pre_tokenizer"] = make_sequence("pretokenizers", std::move(splits));
  draft.file["decoder"] = make_sentencepiece_decoder(proto.add_dummy_prefix);

  Json& model = draft.file["model"];
  model["type"] = proto.model == Proto::bpe ? "BPE" : "Unigram";
  model["byte_fallback"] = proto.byte_fallback;
  if (proto.model == Proto::bpe) {
    model["unk_token"] = proto.pieces[proto.unk_id].text;
    model["fuse_unk"] = true;
    model["ignore_merges"] = !pattern.empty();
  } else {
    model["unk_id"] = static_cast<uint32_t>(proto.unk_id);
  }
  draft.never_normalize_added = proto.add_dummy_prefix;
  for (const auto& [key, id] : {std::pair{"unk_token", proto.unk_id},
                                {"bos_token", proto.bos_id},
                                {"eos_token", proto.eos_id},
                                {"pad_token", proto.pad_id}}) {
    if (id >= 0 && std::cmp_less(id, proto.pieces.size()))
      draft.description.named[key] = proto.pieces[id].text;
  }
}

void require_convertible(const Proto& proto, const Source& file, const ParsedSettings& settings,
                         const TokenizerClass* chosen) {
  const auto refusal = [&](const auto&... cause) {
    return bad_input(file.name, ": ", cause...,
                     "; put the model's tokenizer.json beside it, or set tokenizer.type = "
                     "\"sentencepiece\" for SentencePiece's own ids");
  };
  if (proto.model != Proto::unigram && proto.model != Proto::bpe)
    throw refusal("only the model types unigram and bpe are supported");
  if (proto.space_as_suffix) throw refusal("treat_whitespace_as_suffix is not supported");
  if (chosen != nullptr &&
      (chosen->name == "Camembert" || (chosen->model == Description::bpe && chosen->name != "Llama"))) {
    throw refusal(chosen->name, "Tokenizer is not supported with this file alone");
  }
  if (chosen == nullptr && settings.files.apply && file.name.ends_with("sentencepiece.bpe.model")) {
    throw refusal(
        "models with this file, such as XLM-R, shift its ids, and no config.json says which model this is");
  }
}

}  // namespace

Description parse_sentencepiece(const Source& file, const Settings& settings) {
  const Proto proto = read_sentencepiece_proto(file);
  const bool is_bpe = proto.model == Proto::bpe;
  Draft draft{{is_bpe ? Description::bpe : Description::unigram, file.name, file.name + ": merge "},
              Files::sentencepiece};
  const ParsedSettings parsed(settings);
  const TokenizerClass* chosen = choose_class(draft, parsed);
  require_convertible(proto, file, parsed, chosen);

  Description& result = draft.description;
  for (const Proto::Piece& piece : proto.pieces) {
    result.tokens.push_back({piece.text, static_cast<int32_t>(result.tokens.size())});
    if (!is_bpe) result.scores.push_back(piece.score);
    const bool is_control = piece.type == Proto::Piece::control;
    if (is_control || (piece.type == Proto::Piece::user_defined && is_bpe && chosen != nullptr)) {
      draft.extra_special.push_back({.text = piece.text, .id = -1, .special = is_control});
    }
  }
  if (is_bpe) derive_merges(proto, chosen != nullptr, result);
  draft.charsmap = to_base64(proto.charsmap);
  if (chosen == nullptr)
    describe_proto(proto, !settings.apply || parsed.config().flag("legacy", true), draft);
  return build_description(std::move(draft), parsed, chosen);
}

}  // namespace m3d::tokenizer
