/// @file
/// A component's link to its host.
#pragma once

#include <m3d/host.h>

#include <m3d/attributes.hpp>
#include <m3d/option.hpp>
#include <m3d/threads.hpp>

namespace m3d {

/// What every component's constructor receives. Copies are cheap, and stay valid as long as the
/// component lives.
class Context {
 public:
  /// Borrows what m3d_component::create was given.
  explicit Context(const m3d_context* raw) : raw_(raw) {}

  /// One of the component's options or arguments, or an option of a component above it. The manifest's
  /// `reads` names those that are not its own.
  Option operator[](std::string_view key) const {
    if (M3D_HAS(m3d_context, raw_, note_read) && raw_->note_read != nullptr)
      call(raw_->note_read, raw_, key.data(), key.size());
    return Option(raw_->options)[key];
  }
  /// Any value of the config by its full path, such as "run.seed". Each call makes a copy that the host
  /// keeps, so do not call it in every step.
  Option setting(const char* path) const {
    return Option(service<m3d_components>(M3D_COMPONENTS).setting(raw_, path), path);
  }
  /// A random key of this component's own, the same on every layout.
  uint64_t key() const { return raw_->key; }
  /// The rank's pool, to use instead of starting threads.
  Threads threads() const { return {raw_, &service<m3d_threads>(M3D_THREADS)}; }

  /// @{ [any thread] Prints a line for the user, on standard error.
  void note(const char* text) const { service<m3d_messages>(M3D_MESSAGES).note(raw_, text); }
  void note(const std::string& text) const { note(text.c_str()); }
  /// @}
  /// @{ [any thread] Shows a line that the next replaces. Empty text clears it.
  void progress(const char* text) const { service<m3d_messages>(M3D_MESSAGES).progress(raw_, text); }
  void progress(const std::string& text) const { progress(text.c_str()); }
  /// @}

  /// Creates the component that the option `choice` picks, at `name` below this one.
  m3d_instance create(const char* interface_name, const Option& choice, const char* name = nullptr,
                      Attributes arguments = {}) const {
    return create({sizeof(m3d_child), interface_name, &choice.raw(), nullptr, name, nullptr, 0}, arguments);
  }
  /// Creates the component called `type`.
  m3d_instance create_named(const char* interface_name, const char* type, Attributes arguments = {}) const {
    return create({sizeof(m3d_child), interface_name, nullptr, type, nullptr, nullptr, 0}, arguments);
  }

  /// A host service by its versioned name. It throws if this host lacks it.
  template <class Service>
  const Service& service(const char* name) const {
    const void* found = raw_->service(raw_, name);
    if (found == nullptr) throw failure("this m3d lacks the service ", name);
    return *static_cast<const Service*>(found);
  }
  const m3d_context* raw() const { return raw_; }  ///< For calls of the C ABI.

 private:
  m3d_instance create(m3d_child child, Attributes arguments) const {
    child.arguments = arguments.all().data();
    child.argument_count = arguments.all().size();
    m3d_instance instance{};
    call(service<m3d_components>(M3D_COMPONENTS).create, raw_, &child, &instance);
    return instance;
  }

  const m3d_context* raw_;
};

}  // namespace m3d
