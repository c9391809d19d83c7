#include <algorithm>
#include <m3d/data/indexed/writer.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::indexed {
namespace {

template <class T>
void put(io::AtomicFile& file, T value) {
  file.write({reinterpret_cast<const char*>(&value), sizeof(value)});
}

const std::string& checked_prefix(const std::string& prefix) {
  if (prefix.empty() || prefix.back() == '/') {
    throw bad_input("\"", prefix, "\" is not a prefix for a .bin and an .idx file; add a name, as in \"",
                    prefix, "corpus\"");
  }
  return prefix;
}

}  // namespace

Writer::Writer(const std::string& prefix, TokenType type)
    : prefix_(checked_prefix(prefix)),
      type_(type),
      bin_(prefix + ".bin"),
      lengths_(prefix + ".idx"),
      offsets_(prefix + ".idx"),
      boundaries_(prefix + ".idx") {
  put<int64_t>(boundaries_, 0);
}

template <class T>
void Writer::append_as(std::span<const int32_t> ids) {
  if (narrowed_.size() < ids.size() * sizeof(T)) narrowed_.resize(ids.size() * sizeof(T));
  char* out = narrowed_.data();
  const int32_t* in = ids.data();
  const std::size_t count = ids.size();
  uint32_t all_bits = 0;
#pragma omp simd reduction(| : all_bits)
  for (std::size_t i = 0; i < count; ++i) {
    all_bits |= static_cast<uint32_t>(in[i]);
    const auto id = static_cast<T>(in[i]);
    std::memcpy(out + i * sizeof(T), &id, sizeof(T));
  }
  // Each type's largest id is all ones, so this finds any id that is too high, or negative.
  if (all_bits > std::min<int64_t>(type_.largest, INT32_MAX)) {
    throw failure(prefix_, ".bin: an id after token ", tokens_, " does not fit ", type_.name);
  }
  bin_.write({out, count * sizeof(T)});
}

void Writer::append(std::span<const int32_t> ids) {
  if (type_.width == 1) append_as<uint8_t>(ids);
  if (type_.width == 2) append_as<uint16_t>(ids);
  if (type_.width == 4) append_as<uint32_t>(ids);
  if (type_.width == 8) append_as<uint64_t>(ids);
  tokens_ += static_cast<int64_t>(ids.size());
}

void Writer::end_sequence() {
  do {
    const int64_t length = std::min<int64_t>(open_tokens(), INT32_MAX);
    put(lengths_, static_cast<int32_t>(length));
    put<int64_t>(offsets_, closed_tokens_ * type_.width);
    closed_tokens_ += length;
    ++sequences_;
  } while (open_tokens() > 0);
}

void Writer::end_document() {
  put<int64_t>(boundaries_, sequences_);
  ++documents_;
}

std::string Writer::report() const {
  return concat("wrote ", prefix_, ".bin and .idx: ", m3d::counted(documents_, "document"), ", ",
                m3d::counted(sequences_, "sequence"), ", ", m3d::counted(tokens_, "token"), " of ",
                type_.name);
}

void Writer::commit() {
  io::AtomicFile idx(prefix_ + ".idx");
  idx.write(magic);
  put<uint64_t>(idx, 1);
  put<uint8_t>(idx, type_.code);
  put<int64_t>(idx, sequences_);
  put<int64_t>(idx, documents_ + 1);
  idx.append(lengths_);
  idx.append(offsets_);
  idx.append(boundaries_);
  // Two files cannot appear at once. With both on disk and the old index gone, a crash in between
  // leaves no index, never an old index beside new tokens.
  bin_.sync();
  idx.sync();
  std::error_code ignored;
  std::filesystem::remove(prefix_ + ".idx", ignored);
  bin_.commit();
  idx.commit();
}

}  // namespace m3d::indexed
