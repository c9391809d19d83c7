// The dataset "text": the documents of files in any format.
#include <m3d/data/corpus/file_dataset.hpp>

M3D_DATASET("text", m3d::corpus::FileDataset);
