#include "common/tokenizer/load.hpp"
#include "common/tokenizer/pipeline.hpp"

namespace m3d::tokenizer {

struct WordPieceFromFiles final : Pipeline {
  explicit WordPieceFromFiles(const Context& context) : Pipeline(load(context, Description::wordpiece)) {}
};

M3D_TOKENIZER("wordpiece", WordPieceFromFiles);

}  // namespace m3d::tokenizer
