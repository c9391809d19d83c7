// The part of a growing text that a model sees.
#pragma once

#include <m3d/session.hpp>

namespace m3d::generate {

/// Holds the last tokens of a text, at most `data.seq_len`, and runs the model on them.
class Window {
 public:
  /// Of a prompt that is too long, it takes the end. Unless `cached`, each token costs a run over them all.
  Window(const Session& session, bool cached, std::span<const int32_t> prompt);

  /// If the window is full, its oldest quarter goes. The rest then has new positions, and is computed again.
  void push(int32_t token);
  /// The logits of the token after the last. They live until the next call. Call it once between pushes.
  std::span<const double> next_logits();

 private:
  std::span<const double> read(int64_t count);

  Session session_;
  bool cached_;
  int64_t capacity_;
  std::vector<int32_t> text_;
  int32_t earlier_ = 0;  ///< How many of those are in the model's cache.
  std::vector<int32_t> tokens_, positions_, targets_;
};

}  // namespace m3d::generate
