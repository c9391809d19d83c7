// Downloads one URL into one file, with retries, resuming and a checksum.
#pragma once

#include <m3d/context.hpp>
#include <m3d/data/fetch/checksum.hpp>
#include <m3d/data/fetch/http.hpp>
#include <m3d/support/io/cache.hpp>

namespace m3d::fetch {

struct Request {
  Url url;
  Checksum checksum;
  bool checksum_is_users = false;
  /// The origin of `url` is a hub: it gets the user's token, and its ETags are checksums.
  bool is_hub = false;
  bool is_listing = false;  ///< An answer of the hub's API, whose ETag is no checksum.
  std::string download;     ///< The download plugin that asks. Its `contact` is sent, whatever the host.
};

struct Outcome {
  bool found = false;  ///< False if the server has no such file.
  std::string commit;  ///< The hub's revision of the file, if it says.
  std::string link;    ///< The Link header, which leads to a listing's next page.
};

/// `target` appears only when it is complete and verified. Until then the bytes lie in a hidden file
/// beside it, from which a later call resumes. The caller holds the folder's lock.
Outcome download(const Context& context, const Request& request, const std::filesystem::path& target);

/// The cache's folder for downloads other than the hub's.
std::filesystem::path downloads_folder();
/// As `download`, unless `target` is there and has the request's checksum. False if the server has no such
/// file.
bool download_once(const Context& context, const Request& request, const std::filesystem::path& target);
/// True if the file exists and has passed this checksum before, if one is given. It does not read the file.
bool is_verified(const std::filesystem::path& file, const Checksum& checksum);
/// Records that the file has this checksum, if one is given.
void mark_verified(const std::filesystem::path& file, const Checksum& checksum);

/// What a hub says of a file without sending it.
struct FileMetadata {
  long status = 0;
  std::string commit;
  Checksum checksum;
};

/// Sends a HEAD request to a hub, with a short timeout and no retry. It throws NetworkError.
FileMetadata ask_metadata(const Url& file);

/// Locks a folder of the cache, and says so if it has to wait.
io::FileLock lock_folder(const Context& context, const std::filesystem::path& folder);

/// True if `file` holds a web page although `name` is not that of one, or holds one that asks for a password.
bool is_placeholder_page(const std::filesystem::path& file, const std::filesystem::path& name);

/// False on any error too.
bool is_present(const std::filesystem::path& path);

/// True for a regular file that this user may read.
bool is_readable(const std::filesystem::path& path);

/// A file's bytes, or none if it does not exist.
std::string read_if_present(const std::filesystem::path& path);

}  // namespace m3d::fetch
