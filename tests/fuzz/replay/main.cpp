// Gives a fuzz target each file of a folder, whole and cut short at each of a few places, without libFuzzer.

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size);

int main(int count, char** arguments) try {
  constexpr std::size_t cuts = 16;
  int seeds = 0;
  for (const auto& entry : std::filesystem::directory_iterator(count == 2 ? arguments[1] : "")) {
    std::ifstream file(entry.path(), std::ios::binary);
    const std::vector<uint8_t> seed(std::istreambuf_iterator<char>(file), {});
    std::fprintf(stderr, "%s\n", entry.path().c_str());
    for (std::size_t part = 1; part <= cuts; ++part) {
      // A buffer of the exact size, so that a sanitizer sees any read past its end.
      const std::vector<uint8_t> input(seed.data(), seed.data() + seed.size() * part / cuts);
      LLVMFuzzerTestOneInput(input.data(), input.size());
    }
    seeds += seed.empty() ? 0 : 1;
  }
  return seeds > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
