// The steps that a profiler looks at.
#pragma once

#include <m3d/profiler.hpp>

namespace m3d::profile {

/// So many steps from the option `step`. Without that, they start at the second step that the program
/// takes, since the first one loads code and touches new memory.
class Window {
 public:
  explicit Window(const Context& context, int64_t steps = 1)
      : context_(context), first_(context["step"].integer_or(0)), steps_(steps) {}

  /// At the first step, it also tells the user if it will hold none.
  bool holds(const m3d_profile_query& query) {
    if (first_ == 0) first_ = std::min(query.first_step + 1, query.last_step);
    if (query.step == query.first_step && (first_ > query.last_step || first_ <= query.step - steps_)) {
      context_.note(concat("warning: the profiler \"", context_["type"].text(), "\" waits for step ", first_,
                           ", but steps ", query.step, " to ", query.last_step,
                           " are left; without `step`, it takes the second of them"));
    }
    return query.step >= first_ && query.step - first_ < steps_;
  }

 private:
  Context context_;
  int64_t first_;
  int64_t steps_;
};

}  // namespace m3d::profile
