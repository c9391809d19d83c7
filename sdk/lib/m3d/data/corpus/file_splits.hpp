// Assigns each file of a folder or glob to a split, or marks it as metadata or unused. A folder of loose
// documents, such as a source tree, has neither metadata nor splits, whatever its files are called.
#pragma once

#include <m3d/dataset.h>

#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/inputs.hpp>
#include <optional>

namespace m3d::corpus {

enum class FileUse : uint8_t {
  train = M3D_SPLIT_TRAIN,
  valid = M3D_SPLIT_VALID,
  test = M3D_SPLIT_TEST,
  any,       ///< Data that no name gives a split.
  metadata,  ///< The dataset card, the licence and the like.
  unused,    ///< Of another config, or of none of the three splits.
};

struct DataFile {
  documents::InputFile file;
  FileUse use = FileUse::any;
};

/// `files` lie below `folder`. With `config`, even an empty one, the folder's dataset card is used too.
std::vector<DataFile> assign_splits(std::vector<documents::InputFile> files,
                                    const std::filesystem::path& folder,
                                    const std::optional<std::string>& config,
                                    const documents::Formats& formats);

}  // namespace m3d::corpus
