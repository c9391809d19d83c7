/// @file
/// Writing a download. See download.h for the manifest. `m3d::fetch::file`, of the library m3d::data, does
/// the work for a URL.
///
///     std::string fetch_mine(const m3d::Context& context, std::string_view name, std::string_view checksum);
///     M3D_DOWNLOAD("mine", fetch_mine);
#pragma once

#include <m3d/download.h>

#include <m3d/plugin.hpp>

namespace m3d::detail {

struct DownloadState {
  explicit DownloadState(const Context& given) : context(given) {}

  Context context;
  std::string path;
};

template <auto Fetch>
inline constexpr m3d_download download_table = [] {
  auto table = component_table<m3d_download, DownloadState>();
  table.fetch = [](void* made, const char* name, const char* checksum, const char** path,
                   const m3d_sink* sink) {
    auto& state = self<DownloadState>(made);
    return guard(sink, [&] { *path = (state.path = Fetch(state.context, name, checksum)).c_str(); });
  };
  return table;
}();

}  // namespace m3d::detail

/// Registers a download, whose function returns the local path.
#define M3D_DOWNLOAD(name, ...) \
  M3D_REGISTER(M3D_DOWNLOAD_KIND, name, ::m3d::detail::download_table<__VA_ARGS__>)
