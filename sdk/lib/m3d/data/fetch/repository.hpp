// A Hugging Face repository's folder in m3d's cache. All of its files come from one commit, out of the cache
// of huggingface_hub where that has them.
#pragma once

#include <m3d/data/fetch/download.hpp>
#include <m3d/data/fetch/hub_cache.hpp>

namespace m3d::fetch {

class Repository {
 public:
  enum class Kind : uint8_t { model, dataset };

  /// `name` is "owner/name" or "owner/name@revision". Any other text is bad input.
  Repository(const Context& context, std::string_view name, Kind kind);

  const std::string& name() const { return name_; }
  const std::filesystem::path& folder() const { return folder_; }

  /// Calls `work` with the folder's lock. Only it may call what follows. If the hub cannot be asked and
  /// huggingface_hub's cache has the revision, `work` gets that alone, and is called again if it throws.
  void update(const std::function<void()>& work);

  /// True while that cache is used in place of the hub. Then a file that seems absent may just never have
  /// been fetched.
  bool is_cache_only() const { return cache_only_; }
  /// For messages: what is being read.
  std::string source() const;

  /// Fetches a file, unless it is there. False if the repository has none.
  bool get(const std::string& file);

  struct Listing {
    std::vector<std::string> files;
    bool is_complete =
        true;  ///< False if it has only the files that huggingface_hub happens to have fetched.
  };
  /// The paths of the files below one of its folders, or of all, without the hidden ones. None if there is no
  /// such folder.
  Listing list(const std::string& below = "") const;

 private:
  /// Learns the revision's commit. Returns why the hub is unavailable, or "".
  std::string ask_hub();
  /// The commit that files must come from. Empty while any will do.
  std::string commit() const;
  /// What to ask the hub for. Some mirrors know only branches, so it is the commit only if the branch has
  /// moved.
  std::string asked_revision() const;
  Url url_of(const std::string& revision, const std::string& file) const;
  bool take(const std::optional<HubCache::File>& cached, const std::string& file);
  bool download_file(const std::string& file) const;
  std::vector<std::string> list_on_hub(const std::string& below) const;

  const Context& context_;
  Kind kind_;
  std::string name_;
  std::string revision_;
  std::filesystem::path folder_;
  HubCache cache_;
  std::string latest_;  ///< The revision's commit on the hub, if that has been asked.
  bool cache_only_ = false;
  bool took_any_ = false;
};

}  // namespace m3d::fetch
