#include "core/checkpoint/earlier_defaults.hpp"

#include <m3d/support/checkpoint/file.hpp>
#include <m3d/support/checkpoint/index.hpp>
#include <m3d/support/checkpoint/watchdog.hpp>

#include "core/base/error.hpp"
#include "core/checkpoint/state.hpp"
#include "core/config/spec.hpp"

namespace m3d::core {
namespace {

/// Nothing if it cannot be read. Whoever loads the checkpoint reports what is wrong with it.
template <class Read>
auto try_reading(const std::filesystem::path& path, double timeout, int rank, const Read& read) {
  std::optional<decltype(read())> result;
  try {
    checkpoint::watch_disk(timeout, rank, "read " + path.string(), [&] { result = read(); });
  } catch (const Error&) {
    result.reset();
  }
  return result;
}

void keep_from(Setting& now, const Setting& saved) {
  const Setting* type = saved.child("type");
  if (now.component != nullptr && type != nullptr && type->text == now.component->name) {
    for (const OptionSpec& option : now.component->options) {
      Setting* value = now.find(option.name);
      if (!option.earlier_default || value == nullptr || value->given) continue;
      const Setting* own = saved.child(option.name);
      const Setting& kept = own != nullptr ? *own : *option.earlier_default;
      std::tie(value->integer, value->number) = std::pair(kept.integer, kept.number);
      value->text = value->written = kept.text;
    }
  }
  for (std::size_t i = 0; i < now.children.size(); ++i) {
    // An element that was added to a list follows the last of the others.
    const bool listed = now.form == M3D_LIST && saved.form == M3D_LIST && !saved.children.empty();
    const Setting* twin =
        listed ? &saved.children[std::min(i, saved.children.size() - 1)] : saved.child(now.children[i].key);
    if (twin != nullptr) keep_from(now.children[i], *twin);
  }
}

}  // namespace

Setting with_earlier_defaults(const Config& config, int rank) {
  Setting shown = config.root;
  const double timeout = config.options.run.timeout;
  const std::filesystem::path folder = std::filesystem::path(config.options.run.dir.value) / "checkpoints";
  auto all = try_reading(folder, timeout, rank, [&] {
    checkpoint::refresh_names(folder);
    return checkpoint::checkpoints_in(folder);
  });
  for (; all && !all->empty(); all->erase(std::prev(all->end()))) {
    const std::filesystem::path& newest = all->rbegin()->second;
    const auto read = [&] {
      return SavedState::of(checkpoint::read_head(newest / checkpoint::index_name), newest).config;
    };
    const auto saved = try_reading(newest, timeout, rank, read);
    if (!saved) continue;
    const Setting* source = saved->child("source");
    if (source != nullptr && config.options.model.from == nullptr) shown.set("source", *source);
    keep_from(shown, *saved);
    break;
  }
  return shown;
}

}  // namespace m3d::core
