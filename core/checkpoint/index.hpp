// A checkpoint's index.json. docs/checkpoints.md describes the format.
#pragma once

#include <filesystem>

#include "core/config/setting.hpp"
#include "core/run/position.hpp"

namespace m3d::core {

/// A box has a checksum for each so many of its bytes.
constexpr uint64_t block_bytes = 1U << 20U;

std::string checksum(std::string_view bytes);

struct Box {
  std::vector<int64_t> origin;
  std::vector<int64_t> shape;
  std::string file;
  uint64_t offset = 0;
  std::vector<std::string> xxh3;
};

struct SavedTensor {
  std::string dtype;  ///< As safetensors names it.
  std::vector<int64_t> shape;
  std::vector<Box> boxes;

  uint64_t width() const { return dtype.ends_with("64") ? 8 : dtype.ends_with("32") ? 4 : 2; }
  uint64_t bytes_of(const Box& box) const;
};

struct Shard {
  uint64_t bytes = 0;
  uint64_t header_bytes = 0;
  std::string header_xxh3;
};

/// A rank's own part of an index has only the shards and the tensors.
struct CheckpointIndex {
  Position position;
  SourceCounts sources;
  Setting config;
  std::map<std::string, Shard> shards;
  std::map<std::string, SavedTensor> tensors;
  Setting earlier_data{.form = M3D_LIST};  ///< Each `[data]` that the run had before that of `config`.
};

/// Writes and syncs the file.
void write_index(const std::filesystem::path& file, const CheckpointIndex& index);
/// Throws `damage`, or bad input if the index is whole but of another version.
CheckpointIndex read_index(const std::filesystem::path& file);

/// The start of a safetensors file that holds each tensor's one box, in the order of their names.
std::string safetensors_header(const std::map<std::string, SavedTensor>& tensors);

}  // namespace m3d::core
