// Curricula of the sequence length (Li et al., 2022): it grows linearly, as a root of the step, or in stages.
#include <cmath>
#include <m3d/curriculum.hpp>

namespace {

/// Refuses a length that the samples do not have.
void check_length(const m3d::Option& length, int64_t full) {
  if (length.integer() > full)
    throw length.error("(", length.integer(), ") must not be above data.seq_len (", full, ")");
}

/// Grows as (step / steps)^(1 / degree).
class Growth {
 public:
  explicit Growth(const m3d::Context& context, double degree = 1)
      : full_(context.setting("data.seq_len").integer()),
        first_(std::min(context["min"].integer(), full_)),
        steps_(context["steps"].integer()),
        multiple_(context["multiple"].integer()),
        exponent_(1 / degree) {
    if (context["min"].given()) check_length(context["min"], full_);
  }

  int64_t length(const m3d_progress& progress) const {
    if (progress.step >= steps_) return full_;
    const double fraction =
        std::pow(static_cast<double>(progress.step) / static_cast<double>(steps_), exponent_);
    // Without the margin, a product that is rounded to just below an integer could lose a multiple.
    const auto gained = static_cast<int64_t>(static_cast<double>(full_ - first_) * fraction * (1 + 1e-14));
    return std::max(first_, (first_ + gained) / multiple_ * multiple_);
  }

 private:
  int64_t full_, first_, steps_, multiple_;
  double exponent_;
};

struct Root : Growth {
  explicit Root(const m3d::Context& context) : Growth(context, context["degree"].number()) {}
};

std::vector<int64_t> rising(const m3d::Option& list) {
  std::vector<int64_t> values;
  for (const m3d::Option& entry : list.list()) {
    if (!values.empty() && entry.integer() <= values.back())
      throw list.error("must rise, but ", entry.integer(), " follows ", values.back());
    values.push_back(entry.integer());
  }
  return values;
}

class Discrete {
 public:
  explicit Discrete(const m3d::Context& context)
      : lengths_(rising(context["lengths"])), ends_(rising(context["steps"])) {
    const int64_t full = context.setting("data.seq_len").integer();
    for (const m3d::Option& length : context["lengths"].list()) check_length(length, full);
    if (lengths_.size() != ends_.size() && lengths_.size() != ends_.size() + 1) {
      throw context["lengths"].error("must have one entry for each of ", context["steps"].path(), " (",
                                     ends_.size(), "), or one more, not ", lengths_.size());
    }
    lengths_.resize(ends_.size() + 1, full);
  }

  int64_t length(const m3d_progress& progress) const {
    return lengths_[std::ranges::lower_bound(ends_, progress.step) - ends_.begin()];
  }

 private:
  std::vector<int64_t> lengths_;
  std::vector<int64_t> ends_;
};

}  // namespace

M3D_CURRICULUM("linear", Growth);
M3D_CURRICULUM("root", Root);
M3D_CURRICULUM("discrete", Discrete);
