// Gloo's installed TCP headers include a file of this name, which Gloo does not install. They need the size
// of one class from it, which holds a weak pointer, and the name of another. This plugin uses neither.
#pragma once

#include <memory>

namespace gloo {

template <class T>
class WeakNonOwningPtr {
  std::weak_ptr<T> pointer_;
};

template <class T>
class NonOwningPtr;

}  // namespace gloo
