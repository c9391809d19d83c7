// What `m3d generate` writes to standard output.
#pragma once

#include <chrono>
#include <m3d/context.hpp>

namespace m3d::generate {

/// Prints the prompt and each token's text as they come, or a line of JSON for each token.
class Printer {
 public:
  /// Starts the clock.
  explicit Printer(const Context& command);

  void token(int32_t id, const std::string& text, std::span<const double> logits) const;
  /// Ends the line.
  void finish() const;
  double seconds() const;

 private:
  void write(std::string text) const;

  Context context_;
  bool json_;
  bool on_terminal_;
  int64_t alternatives_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace m3d::generate
