#include <algorithm>
#include <array>
#include <m3d/data/indexed/index.hpp>
#include <m3d/error.hpp>

namespace m3d::indexed {
namespace {

constexpr std::size_t header_bytes = 34;
constexpr int64_t entries_per_piece = int64_t{1} << 18;

constexpr std::array<TokenType, 6> token_types{{{1, 1, UINT8_MAX, "uint8"},
                                                {2, 1, INT8_MAX, "int8"},
                                                {3, 2, INT16_MAX, "int16"},
                                                {4, 4, INT32_MAX, "int32"},
                                                {5, 8, INT64_MAX, "int64"},
                                                {8, 2, UINT16_MAX, "uint16"}}};

const TokenType* find_type(uint8_t code) {
  const auto* found = std::ranges::find(token_types, code, &TokenType::code);
  return found != token_types.end() ? found : nullptr;
}

void check_magic(std::string_view bytes, const std::string& file) {
  if (bytes.empty()) throw bad_input(file, ": the file is empty");
  if (bytes.starts_with("TNTIDX")) {
    throw bad_input(file,
                    ": this is Megatron's retired \"lazy\" or \"cached\" format; tokenize the text again");
  }
  if (bytes.starts_with("version https://git-lfs")) {
    throw bad_input(file, ": this is a Git LFS pointer, not the index; run `git lfs pull`");
  }
  if (!magic.starts_with(bytes.substr(0, magic.size()))) {
    throw bad_input(file, ": byte 0: this is not a Megatron index, which starts with MMIDIDX");
  }
  if (bytes.size() < header_bytes) {
    throw bad_input(file, ": the file ends at byte ", bytes.size(), ", inside its 34-byte header");
  }
}

}  // namespace

TokenType TokenType::for_vocabulary(int64_t count) { return *find_type(count < 65500 ? 8 : 4); }

Index::Index(std::string_view bytes, uint64_t bin_bytes, const std::string& prefix,
             const std::function<void(std::string_view)>& checked) {
  const std::string file = prefix + ".idx";
  const Visitor visit = checked ? checked : [](std::string_view) {};
  read_header(bytes, file);
  visit(bytes.substr(0, header_bytes));
  check_sequences(file, visit);
  check_documents(file, visit);

  const auto expected = static_cast<uint64_t>(tokens_ * type_.width);
  if (bin_bytes == expected) return;
  const std::string sizes = concat(prefix, ".bin: the file has ", bin_bytes, " bytes, but ", file,
                                   " describes ", expected, " (", tokens_, " tokens of ", type_.name, "); ");
  if (bin_bytes > expected) throw bad_input(sizes, "the two do not belong together");
  const int64_t last = sequence_from(static_cast<int64_t>(bin_bytes) / type_.width + 1) - 1;
  throw bad_input(sizes, "it is cut short in sequence ", last, ", or the two do not belong together");
}

void Index::read_header(std::string_view bytes, const std::string& file) {
  check_magic(bytes, file);
  start_ = bytes.data();
  if (const auto version = load<uint64_t>(start_ + 9); version != 1) {
    throw bad_input(file, ": byte 9: the version is ", version, ", and only version 1 is known");
  }
  const auto code = load<uint8_t>(start_ + 17);
  const TokenType* type = find_type(code);
  if (type == nullptr) {
    throw bad_input(
        file, ": byte 17: the type code ", int{code},
        code == 6 || code == 7 ? " means floating point, and token ids are integers" : " is unknown");
  }
  type_ = *type;

  const auto sequences = load<uint64_t>(start_ + 18);
  const auto boundaries = load<uint64_t>(start_ + 26);
  const uint64_t rest = bytes.size() - header_bytes;
  const std::string counts = concat(sequences, " sequences and ", boundaries, " document boundaries");
  if (sequences > rest / 12 || boundaries > (rest - 12 * sequences) / 8) {
    throw bad_input(file, ": the file ends at byte ", bytes.size(), ", too soon for the ", counts,
                    " that its header counts");
  }
  const uint64_t extra = rest - 12 * sequences - 8 * boundaries;
  if (extra != 0 && extra != sequences) {
    throw bad_input(file, ": byte ", bytes.size() - extra, ": ", extra, " bytes follow the ", counts,
                    " that its header counts");
  }
  has_modes_ = extra != 0;
  sequences_ = static_cast<int64_t>(sequences);
  lengths_ = start_ + header_bytes;
  offsets_ = lengths_ + 4 * sequences;
  // A writer that never ends a document leaves the leading 0 alone.
  boundaries_ = boundaries > 1 ? offsets_ + 8 * sequences : nullptr;
  documents_ = boundaries > 1 ? static_cast<int64_t>(boundaries) - 1 : sequences_;
}

void Index::check_sequences(const std::string& file, const Visitor& checked) {
  int64_t expected = 0;
  for (int64_t begin = 0; begin < sequences_; begin += entries_per_piece) {
    const int64_t end = std::min(sequences_, begin + entries_per_piece);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t length = load<int32_t>(lengths_, i);
      if (const auto offset = load<int64_t>(offsets_, i); offset != expected) {
        throw bad_input(file, ": byte ", offsets_ - start_ + 8 * i, ": sequence ", i, " has the offset ",
                        offset, ", but the lengths before it add up to ", expected, " bytes");
      }
      if (length < 0 || __builtin_add_overflow(expected, length * type_.width, &expected)) {
        throw bad_input(file, ": byte ", lengths_ - start_ + 4 * i, ": sequence ", i,
                        " has the impossible length ", length);
      }
    }
    checked({lengths_ + 4 * begin, lengths_ + 4 * end});
    checked({offsets_ + 8 * begin, offsets_ + 8 * end});
  }
  tokens_ = expected / type_.width;
}

void Index::check_documents(const std::string& file, const Visitor& checked) const {
  if (boundaries_ == nullptr) return;
  int64_t previous = 0;
  for (int64_t begin = 0; begin <= documents_; begin += entries_per_piece) {
    const int64_t end = std::min(documents_ + 1, begin + entries_per_piece);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t boundary = first_sequence(i);
      const int64_t lowest = i == documents_ ? sequences_ : previous;
      const int64_t highest = i == 0 ? 0 : sequences_;
      if (boundary < lowest || boundary > highest) {
        throw bad_input(file, ": byte ", boundaries_ - start_ + 8 * i, ": document boundary ", i,
                        " is sequence ", boundary, ", but must be ",
                        lowest == highest ? concat(lowest) : concat("from ", lowest, " to ", highest));
      }
      previous = boundary;
    }
    checked({boundaries_ + 8 * begin, boundaries_ + 8 * end});
  }
}

int64_t Index::sequence_from(int64_t token) const {
  return first_where(0, sequences_, [&](int64_t sequence) { return sequence_start(sequence) >= token; });
}

int64_t Index::document_of_sequence(int64_t sequence) const {
  return first_where(0, documents_,
                     [&](int64_t document) { return first_sequence(document + 1) > sequence; });
}

int64_t Index::document_of_token(int64_t token) const {
  return first_where(0, documents_, [&](int64_t document) { return document_start(document + 1) > token; });
}

}  // namespace m3d::indexed
