// The tokens that a Hugging Face model expects around a text.
#pragma once

#include <m3d/context.hpp>

namespace m3d::generate {

struct Framing {
  std::vector<int32_t> start;  ///< What Transformers' tokenizer puts before a text.
};

/// The ids that end a text, by the config's [source]. They are the same for a run as for the model that it
/// came from.
std::vector<int32_t> stop_ids(const Option& config);

/// For a model that has been loaded, and has `vocab` ids. A run has no framing, since training adds none.
Framing read_framing(const Context& command, const Option& model, int32_t vocab);

}  // namespace m3d::generate
