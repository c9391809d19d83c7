// The file that a logger adds to in every step.
#pragma once

#include <m3d/context.hpp>
#include <m3d/support/io/file.hpp>
#include <set>
#include <vector>

namespace m3d::logs {

/// It has no buffer, so a reader sees each step at once and a killed process loses none. It also reaches
/// the disk before each regular checkpoint does, so that a resume after a power cut finds no gap.
class StepLog {
 public:
  /// Opens `path` for appending, and creates it if need be.
  StepLog(const Context& context, std::filesystem::path path);

  void append(std::string_view bytes);
  /// Appends a step's entire record. It allocates nothing.
  void append_step(int64_t step, std::string_view bytes);
  void sync();

 private:
  std::filesystem::path path_;
  io::Descriptor file_;
  int64_t checkpoint_every_;
  std::set<int64_t> checkpoints_at_;
};

/// <stem>.<number><extension>, beside `path`.
std::filesystem::path numbered(std::filesystem::path path, int number);
/// The first number from 1 with which none of the paths exists.
int free_number(const std::vector<std::filesystem::path>& paths);

}  // namespace m3d::logs
