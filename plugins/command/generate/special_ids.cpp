// Finds the start and stop ids in the tokenizer, the checkpoint and [source].
#include "special_ids.hpp"

#include <m3d/support/weights/checkpoint.hpp>
#include <m3d/support/weights/source_metadata.hpp>

namespace m3d::generate {

std::vector<int32_t> stop_ids(const Option& config) {
  weights::Json section = weights::Json::object();
  for (const Option& key : config["source"].list()) {
    if (key.raw().form == M3D_TEXT) section[key.raw().key] = key.text();
  }
  return weights::SourceMetadata::of_section(section, "--set").stop_ids();
}

std::vector<int32_t> start_ids(const Option& model, const Vocabulary& vocabulary) {
  const std::filesystem::path checkpoint = weights::find_checkpoint(model.text());
  if (!checkpoint.empty() && weights::Checkpoint(checkpoint).omits_start_tokens()) return {};
  return {vocabulary.start_ids().begin(), vocabulary.start_ids().end()};
}

}  // namespace m3d::generate
