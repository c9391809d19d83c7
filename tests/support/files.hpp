// Files for tests: scratch folders, the build's own files and the real test data.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace m3d::test {

/// A fresh folder that is deleted with this object.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  /// Writes a file, with any folders that it needs, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

/// The root of the build tree, and of the sources that it was built from.
std::filesystem::path build_dir();
std::filesystem::path source_dir();

/// The folder that M3D_TEST_DATA names, or an empty path.
std::filesystem::path data_dir();
/// A file or folder of the test data. It throws if that is missing.
std::filesystem::path data_file(const std::filesystem::path& name);

/// True under `tools/test --full`, where tests widen their matrices.
bool exhaustive();
/// Picks the part of a matrix to run otherwise: M3D_TEST_ROTATION, which `tools/test` takes from the commit's
/// hash, or else 0.
std::size_t rotation();

}  // namespace m3d::test

/// Skips a test if M3D_TEST_DATA is not set. If it is set, a missing file fails the test.
#define M3D_NEEDS_TEST_DATA() \
  if (::m3d::test::data_dir().empty()) GTEST_SKIP() << "M3D_TEST_DATA is not set"
