// The machines that estimates are for: presets, and the user's changes to them.
#pragma once

#include <m3d/device.h>

#include "core/config/setting.hpp"

namespace m3d::planning {

/// One rank's figures. hardware.toml describes each.
struct Hardware {
  /// `resolved` must have each key.
  explicit Hardware(core::Setting resolved);

  core::Setting figures;
  double flops;
  double fp32_flops;
  double efficiency;
  double attention_efficiency;
  double memory_bandwidth;
  double memory_efficiency;
  double launch_latency;
  double host_bandwidth;
  int ranks_per_node;
  double intra_node_bandwidth;
  double inter_node_bandwidth;
  double link_efficiency;
  double intra_node_latency;
  double inter_node_latency;

  double peak_flops(m3d_dtype dtype) const;
};

/// The figures that `--hardware` gives. Each word is a preset, a TOML file or key=value, and later ones win.
core::Setting read_figures(const std::vector<std::string>& words);

/// A table of hardware.toml's `presets`. `name` is where the user named it.
const core::Setting& preset_named(const core::Setting& name);
/// The preset that suits a device, or nullptr if there is none for its kind.
const core::Setting* preset_for(std::string_view device, std::string_view description = "");
/// The one that is assumed when nothing says which accelerator is meant.
const core::Setting& default_preset();

/// A preset's figures for a rank with so many threads, changed by `changes`.
Hardware make_hardware(const core::Setting& preset, int threads, const core::Setting& changes);

/// "80GB", "79.5 GiB" or a number of bytes. `flag` is for the message if it is none of those.
uint64_t parse_bytes(const std::string& text, std::string_view flag);

}  // namespace m3d::planning
