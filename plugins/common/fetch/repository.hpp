// A Hugging Face repository's folder in the cache. All of its files come from one commit.
#pragma once

#include "common/fetch/download.hpp"

namespace m3d::fetch {

class Repository {
 public:
  enum class Kind : uint8_t { model, dataset };

  /// `name` is "owner/name" or "owner/name@revision". Any other text is bad input.
  Repository(const Context& context, std::string_view name, Kind kind);

  const std::string& name() const { return name_; }
  const std::filesystem::path& folder() const { return folder_; }

  /// Downloads a file, unless it is there. False if the repository has none. The caller holds the folder's
  /// lock.
  bool get(const std::string& file) const;
  /// The paths of the files below one of its folders, or of all, without the hidden ones. None if there is no
  /// such folder. The caller holds the lock.
  std::vector<std::string> list(const std::string& below = "") const;

 private:
  Outcome download_at(const std::string& revision, const std::string& file) const;

  const Context& context_;
  Kind kind_;
  std::string name_;
  std::string revision_;
  std::filesystem::path folder_;
};

}  // namespace m3d::fetch
