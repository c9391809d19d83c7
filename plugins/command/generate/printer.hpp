// What `m3d generate` writes to standard output.
#pragma once

#include <chrono>
#include <m3d/command.hpp>
#include <m3d/support/text/utf8.hpp>
#include <nlohmann/json.hpp>

#include "sampler.hpp"

namespace m3d::generate {

/// A terminal would obey a model's control characters.
inline std::string without_controls(std::string_view given) {
  std::string shown;
  for (std::size_t at = 0; at < given.size();) {
    const char32_t code = text::next_code_point(given, at);
    const bool control = (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7F && code < 0xA0);
    if (code != '\r') text::append_utf8(shown, control ? U'\uFFFD' : code);
  }
  return shown;
}

/// Prints the prompt and each token's text as they come, or a line of JSON for each token.
class Printer {
 public:
  /// Starts the clock.
  explicit Printer(const Context& command)
      : context_(command),
        json_(command["json"].boolean()),
        on_terminal_(command.service<m3d_console>(M3D_CONSOLE).is_terminal(command.raw()) != 0),
        alternatives_(command["alternatives"].integer()) {
    if (!json_) write(command["prompt"].text());
  }

  void token(int32_t id, const std::string& text, std::span<const double> logits) const {
    if (!json_) return write(text);
    const double normalizer = log_sum_exp(logits);
    nlohmann::ordered_json line{
        {"id", id}, {"text", text}, {"logprob", logits[id] - normalizer}, {"seconds", seconds()}};
    if (alternatives_ > 0) {
      for (const int32_t other : likeliest(logits, alternatives_))
        line["alternatives"].push_back({{"id", other}, {"logprob", logits[other] - normalizer}});
    }
    write(line.dump(-1, ' ', on_terminal_) + "\n");
  }

  /// Ends the line.
  void finish() const {
    if (!json_) write("\n");
  }

  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  void write(std::string text) const {
    if (on_terminal_) text = without_controls(text);
    print(context_, text);
  }

  Context context_;
  bool json_;
  bool on_terminal_;
  int64_t alternatives_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace m3d::generate
