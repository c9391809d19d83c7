// Parses and validates the `tensors` of a checkpoint's index.
#include <m3d/tensor.h>

#include <m3d/error.hpp>
#include <m3d/random.hpp>
#include <m3d/support/checkpoint/tensor_parser.hpp>
#include <utility>

namespace m3d::checkpoint {
namespace {

// The depths of {name: {key: [{key: [element]}]}}.
enum Depth { of_name = 1, in_tensor, in_tensors_list, in_box, in_boxs_list };

/// Of any number, and of a tensor's elements. Sums and sizes in bytes then fit an int64_t.
constexpr int64_t largest = int64_t{1} << 56U;

bool is_possible(std::span<const int64_t> shape) {
  int64_t room = largest;
  for (const int64_t extent : shape) room /= std::max<int64_t>(extent, 1);
  return room > 0 && shape.size() <= M3D_MAX_RANK;
}

/// The volume of a region after each coordinate is replaced by a hash of it. Like the true volume, that of a
/// tensor is the sum of its boxes' if they cover it exactly once. Unlike it, no gap makes up for an overlap.
uint64_t signature(const Region& region) {
  uint64_t product = 1;
  for (std::size_t i = 0; i < region.shape.size(); ++i)
    product *= random_bits(i, region.origin[i] + region.shape[i], 0) - random_bits(i, region.origin[i], 0);
  return product;
}

uint64_t parse_checksum(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (error != std::errc() || end != text.data() + text.size())
    throw failure("a checksum is not hexadecimal");
  return value;
}

}  // namespace

void TensorParser::refuse(const char* what) const { throw failure(name_, " ", what); }

void TensorParser::key(int depth, const std::string& text) {
  if (depth == of_name) name_ = text;
  if (depth == in_tensor) tensor_key_ = text;
  if (depth == in_box) box_key_ = text;
}

void TensorParser::number(int depth, uint64_t value) {
  if (value > largest) refuse("has a number that is too large");
  const auto number = static_cast<int64_t>(value);
  if (depth == in_tensors_list && tensor_key_ == "shape") tensor_.shape.push_back(number);
  if (depth == in_box && box_key_ == "offset") offset_ = number;
  if (depth == in_boxs_list && box_key_ == "origin") region_.origin.push_back(number);
  if (depth == in_boxs_list && box_key_ == "shape") region_.shape.push_back(number);
}

void TensorParser::string(int depth, const std::string& text) {
  if (depth == in_tensor && tensor_key_ == "dtype") tensor_.dtype = text;
  if (depth == in_boxs_list && box_key_ == "xxh3") checksums_.push_back(parse_checksum(text));
  if (depth != in_box || box_key_ != "file") return;
  const auto [entry, is_new] = shard_numbers_.try_emplace(text, std::ssize(all_.shards));
  shard_ = entry->second;
  if (!is_new) return;
  if (text.find('/') != std::string::npos || text.find('\0') != std::string::npos)
    refuse("must be in files of the same folder");
  all_.shards.push_back({text});
}

void TensorParser::end_object(int depth) {
  if (depth == in_tensors_list && tensor_key_ == "boxes") end_box();
  if (depth == of_name) end_tensor();
}

void TensorParser::end_box() {
  if (rank_ == SIZE_MAX) rank_ = region_.shape.size();
  if (region_.origin.size() != rank_ || region_.shape.size() != rank_ || !is_possible(region_.shape) ||
      shard_ < 0)
    refuse("has a box that is impossible");
  cover_ += signature(region_);
  const Box box{region_.origin, region_.shape, std::exchange(shard_, -1), offset_, checksums_};
  if (wanted_(name_, box)) tensor_.add(box);
  region_.origin.clear();
  region_.shape.clear();
  checksums_.clear();
}

void TensorParser::end_tensor() {
  if (std::exchange(rank_, SIZE_MAX) != tensor_.shape.size() || !is_possible(tensor_.shape))
    refuse("has a shape that is impossible");
  if (std::exchange(cover_, 0) != signature(Region::whole(tensor_.shape)) && covering_)
    refuse("has boxes that do not cover it exactly once");
  for (std::size_t i = 0; i < tensor_.box_count(); ++i) {
    const Box box = tensor_.box(i);
    if (box.checksums.size() != (elements(box.shape) * tensor_.width() + block_bytes - 1) / block_bytes)
      refuse("has a box without a checksum for each MiB");
  }
  all_.by_name.insert_or_assign(all_.by_name.end(), name_, std::exchange(tensor_, {}));
}

Tensors TensorParser::finish(const nlohmann::json& shards) {
  for (Shard& shard : all_.shards) {
    const nlohmann::json& entry = shards.at(shard.file);
    shard = {shard.file, entry.at("bytes"), entry.at("header_bytes"),
             parse_checksum(entry.at("header_xxh3").get<std::string>())};
    if (shard.header_bytes > shard.bytes)
      throw failure(shard.file, " has a header that is larger than itself");
  }
  return std::move(all_);
}

}  // namespace m3d::checkpoint
