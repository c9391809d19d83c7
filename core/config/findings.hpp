// Gathers a config's errors, so that the user sees them all at once.
#pragma once

#include <string>
#include <vector>

#include "core/base/error.hpp"
#include "core/config/setting.hpp"

namespace m3d::core {

class Findings {
 public:
  void add(const Place& place, const std::string& message);
  /// Adds each of `others`, after `place` unless it starts with a place in `file` or on the command line.
  void add_from(const Place& place, const Findings& others, const std::string& file);
  /// Adds messages that name their own place, one on each line.
  void add(const std::string& messages);

  /// Runs `body`, and takes its bad input as a finding. Returns true if there was none.
  template <class Body>
  bool attempt(const Body& body) {
    try {
      body();
      return true;
    } catch (const Error& error) {
      if (error.status() == M3D_FAILED) throw;
      add(error.what());
      return false;
    }
  }

  const std::vector<std::string>& all() const { return all_; }
  /// If there are findings, throws them as one bad input, in the order of `file`'s lines.
  void raise(const std::string& file = "") const;

 private:
  std::vector<std::string> all_;
};

}  // namespace m3d::core
