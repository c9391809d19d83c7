#include "core/base/error.hpp"

#include <sys/resource.h>

#include <m3d/support/text/words.hpp>
#include <new>

namespace m3d::core {

// Only an exception's text crosses the ABI, from plugins of any age.
std::string explained(const char* what) {
  const std::string_view text = what;
  if (text != std::bad_alloc().what() && text != std::bad_array_new_length().what()) return what;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  rlimit limit{};
  const bool limited = getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return fmt::format(
      "m3d ran out of main memory, after using up to {}{}; `m3d plan` shows what a run needs",
      byte_size(usage.ru_maxrss * 1024),
      limited ? fmt::format(" with an address space (ulimit -v) of {}", byte_size(limit.rlim_cur)) : "");
}

}  // namespace m3d::core
