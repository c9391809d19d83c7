/// @file
/// Writing a sharder. See m3d_sharder.
///
///     struct Mine {
///       explicit Mine(const m3d::Context& context);   // optional
///       m3d::Residence place(const m3d_parameter& parameter) const {
///         return {.level = parameter.role == M3D_ROLE_EMBEDDING ? M3D_SHARD_WEIGHTS : M3D_SHARD_STATE};
///       }
///       m3d::Overlap overlap() const;                 // optional
///     };
///     M3D_SHARDER("mine", Mine);
#pragma once

#include <m3d/sharder.h>

#include <m3d/plugin.hpp>

namespace m3d {

/// Where one parameter lives. See m3d_residence.
struct Residence {
  m3d_shard_level level = M3D_SHARD_NOTHING;  ///< What the data ranks shard.
  m3d_space state_space = M3D_SPACE_DEVICE;   ///< M3D_SPACE_HOST offloads the optimizer's state.
};

/// How communication overlaps computing. See m3d_overlap.
struct Overlap {
  int64_t bucket_bytes = int64_t{25} << 20;  ///< The bytes of gradients that are reduced together.
  int64_t prefetch = 1;                      ///< How many blocks ahead sharded weights are gathered.
};

namespace detail {
template <class T>
inline constexpr m3d_sharder sharder_table = [] {
  auto table = component_table<m3d_sharder, T>();
  table.place = [](void* made, const m3d_parameter* parameter, m3d_residence* raw, const m3d_sink* sink) {
    return guard(sink, [&] {
      const Residence residence = self<T>(made).place(*parameter);
      raw->level = residence.level;
      raw->state_space = residence.state_space;
    });
  };
  table.overlap = []([[maybe_unused]] void* made, m3d_overlap* raw, const m3d_sink* sink) {
    return guard(sink, [&] {
      Overlap overlap;
      if constexpr (requires { &T::overlap; }) overlap = self<T>(made).overlap();
      raw->bucket_bytes = overlap.bucket_bytes;
      raw->prefetch = overlap.prefetch;
    });
  };
  return table;
}();
}  // namespace detail
}  // namespace m3d

/// Registers a sharder.
#define M3D_SHARDER(name, ...) M3D_REGISTER(M3D_SHARDER_KIND, name, ::m3d::detail::sharder_table<__VA_ARGS__>)
