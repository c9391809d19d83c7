// Turns the JSON events of an index's `tensors` into boxes, and checks them.
#pragma once

#include <m3d/support/checkpoint/index.hpp>
#include <unordered_map>

namespace m3d::checkpoint {

/// `depth` is the number of objects and lists around an event, within `tensors`. Each function throws if the
/// index is invalid.
class TensorParser {
 public:
  TensorParser(const BoxFilter& wanted, bool covering) : wanted_(wanted), covering_(covering) {}

  void key(int depth, const std::string& text);
  void number(int depth, uint64_t value);
  void string(int depth, const std::string& text);
  void end_object(int depth);
  /// `shards` is the index's value of that name.
  Tensors finish(const nlohmann::json& shards);

 private:
  void end_box();
  void end_tensor();
  [[noreturn]] void refuse(const char* what) const;

  const BoxFilter& wanted_;
  bool covering_;
  Tensors all_;
  std::unordered_map<std::string, int64_t> shard_numbers_;

  std::string name_;
  std::string tensor_key_;
  Tensor tensor_;
  std::size_t rank_ = SIZE_MAX;  ///< Of its boxes so far.
  uint64_t cover_ = 0;           ///< The sum of their signatures.

  std::string box_key_;
  Region region_;
  int64_t shard_ = -1;
  int64_t offset_ = 0;
  std::vector<uint64_t> checksums_;
};

}  // namespace m3d::checkpoint
