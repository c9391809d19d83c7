// Which rank of which job this process is, as its launcher left it in the environment.
#pragma once

#include <string>

namespace m3d::os {

struct Launch {
  std::string launcher;  ///< As in m3d_job, or empty if there is none.
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
};

/// Believes the innermost launcher, and no other. A variable of its that is missing, malformed or
/// at odds with another is bad input.
Launch detect_launch();

/// torchrun starts each rank in a session of its own, so nothing ends the ranks when it is killed. From the
/// first call on, its end sends this process SIGTERM, and SIGKILL after the last call's `grace_seconds`, or
/// 30 if that is more. Under other launchers it does nothing.
void stop_with_launcher(double grace_seconds);

}  // namespace m3d::os
