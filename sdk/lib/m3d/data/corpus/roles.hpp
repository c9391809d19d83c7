// What each file of a folder or glob is for. A folder of loose documents, such as a source tree, has neither
// metadata nor splits, whatever its files are called.
#pragma once

#include <m3d/dataset.h>

#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/inputs.hpp>
#include <optional>

namespace m3d::corpus {

enum class Role : uint8_t {
  train = M3D_SPLIT_TRAIN,
  valid = M3D_SPLIT_VALID,
  test = M3D_SPLIT_TEST,
  any,       ///< Data that no name gives a split.
  metadata,  ///< The card and the like.
  unused,    ///< Of another config, or of none of the three splits.
};

struct DataFile {
  documents::InputFile file;
  Role role = Role::any;
};

/// `files` lie below `folder`. With `config`, even an empty one, the folder's card has its say.
std::vector<DataFile> assign_roles(std::vector<documents::InputFile> files,
                                   const std::filesystem::path& folder,
                                   const std::optional<std::string>& config,
                                   const documents::Formats& formats);

}  // namespace m3d::corpus
