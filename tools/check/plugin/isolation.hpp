// Running a check in a process of its own, so that a crash or a hang is a result.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace m3d::checks {

enum class Verdict : uint8_t {
  ok,
  warning,
  skipped,
  finding,  ///< A result is wrong. Other checks can still tell something.
  refused,  ///< The check ended with bad input, which may or may not be the plugin's fault.
  broken    ///< It failed, crashed or hung, as later checks would too.
};

struct Outcome {
  Verdict verdict;
  std::string text;
};

/// Runs `check` in a copy of this process, which must have no other thread. What it prints is shown only
/// if it crashes or hangs.
Outcome isolated(double timeout, const std::function<Outcome()>& check);

/// Says what the check in this process is about to do, in case it does not survive that.
void attempting(std::string_view activity);

/// While it lives, a signal that would end the program makes `isolated` throw instead, so that destructors
/// clean up. Its own destructor then lets the signal take its course.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();
};

}  // namespace m3d::checks
