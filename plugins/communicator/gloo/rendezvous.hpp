// The rendezvous: how processes that a launcher started find each other over TCP.
//
// 1. Each rank works out the same host and port from the options and the launcher's variables, such as
//    MASTER_ADDR and MASTER_PORT (this file).
// 2. Rank 0 starts the store there (store.hpp), as torch.distributed does its TCPStore. Unless M3D_JOB_SECRET
//    is set, it also writes a new secret to a file that only this user can read (secret.hpp).
// 3. Every rank connects to the store as a client (connection.hpp), retrying until run.timeout. Both ends
//    prove that they know the secret (handshake.hpp).
// 4. When all have joined, the store closes its port and sends `ready`. If a client times out first, the
//    store aborts the job and names the missing ranks.
// 5. For each process group, the members swap ports through the store and connect in a full mesh
//    (full_mesh.cpp). Gloo carries the data on those connections (gloo.cpp).
//
// The connections to the store stay open until every rank has sent `leave`. So when one rank aborts or dies,
// the store tells all others why. socket.hpp lists the frames.
#pragma once

#include <m3d/communicator.h>

#include <m3d/context.hpp>

#include "private_files.hpp"

namespace m3d::tcp {

struct Rendezvous {
  std::string host;
  int port = 0;
  /// Identifies the job, so that the store refuses the ranks of another.
  std::string job;
  /// The network interface that the user asked for, or nothing.
  std::string interface;
  /// The value of M3D_JOB_SECRET. If it is empty, rank 0 makes a secret and leaves it in `folders`.
  std::string secret;
  SharedFolders folders;
};

/// Declines if nothing says where rank 0 is.
Rendezvous find_rendezvous(const Context& context, const m3d_job& job);

}  // namespace m3d::tcp
