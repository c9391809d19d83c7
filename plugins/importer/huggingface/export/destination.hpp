// The folder of an export. It replaces the files of an earlier export, and no others.
#pragma once

#include <functional>
#include <m3d/support/io/file.hpp>
#include <map>
#include <set>

namespace m3d::huggingface {

/// True for the names under which Transformers looks for a tokenizer.
bool is_tokenizer_file(std::string_view name);

class Destination {
 public:
  using Append = std::function<void(std::string_view)>;

  /// Throws if the folder has a file that Transformers would read and that no export wrote as it is now.
  explicit Destination(std::filesystem::path folder);

  /// Nothing that is added shows in the folder before `commit`.
  void add(const std::string& name, const std::function<void(const Append&)>& write);
  void commit();

 private:
  std::filesystem::path folder_;
  std::set<std::string> earlier_;  ///< The record's lines: a checksum, a space and a name.
  std::string record_;
  std::map<std::string, io::AtomicFile> files_;
};

}  // namespace m3d::huggingface
