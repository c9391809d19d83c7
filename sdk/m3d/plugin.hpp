/// @file
/// Registering components. Each kind's header has a macro that uses this.
#pragma once

#include <algorithm>
#include <cstring>
#include <m3d/context.hpp>
#include <m3d/sized.hpp>

/// The C++ SDK. It is all in headers, and wraps the C ABI.
namespace m3d {

/// One table that this library offers. Registrations are made while the library loads, and never
/// change afterwards.
class Registration {
 public:
  /// M3D_REGISTER calls this. The object and all three arguments must have static storage.
  Registration(const char* interface_name, const char* name, const void* table) noexcept
      : interface_name_(interface_name), name_(name), table_(table), next_(first()) {
    first() = this;
  }

  /// The library's m3d_plugin::find.
  static const void* find(const char* interface_name, const char* name) noexcept {
    for (const Registration* entry = first(); entry != nullptr; entry = entry->next_) {
      if (entry->interface_name_ == interface_name && entry->name_ == name) return entry->table_;
    }
    return nullptr;
  }

 private:
  [[gnu::visibility("hidden")]] static const Registration*& first() noexcept {
    static const Registration* head = nullptr;
    return head;
  }

  std::string_view interface_name_;
  std::string_view name_;
  const void* table_;
  const Registration* next_;
};

namespace detail {

template <class T>
T& self(void* pointer) {
  return *static_cast<T*>(pointer);
}

/// A kind's table with the members that all kinds share. T is built from a Context if it can be.
template <class Table, class T>
constexpr Table component_table() {
  Table table{};
  table.size = sizeof(Table);
  table.create = [](const m3d_context* context, void** made, const m3d_sink* sink) {
    return guard(sink, [&] {
      if constexpr (std::is_constructible_v<T, const Context&>) {
        *made = new T(Context(context));
      } else {
        *made = new T();
      }
    });
  };
  table.destroy = [](void* made) { delete static_cast<T*>(made); };
  return table;
}

}  // namespace detail
}  // namespace m3d

/// The library's one exported symbol.
extern "C" [[gnu::used, gnu::visibility("default")]] inline const m3d_plugin* m3d_plugin_entry() {
  static constexpr m3d_plugin plugin{sizeof(m3d_plugin), 1, m3d::Registration::find, 1};
  return &plugin;
}

#define M3D_DETAIL_PASTE(a, b) a##b
#define M3D_DETAIL_UNIQUE(prefix, number) M3D_DETAIL_PASTE(prefix, number)

/// Offers a table, which has static storage, under an interface and a name.
#define M3D_REGISTER(interface_name, name, ...)                                                            \
  static const ::m3d::Registration M3D_DETAIL_UNIQUE(m3d_registration_, __COUNTER__)(interface_name, name, \
                                                                                     &__VA_ARGS__)
