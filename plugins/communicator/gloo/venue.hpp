// Where the ranks of a job meet, from the options and the launcher's variables.
#pragma once

#include <m3d/communicator.h>

#include <m3d/context.hpp>

#include "private_files.hpp"

namespace m3d::tcp {

struct Venue {
  std::string host;
  int port = 0;
  /// What the ranks of one job agree on, and those of another do not.
  std::string job;
  /// The network interface that the user asked for, or nothing.
  std::string interface;
  /// The value of M3D_JOB_SECRET. If it is empty, rank 0 makes a secret and leaves it in `folders`.
  std::string secret;
  SharedFolders folders;
};

/// Declines if nothing says where rank 0 is.
Venue find_venue(const Context& context, const m3d_job& job);

}  // namespace m3d::tcp
