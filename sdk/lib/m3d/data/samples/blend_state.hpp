// State that the sources of a blend share, so that work and notes on the whole blend are not repeated for
// each.
#pragma once

#include <m3d/context.hpp>
#include <map>
#include <memory>
#include <mutex>

namespace m3d::samples {

/// The one `State` that all sources of the caller's outermost blend have, at any depth, for as long as one of
/// them holds it. `make` gets that blend's `sources`. Null outside a blend.
template <class State, class Make>
std::shared_ptr<State> blend_state(const Context& context, const Make& make) {
  const Option nearest = context["sources"];
  if (!nearest) return nullptr;
  // Only [data] has `seq_len`, and all below it inherit that very option. So its address tells ranks apart.
  const bool in_data = nearest.path().starts_with("data.sources") && context["seq_len"];
  const m3d_option* blend = in_data ? &context["seq_len"].raw() : &nearest.raw();

  static std::mutex mutex;
  static std::map<const m3d_option*, std::weak_ptr<State>> states;
  std::unique_lock lock(mutex);
  if (std::shared_ptr<State> known = states[blend].lock()) return known;
  lock.unlock();  // `make` may be slow, and only one thread asks about each blend.
  const bool nested = in_data && nearest.path() != "data.sources";
  auto state = std::make_shared<State>(make(nested ? context.setting("data.sources") : nearest));
  lock.lock();
  std::erase_if(states, [](const auto& entry) { return entry.second.expired(); });
  states[blend] = state;
  return state;
}

/// Prints a dataset's notes. In a large blend, it prints only the first few on each topic.
class SourceNotes {
 public:
  /// The most sources that are described one by one. The Pile has 22 parts, or 30 shards.
  static constexpr std::size_t most_listed = 32;
  /// How many are described as examples, if there are more.
  static constexpr std::size_t examples = 3;

  explicit SourceNotes(const Context& context);

  /// `topic` completes "further notes on".
  void note(const std::string& topic, const std::string& text) const;

 private:
  struct Tally {
    std::size_t sources = 0;
    std::map<std::string, std::size_t> notes;  ///< By topic.
  };

  Context context_;
  std::shared_ptr<Tally> tally_;
};

}  // namespace m3d::samples
