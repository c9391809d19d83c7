// Signal handling: stopping a run early, surviving failed writes, and reporting a crash.
#pragma once

namespace m3d::cli {

/// From now on a hang-up, and the signals that users and schedulers send, ask the run to stop. A second
/// SIGINT ends the process.
void catch_signals();
/// A write to a pipe that has no reader, or past the limit on a file's size, fails like any other, instead of
/// ending the process.
void survive_failed_writes();
/// A standard stream that is closed would lend its number to the next file, which would then get its text.
void fill_closed_streams();

/// True after one of those signals.
bool was_signalled();

/// From now on, a crash names the innermost plugin on its stack. The process still dies of the signal.
void name_plugins_that_crash();

}  // namespace m3d::cli
