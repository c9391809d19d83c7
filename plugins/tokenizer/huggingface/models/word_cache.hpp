// Caches the ids of short words, since most words of a text are repeats.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace m3d::tokenizer {

/// A cache of fixed size for one thread at a time. It never changes a result.
class WordCache {
 public:
  /// Appends the ids of a word that is not empty. On a miss, `encode()` appends them. Both return the
  /// number of bytes that have no token.
  template <class Encode>
  std::size_t append(std::string_view word, std::vector<int32_t>& ids, const Encode& encode) {
    if (word.size() > max_word_bytes) return encode();
    const Key key = pack(word);
    const uint64_t hash = (key.low ^ std::rotl(key.high * golden, 32)) * golden;
    Set& set = sets_[hash >> (64 - set_bits)];
    for (const Entry& entry : set.entries) {
      if (entry.key.low != key.low || entry.key.high != key.high) continue;
      for (const int32_t id : entry.ids) {
        if (id < 0) break;
        ids.push_back(id);
      }
      return 0;
    }
    const std::size_t before = ids.size();
    const std::size_t unknown_bytes = encode();
    Entry fresh{key, {-1, -1, -1, -1}};
    if (unknown_bytes > 0 || ids.size() - before > fresh.ids.size()) return unknown_bytes;
    for (std::size_t i = before; i < ids.size(); ++i) fresh.ids[i - before] = ids[i];
    set.entries = {fresh, set.entries[0]};
    return 0;
  }

 private:
  static constexpr std::size_t max_word_bytes = 15;
  static constexpr int set_bits = 15;  // 2 MB
  static constexpr uint64_t golden = 0x9E3779B97F4A7C15;

  /// The word's bytes, and its length in the top byte, so that no word's key is zero.
  struct Key {
    uint64_t low = 0;
    uint64_t high = 0;
  };
  struct Entry {
    Key key;
    std::array<int32_t, 4> ids{};  ///< Padded with -1.
  };
  struct alignas(64) Set {
    std::array<Entry, 2> entries;
  };

  template <class Integer>
  static uint64_t load(const char* bytes) {
    Integer value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }

  /// Overlapping loads cover the word without reading past it.
  static Key pack(std::string_view word) {
    static_assert(std::endian::native == std::endian::little);
    const char* bytes = word.data();
    const std::size_t size = word.size();
    const uint64_t length = uint64_t{size} << 56;
    if (size >= 8) return {load<uint64_t>(bytes), load<uint64_t>(bytes + size - 8) >> 8 | length};
    if (size >= 4) return {load<uint32_t>(bytes) | load<uint32_t>(bytes + size - 4) << 32, length};
    return {
        load<uint8_t>(bytes) | load<uint8_t>(bytes + size / 2) << 8 | load<uint8_t>(bytes + size - 1) << 16,
        length};
  }

  std::vector<Set> sets_{std::size_t{1} << set_bits};
};

}  // namespace m3d::tokenizer
