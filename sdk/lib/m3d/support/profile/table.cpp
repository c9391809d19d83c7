// Lays out a table, and formats its figures.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <m3d/support/profile/table.hpp>

namespace m3d::profile {
namespace {

bool is_shown(double value) { return value != 0 && std::isfinite(value); }

}  // namespace

std::string Table::text() const {
  if (rows_.size() == 1) return "";
  std::vector<std::size_t> widths(rows_.front().size());
  for (std::size_t i = 1; i < rows_.size(); ++i) {
    for (std::size_t column = 0; column < rows_[i].size(); ++column) {
      if (rows_[i][column].empty()) continue;
      widths[column] = std::max({widths[column], rows_[i][column].size(), rows_[0][column].size()});
    }
  }
  std::string text = "\n";
  for (const Row& row : rows_) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      if (widths[column] == 0) continue;
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += "  " + (column < labels_ ? row[column] + padding : padding + row[column]);
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string metric(double value) {
  constexpr std::string_view prefixes = " kMGTPE";
  if (!is_shown(value)) return "";
  std::size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) value /= 1000;
  const int decimals = prefix == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, prefixes[prefix]);
}

std::string milliseconds(double seconds) {
  return is_shown(seconds) ? fmt::format("{:.2f}", seconds * 1e3) : "";
}

std::string percent(double part, double whole) {
  return is_shown(part / whole) ? fmt::format("{:.1f}%", 100 * part / whole) : "";
}

}  // namespace m3d::profile
