// Parses one XML element that is in memory, with Expat.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace m3d::wikipedia {

struct XmlElement {
  std::string_view path;  ///< The names from the root down, such as "/page/revision/text".
  const char** attributes;

  /// Empty if it is absent.
  std::string_view attribute(std::string_view name) const;
};

/// Calls `visit` as each element starts. It returns the string to append that element's text to, or null.
/// Ill-formed XML is bad input, at a line of `source` that counts from `first_line`.
void parse_xml(std::string_view xml, std::string_view source, int64_t first_line,
               const std::function<std::string*(const XmlElement&)>& visit);

}  // namespace m3d::wikipedia
