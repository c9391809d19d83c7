// Fuzzes the parser of .idx files. The input is an .idx file, then the size of its .bin as 8 bytes.

#include <cstdlib>
#include <m3d/data/indexed/index.hpp>
#include <m3d/error.hpp>
#include <vector>

namespace {

using m3d::indexed::Index;

void require(bool condition) {
  if (!condition) std::abort();
}

/// Readers trust these without looking again.
void check_promises(const Index& index, uint64_t bin_bytes) {
  require(static_cast<uint64_t>(index.tokens()) * index.type().width == bin_bytes);
  require(index.sequence_start(0) == 0 && index.first_sequence(0) == 0);
  require(index.first_sequence(index.documents()) == index.sequences());
  for (int64_t document = 0; document < index.documents(); ++document) {
    require(index.first_sequence(document) <= index.first_sequence(document + 1));
    for (int64_t i = index.first_sequence(document); i < index.first_sequence(document + 1); ++i) {
      const int64_t begin = index.sequence_start(i);
      const int64_t end = index.sequence_start(i + 1);
      require(begin <= end && end <= index.tokens());
      require(index.document_of_sequence(i) == document);
      if (begin == end) continue;
      require(index.document_of_token(begin) == document && index.document_of_token(end - 1) == document);
      require(index.sequence_from(begin + 1) == i + 1);
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  if (size < sizeof(uint64_t)) return 0;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::size_t idx_bytes = size - sizeof(uint64_t);
  const auto bin_bytes = m3d::indexed::load<uint64_t>(input.data() + idx_bytes);
  // A copy of the exact size, so that the sanitizer sees any read past the end.
  const std::vector<char> idx(input.begin(), input.begin() + idx_bytes);
  try {
    check_promises(Index({idx.data(), idx.size()}, bin_bytes, "fuzz"), bin_bytes);
  } catch (const m3d::Error& error) {
    require(error.status() == M3D_BAD_INPUT && std::string_view(error.what()).starts_with("fuzz."));
  }
  return 0;
}
