// Megatron's .idx file, which says where the sequences and documents of a .bin file lie.
//
// After a 34-byte header come three little-endian, unaligned arrays: each sequence's length in
// tokens (int32), each sequence's offset in bytes (int64), and the first sequence of each document
// with the number of sequences at the end (int64). A byte for each sequence may follow.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

namespace m3d::indexed {

static_assert(std::endian::native == std::endian::little, "indexed datasets are read in place");

inline constexpr std::string_view magic{"MMIDIDX\0\0", 9};

/// The type of the ids in a .bin file.
struct TokenType {
  uint8_t code;      ///< In the header.
  int width;         ///< In bytes.
  int64_t largest;   ///< The highest id that it holds.
  const char* name;  ///< As NumPy spells it.

  /// The type that Megatron writes for a vocabulary of this size.
  static TokenType for_vocabulary(int64_t count);
};

/// Reads element `index` of an unaligned array.
template <class T>
T load(const char* array, int64_t index = 0) {
  T value{};
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

/// A checked view of the bytes of an .idx file. Every accessor stays within the .idx and the .bin.
class Index {
 public:
  /// Checks all of `bytes`, and that they describe a .bin file of `bin_bytes`. Throws bad input
  /// that names `prefix`.idx or `prefix`.bin. `checked` receives the bytes in use, piece by piece.
  Index(std::string_view bytes, uint64_t bin_bytes, const std::string& prefix,
        const std::function<void(std::string_view)>& checked = {});

  const TokenType& type() const { return type_; }
  int64_t tokens() const { return tokens_; }
  int64_t sequences() const { return sequences_; }
  int64_t documents() const { return documents_; }
  /// True if each sequence has a mode, as in multimodal data.
  bool has_modes() const { return has_modes_; }

  /// The first token of a sequence; tokens() for sequences().
  int64_t sequence_start(int64_t sequence) const {
    if (sequence == sequences_) return tokens_;
    return load<int64_t>(offsets_, sequence) >> std::countr_zero(static_cast<unsigned>(type_.width));
  }
  /// The first sequence of a document; sequences() for documents().
  int64_t first_sequence(int64_t document) const {
    return boundaries_ != nullptr ? load<int64_t>(boundaries_, document) : document;
  }
  /// The first token of a document; tokens() for documents().
  int64_t document_start(int64_t document) const { return sequence_start(first_sequence(document)); }

  /// The first sequence that starts at `token` or later, or sequences().
  int64_t sequence_from(int64_t token) const;
  /// The document that holds a sequence below sequences().
  int64_t document_of_sequence(int64_t sequence) const;
  /// The document that holds a token below tokens().
  int64_t document_of_token(int64_t token) const;

 private:
  using Visitor = std::function<void(std::string_view)>;
  void read_header(std::string_view bytes, const std::string& file);
  void check_sequences(const std::string& file, const Visitor& checked);
  void check_documents(const std::string& file, const Visitor& checked) const;

  TokenType type_{};
  int64_t tokens_ = 0;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  bool has_modes_ = false;
  const char* start_ = nullptr;
  const char* lengths_ = nullptr;
  const char* offsets_ = nullptr;
  const char* boundaries_ = nullptr;  ///< Null if the file marks no documents: each sequence is one.
};

/// The first number in [low, high) for which `reached` holds, or `high`. Once true, it stays true.
template <class Predicate>
int64_t first_where(int64_t low, int64_t high, const Predicate& reached) {
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (reached(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace m3d::indexed
