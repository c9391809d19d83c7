#include "core/registry/option_view.hpp"

namespace m3d::core {

OptionView::OptionView(Setting setting, const m3d_option* inherited) : setting_(std::move(setting)) {
  mirror(setting_, inherited);
}

const Setting* OptionView::find(std::string_view key) const {
  for (const m3d_option* entry : nodes_.front().children) {
    if (key == entry->key) return &setting_of(*entry);
  }
  return nullptr;
}

const m3d_option* OptionView::mirror(const Setting& setting, const m3d_option* inherited) {
  Node& node = nodes_.emplace_back();
  node.place = setting.place.str();
  for (const Setting& child : setting.children) node.children.push_back(mirror(child, nullptr));
  for (uint64_t i = 0; inherited != nullptr && i < inherited->child_count; ++i) {
    if (setting.child(inherited->children[i]->key) == nullptr)
      node.children.push_back(inherited->children[i]);
  }
  node.raw = {.size = sizeof(m3d_option),
              .host = &setting,
              .key = setting.key.c_str(),
              .path = setting.path.c_str(),
              .place = node.place.c_str(),
              .form = setting.form,
              .given = setting.given ? 1U : 0U,
              .integer = setting.integer,
              .number = setting.number,
              .text = setting.text.c_str(),
              .written = setting.written.c_str(),
              .child_count = node.children.size(),
              .children = node.children.data()};
  return &node.raw;
}

}  // namespace m3d::core
