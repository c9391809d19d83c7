// Lines for the user, on standard error.
#pragma once

#include <chrono>
#include <cstdio>
#include <functional>
#include <mutex>
#include <string_view>

namespace m3d::io {

/// Prints notes that stay, and a progress line that does not. Any thread may call it. It redacts
/// URLs, and otherwise allocates nothing.
class Messages {
 public:
  /// With no file, it prints nothing.
  explicit Messages(std::FILE* file = stderr);
  /// It gives notes to `listener`, one at a time, and shows no progress.
  explicit Messages(std::function<void(std::string_view)> listener) : listener_(std::move(listener)) {}
  Messages(const Messages&) = delete;
  Messages& operator=(const Messages&) = delete;
  ~Messages();

  void note(std::string_view text);
  /// On a terminal this replaces the last progress line. Elsewhere it prints a plain line now and
  /// then. Empty text clears the line.
  void progress(std::string_view text);

 private:
  using Clock = std::chrono::steady_clock;
  void erase();

  std::mutex mutex_;
  std::function<void(std::string_view)> listener_;
  std::FILE* file_ = nullptr;
  bool terminal_ = false;
  bool showing_ = false;
  Clock::time_point last_ = Clock::now();
};

}  // namespace m3d::io
