// Prefill and decoding within a sliding context window.
#include "window.hpp"

#include <algorithm>
#include <numeric>

namespace m3d::generate {
namespace {

/// The most tokens in one run. Matrix products are at full speed by then.
constexpr int64_t chunk = 256;

}  // namespace

Window::Window(const Session& session, bool cached, std::span<const int32_t> prompt)
    : session_(session),
      cached_(cached),
      capacity_(session.config()["data"]["seq_len"].integer()),
      text_(prompt.end() - std::min(std::ssize(prompt), capacity_), prompt.end()),
      tokens_(capacity_),
      positions_(capacity_),
      targets_(capacity_, -1) {}

void Window::push(int32_t token) {
  if (std::ssize(text_) == capacity_) {
    text_.erase(text_.begin(), text_.begin() + (capacity_ + 3) / 4);
    earlier_ = 0;
  }
  text_.push_back(token);
}

std::span<const double> Window::next_logits() {
  if (!cached_) earlier_ = 0;
  while (cached_ && std::ssize(text_) - earlier_ > chunk) read(chunk);
  return read(std::ssize(text_) - earlier_);
}

/// The host may compute more positions than `count`. Those hold stale but valid inputs. The causal mask
/// hides them, and what they leave in the cache is overwritten before it is read.
std::span<const double> Window::read(int64_t count) {
  std::copy_n(text_.begin() + earlier_, count, tokens_.begin());
  std::iota(positions_.begin(), positions_.begin() + count, earlier_);
  targets_[count - 1] = earlier_ + count == std::ssize(text_) ? 0 : -1;
  const std::array<const void*, 4> fields{tokens_.data(), positions_.data(), targets_.data(), &earlier_};
  const std::span<const double> logits = session_.infer(fields.data(), count);
  targets_[count - 1] = -1;
  earlier_ += static_cast<int32_t>(count);
  return logits;
}

}  // namespace m3d::generate
