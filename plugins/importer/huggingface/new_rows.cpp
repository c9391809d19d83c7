// Initializes the embedding rows of added tokens.
#include "new_rows.hpp"

#include <algorithm>
#include <m3d/random.hpp>

namespace m3d::huggingface {

NewRows::NewRows(int64_t old_rows, int64_t columns, const ReadRow& read, uint64_t key)
    : key_(key), mean_(columns), std_(columns) {
  constexpr double variance_share = 1e-9;
  std::vector<double> values(columns);
  std::vector<double> squares(columns);
  for (int64_t row = 0; row < old_rows; ++row) {
    read(row, values);
    for (int64_t j = 0; j < columns; ++j) {
      mean_[j] += values[j];
      squares[j] += values[j] * values[j];
    }
  }
  const auto count = static_cast<double>(old_rows);
  for (int64_t j = 0; j < columns; ++j) {
    mean_[j] /= count;
    std_[j] = std::sqrt(variance_share * std::max(squares[j] / count - mean_[j] * mean_[j], 0.0));
  }
}

void NewRows::read(int64_t first, std::span<double> values) const {
  for (double& value : values) {
    const int64_t column = first % std::ssize(mean_);
    value = mean_[column] + std_[column] * normal_block(key_, first / 4)[first % 4];
    ++first;
  }
}

}  // namespace m3d::huggingface
