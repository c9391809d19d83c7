// The start and stop ids of a model.
#pragma once

#include <m3d/context.hpp>
#include <m3d/tokenizer.hpp>

namespace m3d::generate {

/// The ids that end a text, by the config's [source]. They are the same for a run as for the model that it
/// came from.
std::vector<int32_t> stop_ids(const Option& config);

/// The ids that go before a text: the tokenizer's, unless `model` is a run that was trained without them.
std::vector<int32_t> start_ids(const Option& model, const Vocabulary& vocabulary);

}  // namespace m3d::generate
