// One rank's account of a step, in a form that can travel to another rank.
#pragma once

#include "core/profile/recorder.hpp"

namespace m3d::core {

/// Moves all of a timeline by so many seconds.
void delay(Timeline& timeline, double seconds);

/// An update's collectives start by waiting for the stages that are still in their passes, which is part
/// of the pipeline's bubble. This makes a wait of what lies before `drained`.
void split_off_bubble(Timeline& timeline, double drained);

/// See m3d_rank_profile::totals. The time between the main stream's spans makes it up to `step_seconds`.
std::vector<m3d_span> totals_of(const Timeline& timeline, double step_seconds);

/// A rank's profile with its lists and their texts, as bytes.
std::string pack(const m3d_rank_profile& profile);

/// The same again, on a rank of the same program.
class Ledger {
 public:
  /// It points into `packed`.
  explicit Ledger(const std::string& packed);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger() = default;

  const m3d_rank_profile& profile() const { return profile_; }

 private:
  m3d_rank_profile profile_{};
  std::vector<m3d_span> spans_;
};

}  // namespace m3d::core
