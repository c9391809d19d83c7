#include <m3d/data/corpus/text_dataset.hpp>

M3D_DATASET("text", m3d::corpus::TextDataset);
