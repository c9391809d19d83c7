// Brings one URL into one file, whatever the network does on the way.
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
  bool is_dump = false;     ///< From Wikimedia or a mirror of it, whatever the host.
};

struct Outcome {
  bool found = false;  ///< False if the server has no such file.
  std::string commit;  ///< The hub's revision of the file, if it says.
  std::string link;    ///< The Link header, which leads to a listing's next page.
};

/// `target` appears only when it is complete and verified. Until then the bytes lie in a hidden file
/// beside it, from which a later call resumes. The caller holds the folder's lock.
Outcome download(const Context& context, const Request& request, const std::filesystem::path& target);

/// What a hub says of a file without sending it.
struct FileFacts {
  long status = 0;
  std::string commit;
  Checksum checksum;
};

/// Asks a hub once, briefly. It throws NetworkError.
FileFacts inquire(const Url& file);

/// Locks a folder of the cache, and says so if it has to wait.
io::FileLock lock_folder(const Context& context, const std::filesystem::path& folder);

/// True if `file` holds a web page although `name` is not that of one, or holds one that asks for a password.
bool is_stand_in(const std::filesystem::path& file, const std::filesystem::path& name);

/// False on any error too.
bool is_present(const std::filesystem::path& path);

/// True for a regular file that this user may read.
bool is_readable(const std::filesystem::path& path);

/// A file's bytes, or none if it does not exist.
std::string read_if_present(const std::filesystem::path& path);

}  // namespace m3d::fetch
