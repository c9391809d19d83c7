// What a resumed run makes of a config that has changed since its checkpoint.
#pragma once

#include "core/registry/host.hpp"

namespace m3d::core {

struct Changes {
  std::string lines;  ///< One for each changed key, each after a line break.
  std::vector<std::string>
      of_results;        ///< The keys that would have changed the result. Those that the user set come first.
  bool of_rate = false;  ///< The learning rate may follow another curve.
};

/// A checksum of the data's paths as they were written. If it stays, a changed path is only a move.
std::string written_data_paths(const Setting& config);

/// It throws for all the changes that the saved state cannot follow.
Changes review_changes(const Setting& saved, const Host& host);

}  // namespace m3d::core
