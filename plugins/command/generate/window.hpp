// Prefill and decoding within a sliding context window.
#pragma once

#include <algorithm>
#include <m3d/session.hpp>
#include <numeric>

namespace m3d::generate {

/// Holds the last tokens of a text, at most `data.seq_len`, and runs the model on them.
class Window {
 public:
  /// Of a prompt that is too long, it takes the end. Unless `cached`, each token costs a run over them all.
  Window(const Session& session, bool cached, std::span<const int32_t> prompt)
      : session_(session),
        cached_(cached),
        capacity_(session.config()["data"]["seq_len"].integer()),
        text_(prompt.end() - std::min(std::ssize(prompt), capacity_), prompt.end()),
        tokens_(capacity_),
        positions_(capacity_),
        targets_(capacity_, -1) {}

  /// If the window is full, its oldest quarter goes. The rest then has new positions, and is computed again.
  void push(int32_t token) {
    if (std::ssize(text_) == capacity_) {
      text_.erase(text_.begin(), text_.begin() + (capacity_ + 3) / 4);
      earlier_ = 0;
    }
    text_.push_back(token);
  }

  /// The logits of the token after the last. They live until the next call. Call it once between pushes.
  std::span<const double> next_logits() {
    if (!cached_) earlier_ = 0;
    while (cached_ && std::ssize(text_) - earlier_ > chunk) read(chunk);
    return read(std::ssize(text_) - earlier_);
  }

 private:
  /// The most tokens in one run. Matrix products are at full speed by then.
  static constexpr int64_t chunk = 256;

  /// The host may compute more positions than `count`. Those hold stale but valid inputs. The causal mask
  /// hides them, and what they leave in the cache is overwritten before it is read.
  std::span<const double> read(int64_t count) {
    std::copy_n(text_.begin() + earlier_, count, tokens_.begin());
    std::iota(positions_.begin(), positions_.begin() + count, earlier_);
    targets_[count - 1] = earlier_ + count == std::ssize(text_) ? 0 : -1;
    const std::array<const void*, 4> fields{tokens_.data(), positions_.data(), targets_.data(), &earlier_};
    const std::span<const double> logits = session_.infer(fields.data(), count);
    targets_[count - 1] = -1;
    earlier_ += static_cast<int32_t>(count);
    return logits;
  }

  Session session_;
  bool cached_;
  int64_t capacity_;
  std::vector<int32_t> text_;
  int32_t earlier_ = 0;  ///< How many of those are in the model's cache.
  std::vector<int32_t> tokens_, positions_, targets_;
};

}  // namespace m3d::generate
