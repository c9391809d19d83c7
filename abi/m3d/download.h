/// @file
/// A download: gives a name such as "mine-2025" a meaning where a path is expected, by fetching its file into
/// the cache. Since ABI 1.1.
///
/// `m3d data fetch`, `data extract` and `data tokenize` accept the names of every download, and a dataset
/// those of the one that it asks for. A local path of that name comes first. The library is loaded only for a
/// name that its manifest claims:
///
///     [download.mine]
///     provides = { names = "mine(-[0-9]{4})?", example = "mine-2025" }
///
/// | Fact | Meaning |
/// |---|---|
/// | `names` | A POSIX extended regular expression, which must match all of a name |
/// | `example` | How a message lists its names |
/// | `contact` | An environment variable with the user's contact, if its site wants one in the User-Agent |
/// | `domains` | Those of the site. Any URL in one of them gets the contact too |
#ifndef M3D_DOWNLOAD_H
#define M3D_DOWNLOAD_H

#include <m3d/plugin.h>

/// The versioned name of m3d_download.
#define M3D_DOWNLOAD_KIND "m3d.download/1"

/// A download.
typedef struct m3d_download {
  M3D_COMPONENT_MEMBERS;
  /// Gives the local copy of what `name` stands for, without using the network if the cache has it. `*path`
  /// lives until the next call. `checksum` is the user's, or empty.
  m3d_status (*fetch)(void* self, const char* name, const char* checksum, const char** path,
                      const m3d_sink* sink);
} m3d_download;

#endif
