// The installed format plugins, and which files each claims. A library is loaded at its first file.
#pragma once

#include <m3d/format.h>

#include <m3d/context.hpp>

namespace m3d::documents {

/// A format's facts, which format.h explains.
struct FormatPlugin {
  enum class Access { bytes, text, random };

  std::string name;
  std::vector<std::string> extensions;
  std::vector<std::string> magic;
  std::vector<std::string> text_starts;
  std::vector<std::string> options;
  std::string text_column;
  bool accepts_partial = false;
  Access access = Access::bytes;
  std::string version;  ///< It changes whenever the rows of some file could.
  mutable m3d_instance instance{};
};

class Formats {
 public:
  explicit Formats(const Context& context);

  /// Creates each format that has an option set, which checks it, and adds its fingerprint to its version.
  void apply_options();

  const std::vector<FormatPlugin>& all() const { return plugins_; }
  /// Null if there is none of this name.
  const FormatPlugin* named(std::string_view name) const;
  /// The one that claims a file by its name or by its first bytes, or null.
  const FormatPlugin* claiming(std::string_view file, std::string_view head) const;
  /// The one that claims decoded text which starts with `head`, or null. It may call `load`.
  const FormatPlugin* claiming_text(std::string_view head) const;
  /// Creates it the first time. Calls must not overlap.
  const m3d_format& load(const FormatPlugin& plugin) const;

 private:
  Context context_;
  std::vector<FormatPlugin> plugins_;
};

}  // namespace m3d::documents
