// The format plugins on offer, and which files each claims. A library is loaded at its first file.
#pragma once

#include <m3d/format.h>

#include <m3d/context.hpp>

namespace m3d::documents {

struct FormatPlugin {
  enum class Access { bytes, text, random };

  std::string name;
  std::vector<std::string> extensions;
  std::vector<std::string> magic;
  Access access = Access::bytes;
  std::string version;  ///< It changes whenever the rows of some file could.
  mutable m3d_instance instance{};
};

class Formats {
 public:
  explicit Formats(const Context& context);

  const std::vector<FormatPlugin>& all() const { return plugins_; }
  /// Null if there is none of this name.
  const FormatPlugin* named(std::string_view name) const;
  /// The one that claims a file which starts with `head`, or null.
  const FormatPlugin* claiming(std::string_view file, std::string_view head) const;
  /// Creates it the first time. Calls must not overlap.
  const m3d_instance& load(const FormatPlugin& plugin) const;

 private:
  Context context_;
  std::vector<FormatPlugin> plugins_;
};

}  // namespace m3d::documents
