// The rows that a table gains for added tokens.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace m3d::huggingface {

/// Normal around the mean of the old rows, with a billionth of each column's variance, as in Transformers'
/// `resize_token_embeddings` (Hewitt, 2021). A new token is then no likelier than the average old one.
class NewRows {
 public:
  using ReadRow = std::function<void(int64_t row, std::span<double> values)>;

  NewRows(int64_t old_rows, int64_t columns, const ReadRow& read, uint64_t key);

  /// From the grown table's row-major index `first` on. Each value follows from the key and its index alone.
  void read(int64_t first, std::span<double> values) const;

 private:
  uint64_t key_;
  std::vector<double> mean_;
  std::vector<double> std_;
};

}  // namespace m3d::huggingface
