#include "common/tokenizer/load.hpp"
#include "common/tokenizer/pipeline.hpp"

namespace m3d::tokenizer {

struct BpeFromFiles final : Pipeline {
  explicit BpeFromFiles(const Context& context) : Pipeline(load(context, Description::bpe)) {}
};

M3D_TOKENIZER("bpe", BpeFromFiles);

}  // namespace m3d::tokenizer
