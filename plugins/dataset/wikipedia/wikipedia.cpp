// The dataset "wikipedia". Its manifest has it accept the names of dumps, which dump_download.cpp fetches.
// The formats in this folder turn the files into articles, and m3d::data tokenizes, caches and packs those.
#include <m3d/data/corpus/file_dataset.hpp>

M3D_DATASET("wikipedia", m3d::corpus::FileDataset);
