// Inserts into the trie.
#include "text/trie.hpp"

#include <utility>

namespace m3d::tokenizer {

void Trie::add(std::string_view text, int32_t value) {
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

void Trie::grow() {
  --shift_;
  for (const uint64_t edge : std::exchange(edges_, std::vector<uint64_t>(2 * edges_.size()))) {
    if (edge != 0) edges_[slot_of(edge >> node_bits)] = edge;
  }
}

}  // namespace m3d::tokenizer
