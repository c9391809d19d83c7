// Starting this process's ranks, checking that all ranks agree, and ending them when one fails.
#pragma once

#include <m3d/support/os/launcher.hpp>

#include "core/train/trainer.hpp"

namespace m3d::core {

/// A rank that has its components and its plan.
struct SetUpRank {
  World& world;
  Setup& setup;
  Messages& messages;  ///< Only rank 0's are shown.
  std::vector<std::shared_ptr<void>>& kept;

  /// Makes something that outlives the rank's abort, as all that has a stream must: ending one may wait for
  /// other ranks. The last to be made is the first to end.
  template <class T, class... Arguments>
  T& keep(Arguments&&... arguments) const {
    return *static_cast<T*>(
        kept.emplace_back(std::make_shared<T>(std::forward<Arguments>(arguments)...)).get());
  }
};

/// A rank that is ready for its first step.
struct Rank : SetUpRank {
  Trainer& trainer;
};

/// Calls `body` for this process's rank, or for each on its own thread if the launcher is "threads".
/// An error on any rank ends them all. If it has been printed already, it is Reported.
void set_up_ranks(const Installation& installation, const Setting& written, const os::Launch& launch,
                  Purpose purpose, Messages& messages, const std::function<void(const SetUpRank&)>& body);
/// The same, for training.
void run_ranks(const Installation& installation, const Setting& written, const os::Launch& launch,
               Messages& messages, const std::function<void(const Rank&)>& body);

/// The ranks that a launcher started, or else `asked` threads, or if that is 0, `threads`.
os::Launch choose_launch(int64_t asked, int threads);
/// The fewest ranks that a config's layout needs.
int fewest_ranks(const Setting& written);

void warn_about(const Catalog& catalog, Messages& messages);

/// "tensor 2 with sequence x pipeline 2 (1f1b) x data 2 (zero3)".
std::string describe_layout(const Setup& setup);

/// Makes sure that all ranks run the same and that it fits, settles the micro-batch, and joins the groups.
void agree(Setup& setup, World& world);

}  // namespace m3d::core
