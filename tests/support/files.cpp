#include "tests/support/files.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace m3d::test {

namespace fs = std::filesystem;

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "m3d-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = fs::canonical(pattern);
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(const fs::path& name, std::string_view contents) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  if (!(std::ofstream(file, std::ios::binary) << contents << std::flush)) {
    throw std::runtime_error("cannot write " + file.string());
  }
  return file;
}

std::string read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

// Test programs are in <build>/tests/bin. No path is compiled in, so checkouts share compiler caches.
fs::path build_dir() { return fs::canonical("/proc/self/exe").parent_path().parent_path().parent_path(); }

fs::path source_dir() { return read_file(build_dir() / "tests/source_dir.txt"); }

fs::path data_dir() {
  const char* folder = std::getenv("M3D_TEST_DATA");
  return folder != nullptr && *folder != '\0' ? fs::absolute(folder) : fs::path();
}

fs::path data_file(const fs::path& name) {
  fs::path file = data_dir() / name;
  if (!fs::exists(file)) throw std::runtime_error("the test data lacks " + file.string());
  return file;
}

bool exhaustive() { return std::getenv("M3D_TEST_FULL") != nullptr; }

std::size_t rotation() {
  const char* number = std::getenv("M3D_TEST_ROTATION");
  return number != nullptr ? std::stoul(number) : 0;
}

}  // namespace m3d::test
