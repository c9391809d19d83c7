// A split's scores, for programs and for people.
#pragma once

#include <m3d/session.hpp>
#include <set>

namespace m3d::eval {

/// What was scored.
struct Subject {
  std::string model;
  std::string split;
  std::string perplexity_of;    ///< The loss whose exponential is a perplexity. Empty if none is.
  std::set<std::string> leaks;  ///< Why the model may have trained on the split.
};

std::string summarize(const Subject& subject, Attributes metrics, bool as_json);

}  // namespace m3d::eval
