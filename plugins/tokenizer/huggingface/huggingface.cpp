#include "common/tokenizer/load.hpp"
#include "common/tokenizer/pipeline.hpp"

namespace m3d::tokenizer {

struct HuggingFaceFromFiles final : Pipeline {
  explicit HuggingFaceFromFiles(const Context& context) : Pipeline(load(context)) {}
};

M3D_TOKENIZER("huggingface", HuggingFaceFromFiles);

}  // namespace m3d::tokenizer
