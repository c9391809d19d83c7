#include <m3d/data/corpus/text_dataset.hpp>

namespace {

struct Wikipedia : m3d::corpus::TextDataset {
  explicit Wikipedia(const m3d::Context& context) : TextDataset(context, /*dump_names=*/true) {}
};

}  // namespace

M3D_DATASET("wikipedia", Wikipedia);
