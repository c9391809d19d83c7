// A setting in the form that plugins read.
#pragma once

#include <m3d/option.h>

#include <deque>

#include "core/config/setting.hpp"

namespace m3d::core {

/// Owns a copy of a setting, and the m3d_option tree that points into it.
class OptionView {
 public:
  /// Entries of `inherited` follow the table's own, unless one of those has the same key.
  explicit OptionView(Setting setting, const m3d_option* inherited = nullptr);
  OptionView(const OptionView&) = delete;
  OptionView& operator=(const OptionView&) = delete;

  const m3d_option* raw() const { return &nodes_.front().raw; }
  /// The table's entry, its own or inherited, or nullptr.
  const Setting* find(std::string_view key) const;
  static const Setting& setting_of(const m3d_option& option) {
    return *static_cast<const Setting*>(option.host);
  }

 private:
  struct Node {
    m3d_option raw{};
    std::string place;
    std::vector<const m3d_option*> children;
  };
  const m3d_option* mirror(const Setting& setting, const m3d_option* inherited);

  Setting setting_;
  std::deque<Node> nodes_;
};

}  // namespace m3d::core
