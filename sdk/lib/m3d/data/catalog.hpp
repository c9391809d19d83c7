// Reads what the installed plugins' manifests provide, without loading their libraries.
#pragma once

#include <m3d/catalog.h>

#include <functional>
#include <m3d/context.hpp>

namespace m3d::catalog {

/// Calls `visit` for each usable component of a kind, such as M3D_FORMAT_KIND.
void for_each_offer(const Context& context, const char* kind,
                    const std::function<void(const m3d_offer&)>& visit);

/// A fact that is a list of strings, or one. Empty ones are left out, since they would match everything.
std::vector<std::string> strings_of(const Option& fact);

/// A fact that is a string, or "" if it is absent.
std::string text_of(const Option& fact);

/// For a cache's key: text that changes when the component's plugin is rebuilt. Empty if it comes with m3d.
std::string build_of(const m3d_offer& offer);

}  // namespace m3d::catalog
