#include <algorithm>
#include <array>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/data/indexed/reader.hpp>
#include <vector>

namespace m3d::indexed {
namespace {

constexpr int64_t block_bytes = int64_t{1} << 18;
constexpr int64_t inspected_blocks = 256;

bool present(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) || error;  // Opening it explains any other trouble.
}

const std::string& present_prefix(const std::string& prefix) {
  check_present(prefix);
  return prefix;
}

}  // namespace

std::string prefix_of(const std::string& path) {
  const bool names_a_file = (path.ends_with(".bin") || path.ends_with(".idx")) && !present(path + ".idx");
  return names_a_file ? path.substr(0, path.size() - 4) : path;
}

void check_present(const std::string& prefix) {
  for (const char* extension : {".idx", ".bin"}) {
    if (present(prefix + extension)) continue;
    // Megatron's script adds these to the prefix that it is given.
    for (const char* suffix : {"_text_document", "_text_sentence"}) {
      if (present(prefix + suffix + ".idx")) {
        throw bad_input(prefix, extension, ": no such file; did you mean the prefix ", prefix, suffix, "?");
      }
    }
    throw bad_input(prefix, extension, ": no such file; an indexed dataset is PREFIX.bin and PREFIX.idx");
  }
}

Reader::Reader(std::string prefix)
    : prefix_(std::move(prefix)),
      idx_file_(present_prefix(prefix_) + ".idx"),
      idx_changed_ns_(idx_file_.status().changed_ns),
      idx_(idx_file_),
      bin_(prefix_ + ".bin"),
      index_(idx_.bytes(), bin_.size(), prefix_,
             [this](std::string_view piece) {
               index_hash_ = hash(piece, index_hash_);
               idx_.release(piece);
             }),
      verification_{.refuse = [](const std::string& difference) { return bad_input(difference); }} {}

Reader::Reader(std::string prefix, Verification verification) : Reader(std::move(prefix)) {
  const int64_t blocks = (bin_.size() + checksum_block_bytes - 1) / checksum_block_bytes;
  if (verification.checksums.size() != blocks * sizeof(Checksum))
    throw bad_input(prefix_, ".bin: its size is not the one that its checksums are for");
  verification_ = std::move(verification);
}

void Reader::require_unchanged() const {
  const auto status_of = [&](const ReopenableFile& file) {
    const io::FileStatus now = file.status();
    if (now.size == file.size()) return now;
    throw verification_.refuse(concat(file.path().native(), ": the file has changed from ", file.size(),
                                      " to ", now.size, " bytes"));
  };
  status_of(bin_);
  const int64_t changed_ns = status_of(idx_file_).changed_ns;
  if (changed_ns == idx_changed_ns_) return;
  // `touch` and `chmod` move the time too.
  uint64_t now = 0;
  try {
    [[maybe_unused]] const Index again(idx_.bytes(), bin_.size(), prefix_, [&](std::string_view piece) {
      now = hash(piece, now);
      idx_.release(piece);
    });
  } catch (const Error&) {
    now = ~index_hash_;
  }
  if (now != index_hash_) throw verification_.refuse(concat(prefix_, ".idx: the file has changed"));
  idx_changed_ns_ = changed_ns;
}

std::string_view Reader::fetch(int64_t offset, std::span<char> buffer) const {
  buffer = buffer.first(std::min(std::ssize(buffer), bin_.size() - offset));
  const std::string_view bytes =
      bin_.use([&](const io::ReadOnlyFile& file) { return file.read(offset, buffer); });
  if (bytes.size() == buffer.size()) return bytes;
  throw verification_.refuse(
      concat(prefix_, ".bin: the file has changed, and now ends before byte ", offset + std::ssize(bytes)));
}

