// A map from texts to numbers that finds all the prefixes of a text.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace m3d::tokenizer {

class Trie {
 public:
  /// A text that comes twice takes the later value, which is not negative.
  void add(std::string_view text, int32_t value) {
    uint64_t node = 0;
    for (const char byte : text) {
      if (2 * values_.size() > edges_.size()) grow();
      const uint64_t key = key_of(node, byte);
      uint64_t& edge = edges_[slot_of(key)];
      if (edge == 0) {
        edge = key << node_bits | values_.size();
        values_.push_back(-1);
      }
      node = edge & node_mask;
    }
    values_[node] = value;
  }

  /// Calls `visit(length, value)` for each entry that `text` starts with, shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    uint64_t node = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      node = edges_[slot_of(key_of(node, text[at]))] & node_mask;
      if (node == 0) return;
      if (values_[node] >= 0) visit(at + 1, values_[node]);
    }
  }

 private:
  static constexpr int node_bits = 28;  // A file of 128 MiB has fewer bytes.
  static constexpr uint64_t node_mask = (uint64_t{1} << node_bits) - 1;

  static uint64_t key_of(uint64_t node, char byte) { return node << 8 | static_cast<unsigned char>(byte); }
  /// The slot that holds an edge, or the free one where it belongs.
  std::size_t slot_of(uint64_t key) const {
    std::size_t slot = key * 0x9E3779B97F4A7C15 >> shift_;
    while (edges_[slot] != 0 && edges_[slot] >> node_bits != key) slot = (slot + 1) & (edges_.size() - 1);
    return slot;
  }

  void grow() {
    --shift_;
    for (const uint64_t edge : std::exchange(edges_, std::vector<uint64_t>(2 * edges_.size()))) {
      if (edge != 0) edges_[slot_of(edge >> node_bits)] = edge;
    }
  }

  int shift_ = 62;
  std::vector<uint64_t> edges_{0, 0, 0, 0};  ///< A hash table of parent, byte and child. A free slot is 0.
  std::vector<int32_t> values_{-1};          ///< By node. The root is node 0.
};

}  // namespace m3d::tokenizer
