#include "core/config/findings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <sstream>

namespace m3d::core {

void Findings::add(const Place& place, const std::string& message) {
  add(place.source.empty() ? message : place.str() + ": " + message);
}

void Findings::add_from(const Place& place, const Findings& others, const std::string& file) {
  for (const std::string& finding : others.all_)
    add(finding.starts_with(file + ":") || finding.starts_with("--set:") ? Place() : place, finding);
}

void Findings::add(const std::string& messages) {
  constexpr std::size_t most = 200;
  std::istringstream lines(messages);
  for (std::string line; all_.size() < most && std::getline(lines, line);) {
    if (std::ranges::find(all_, line) == all_.end()) all_.push_back(line);
  }
}

void Findings::raise(const std::string& file) const {
  if (all_.empty()) return;
  const auto line_of = [&](const std::string& finding) {
    const long line =
        finding.starts_with(file + ":") ? std::strtol(&finding[file.size() + 1], nullptr, 10) : 0;
    return line > 0 ? line : std::numeric_limits<long>::max();
  };
  std::vector<std::string> sorted = all_;
  std::ranges::stable_sort(sorted, {}, line_of);
  throw bad_input("{}", fmt::join(sorted, "\n"));
}

}  // namespace m3d::core
