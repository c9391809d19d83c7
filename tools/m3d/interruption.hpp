// What makes a run save and stop early: a signal, or its time limit. And what must not stop it.
#pragma once

#include "core/base/messages.hpp"

namespace m3d::cli {

/// From now on a hang-up, and the signals that users and schedulers send, ask the run to stop. A second
/// SIGINT ends the process.
void catch_signals();
/// A write to a pipe that has no reader, or past the limit on a file's size, fails like any other, instead of
/// ending the process.
void survive_failed_writes();
/// A standard stream that is closed would lend its number to the next file, which would then get its text.
void fill_closed_streams();

/// True after one of those signals, or once the process is `time_limit` seconds old, unless that is 0.
bool is_interrupted(double time_limit, core::Messages& messages);

}  // namespace m3d::cli
