// Figures in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace m3d::profile {

class Table {
 public:
  using Row = std::vector<std::string>;

  /// The first `labels` columns are aligned left, and the others right.
  explicit Table(Row headings, std::size_t labels = 1) : rows_{std::move(headings)}, labels_(labels) {}

  /// It may be shorter than the headings.
  void add(Row row) { rows_.push_back(std::move(row)); }
  /// Its lines, after an empty one. A column with nothing in it is left out, and so is a table.
  std::string text() const;

 private:
  std::vector<Row> rows_;
  std::size_t labels_;
};

// Each of these is empty for 0, and for what is not finite.

/// "12.3 G", three digits and an SI prefix.
std::string metric(double value);
/// "12.34".
std::string milliseconds(double seconds);
/// "12.3%".
std::string percent(double part, double whole);

}  // namespace m3d::profile
