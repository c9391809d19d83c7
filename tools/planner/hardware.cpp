#include "tools/planner/hardware.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/words.hpp>

#include "core/config/resolver.hpp"
#include "core/config/toml.hpp"
#include "core/registry/catalog.hpp"
#include "hardware.toml.hpp"

namespace m3d::planning {
namespace {

using core::Setting;

constexpr const char* hardware_flag = "--hardware";

const Setting& built_in() {
  static const Setting file = core::parse_toml(hardware_toml, {"hardware.toml"});
  return file;
}

/// Checks the figures, and fills in the rest.
Setting resolve(const Setting& written) {
  static const core::ComponentSpec spec{
      .kind = "hardware", .name = hardware_flag, .options = core::parse_options(built_in().at("options"))};
  const core::Catalog none({});
  core::Findings findings;
  Setting resolved = core::Resolver(none, findings).resolve(written, spec, "hardware");
  findings.raise();
  return resolved;
}

Setting figures_in(const std::string& word) {
  Setting figures;
  std::error_code ignored;
  const bool preset = built_in().at("presets").child(word) != nullptr;
  if (!preset && std::filesystem::exists(word, ignored)) return core::parse_toml_file(word);
  if (const std::size_t equals = word.find('='); equals != std::string::npos) {
    figures.set(word.substr(0, equals), core::parse_typed_value(word.substr(equals + 1), hardware_flag));
  } else if (word.find_first_of("./") != std::string::npos) {
    return core::parse_toml_file(word);
  } else {
    figures.set("preset", Setting::of_text(word)).place = {.source = hardware_flag, .command_line = true};
  }
  return figures;
}

}  // namespace

double Hardware::peak_flops(m3d_dtype dtype) const {
  if (dtype == M3D_FP64) return fp32_flops / 2;
  return dtype == M3D_FP32 ? fp32_flops : flops;
}

Setting read_figures(const std::vector<std::string>& words) {
  Setting all;
  for (const std::string& word : words) {
    const Setting figures = figures_in(word);
    resolve(figures);
    for (const Setting& figure : figures.children) all.set(figure.key, figure);
  }
  return all;
}

const Setting& preset_named(const Setting& name) {
  const Setting& presets = built_in().at("presets");
  if (const Setting* preset = presets.child(text::to_lower(name.text))) return *preset;
  std::vector<std::string> names;
  names.reserve(presets.children.size());
  for (const Setting& preset : presets.children) names.push_back(preset.key);
  throw core::bad_input("{}: unknown preset {}; there are {}, or give a TOML file or key=value",
                        name.place.str(), in_quotes(name.text), listed(names, "and"));
}

const Setting* preset_for(std::string_view device, std::string_view description) {
  const Setting* found = nullptr;
  for (const Setting& preset : built_in().at("presets").children) {
    if (preset.at("device").text != device) continue;
    const Setting* part = preset.child("matches");
    if (found == nullptr || (part != nullptr && description.find(part->text) != std::string_view::npos))
      found = &preset;
  }
  return found;
}

const Setting& default_preset() { return built_in().at("presets").children.front(); }

Hardware make_hardware(const Setting& preset, int threads, const Setting& changes) {
  Setting figures = preset.at("figures");
  if (const Setting* scaled = preset.child("per_thread")) {
    for (const Setting& key : scaled->children) figures.at(key.text).number *= std::max(threads, 1);
  }
  for (const Setting& figure : changes.children) figures.set(figure.key, figure);
  figures.set("preset", Setting::of_text(preset.key));
  return {resolve(figures)};
}

uint64_t parse_bytes(const std::string& text, std::string_view flag) {
  double count = 0;
  const char* end = text.data() + text.size();
  const char* rest = std::from_chars(text.data(), end, count).ptr;
  std::string unit = text::to_lower(std::string_view(rest, end));
  std::erase(unit, ' ');
  if (unit.ends_with('b')) unit.pop_back();
  if (const std::size_t power = unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
      power != std::string::npos && (unit.size() == 1 || unit.substr(1) == "i")) {
    count *= std::pow(unit.size() == 1 ? 1000 : 1024, power + 1);
    unit.clear();
  }
  // A small bare number is a size whose unit was forgotten.
  if (const bool sound = unit.empty() && count >= 1000 && count <= 1e18; !sound) {
    throw core::bad_input("{} {}: write a rank's memory with its unit, from 1kB up, such as 80GB or 24GiB",
                          flag, in_quotes(text));
  }
  return static_cast<uint64_t>(count);
}

}  // namespace m3d::planning