template <class T>
void Reader::convert_as(const char* source, int64_t first, std::span<int32_t> ids, int64_t vocab) const {
  const auto count = static_cast<int64_t>(ids.size());
  const auto id_at = [&](int64_t token) { return int64_t{load<T>(source, token - first)}; };
  int64_t outside = 0;  // Its sign bit is set by an id below 0 or from `vocab` on.
#pragma omp simd reduction(| : outside)
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = id_at(first + i);
    outside |= id | static_cast<int64_t>(static_cast<uint64_t>(vocab - 1) - static_cast<uint64_t>(id));
    ids[i] = static_cast<int32_t>(id);
  }
  if (outside >= 0) return;
  int64_t token = first;
  while (id_at(token) >= 0 && id_at(token) < vocab) ++token;
  const int64_t id = id_at(token);
  const int64_t document = index_.document_of_token(token);
  throw bad_input(
      prefix_, ".bin: byte ", token * sizeof(T), " (document ", document, ", token ",
      token - index_.document_start(document), "): the id ", id,
      id < 0 ? " is negative"
             : concat(" is beyond the vocabulary of ", vocab, "; was it made by another tokenizer?"));
}

void Reader::convert(const char* source, int64_t first, std::span<int32_t> ids, int64_t vocab) const {
  switch (index_.type().largest) {
    case INT8_MAX:
      return convert_as<int8_t>(source, first, ids, vocab);
    case UINT8_MAX:
      return convert_as<uint8_t>(source, first, ids, vocab);
    case INT16_MAX:
      return convert_as<int16_t>(source, first, ids, vocab);
    case UINT16_MAX:
      return convert_as<uint16_t>(source, first, ids, vocab);
    case INT32_MAX:
      return convert_as<int32_t>(source, first, ids, vocab);
    default:
      return convert_as<int64_t>(source, first, ids, vocab);
  }
}

void Reader::read(int64_t first, std::span<int32_t> ids, int64_t vocab) const {
  if (first < 0 || first + static_cast<int64_t>(ids.size()) > index_.tokens()) {
    throw failure(prefix_, ".bin: there are no ", ids.size(), " tokens from token ", first, " on");
  }
  const int64_t width = index_.type().width;
  const std::string& checksums = verification_.checksums;
  std::array<char, checksum_block_bytes> buffer;
  while (!ids.empty()) {
    const int64_t block = first * width / checksum_block_bytes;
    const int64_t start = block * checksum_block_bytes;
    const std::string_view bytes = fetch(start, buffer);
    if (!checksums.empty() && checksum(bytes) != load<Checksum>(checksums.data(), block)) {
      throw verification_.refuse(
          concat(prefix_, ".bin: bytes ", start, " to ", start + std::ssize(bytes), " have changed"));
    }
    const std::string_view rest = bytes.substr(first * width - start);
    const int64_t count = std::min(std::ssize(ids), std::ssize(rest) / width);
    convert(rest.data(), first, ids.first(count), vocab);
    first += count;
    ids = ids.subspan(count);
  }
}

void Reader::stream(int64_t begin, int64_t end,
                    const std::function<void(std::span<const int32_t>)>& take) const {
  std::vector<int32_t> ids;
  for (int64_t first = begin; first < end; first += std::ssize(ids)) {
    ids.resize(std::min(end - first, block_bytes));
    read(first, ids);
    take(ids);
  }
}

void Reader::inspect(const std::function<void(int64_t, int64_t)>& visit) const {
  const int64_t block_tokens = block_bytes / index_.type().width;
  const int64_t blocks = (index_.tokens() + block_tokens - 1) / block_tokens;
  const int64_t visits = std::min(blocks, inspected_blocks);
  for (int64_t i = 0; i < visits; ++i) {
    const int64_t first = (visits == 1 ? 0 : i * (blocks - 1) / (visits - 1)) * block_tokens;
    visit(first, std::min(block_tokens, index_.tokens() - first));
  }
}

uint64_t Reader::digest() const {
  uint64_t result = index_hash_;
  std::string buffer;
  inspect([&](int64_t first, int64_t count) {
    buffer.resize(count * index_.type().width);
    result = hash(fetch(first * index_.type().width, buffer), result);
  });
  return result;
}

uint64_t Reader::content_hash() const { return hash(verification_.checksums); }

void Reader::check_ids(int64_t vocab) const {
  std::vector<int32_t> ids;
  inspect([&](int64_t first, int64_t count) {
    ids.resize(count);
    read(first, ids, vocab);
  });
}

}  // namespace m3d::indexed
