// The deadline on waits for the disk.
#pragma once

#include <functional>
#include <string>

namespace m3d::checkpoint {

/// Runs `work`, which may take any time so long as the disk answers at least every `timeout` seconds.
/// Otherwise the process ends with status 1, since a thread that is stuck in a system call cannot be stopped.
/// `what` completes "for the disk to".
void watch_disk(double timeout, int rank, const std::string& what, const std::function<void()>& work);

}  // namespace m3d::checkpoint
