#include "tools/m3d/ranks.hpp"

#include <condition_variable>
#include <latch>
#include <utility>

#include "core/run/imported_config.hpp"
#include "core/run/memory.hpp"
#include "tools/m3d/judge.hpp"
#include "tools/m3d/profiling/profiling.hpp"

namespace m3d::cli {
namespace {

/// Is told of a rank's error before the other ranks are.
using Report = std::function<void(const core::Error& error, bool everywhere)>;

/// What every rank of a job does.
struct Work {
  const core::Installation& installation;
  const core::Setting& written;
  core::Purpose purpose;
  const std::function<void(const Seated&)>& body;
};

/// The least change with which this rank's plan fits its device, or "". The setup is of no use afterwards.
std::string settings_that_fit(core::Setup& setup) {
  std::string& recompute = setup.host.config().at("train.recompute").text;
  if (setup.plan->memory().state() > setup.device_facts.free_bytes) return "";
  const int64_t largest = setup.plan->micro_batch;
  for (const bool more_recomputation : {false, true}) {
    if (more_recomputation && std::exchange(recompute, "full") == "full") break;
    for (int64_t size = largest; size > 0; size /= 2) {
      setup.plan = std::make_unique<core::Plan>(setup.blueprint(setup.mesh.rank), size);
      if (!core::memory_shortage(setup).empty()) continue;
      return fmt::format("--set train.micro_batch={}{}", size,
                         more_recomputation ? " --set train.recompute=full" : "");
    }
  }
  return "";
}

core::Trainer& start_trainer(const Seated& rank) {
  core::Setup& setup = rank.setup;
  try {
    return rank.keep<core::Trainer>(setup, rank.world);
  } catch (const core::Error& error) {
    const std::string settings = core::memory_shortage(setup).empty() ? "" : settings_that_fit(setup);
    if (settings.empty()) throw;
    throw core::bad_input("{}\n{} fits with {}", error.what(),
                          setup.mesh.ranks() > 1 ? fmt::format("rank {}", setup.mesh.rank) : "it", settings);
  }
}

/// The run's folder if all ranks must see it, which they must to save checkpoints. Otherwise "".
std::string shared_folder(const core::Setting& config, core::Purpose purpose) {
  // A key with an error is absent, and is reported once the ranks have met.
  const bool known = config.find("checkpoint.every") != nullptr && config.find("checkpoint.at") != nullptr;
  const bool saves = purpose == core::Purpose::train && (!known || core::SaveSchedule(config).saves());
  return saves ? core::run_folder(config) : "";
}

/// Returns the rank's status.
m3d_status run_rank(const Work& work, m3d_job job, core::Messages& shown, const Report& report) {
  core::Messages muted(nullptr);
  core::Messages& messages = job.rank == 0 ? shown : muted;
  // These outlive the abort, since ending a stream may wait for other ranks.
  std::optional<core::Config> config;
  std::optional<core::World> world;
  std::optional<core::Setup> setup;
  std::vector<std::shared_ptr<void>> kept;
  core::Reasons reasons;
  const m3d_status status = core::serve(reasons.sink(), [&] {
    config.emplace(work.installation, work.written);
    warn_about(config->catalog, messages);
    if (const core::Setting* timeout = config->root.find("run.timeout")) stop_with_launcher(timeout->number);
    const std::string folder = shared_folder(config->root, work.purpose);
    job.folder = folder.empty() ? nullptr : folder.c_str();
    world.emplace(*config, messages, job);
    world->together([&] { setup.emplace(*config, messages, work.purpose, world->rank_info()); });
    work.body({*world, *setup, messages, kept});
  });
  if (status != M3D_OK) {
    const bool everywhere = world && world->failed_together();
    report(core::Error(status, reasons.text()), everywhere);
    if (world && !everywhere) world->abort(status, fmt::format("rank {}: {}", job.rank, reasons.text()));
  }
  while (!kept.empty()) kept.pop_back();
  return status;
}

/// A rank that is stuck, as on a disk that does not answer, cannot be joined. So unless this thread is ended
/// within seconds, it prints the error and ends the process.
std::jthread end_soon(const core::Error& error, core::Messages& messages) {
  return std::jthread([error, &messages](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    const auto ended = [&] { return stop.stop_requested(); };
    if (std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(5), ended)) return;
    messages.note(error.what());
    std::_Exit(error.status() == M3D_FAILED ? 1 : 2);
  });
}

void run_threads(const Work& work, int ranks, core::Messages& messages) {
  // The time that threads take to meet grows with the square of their number, and a mistake should not wait.
  if (ranks > 16) {
    core::Messages muted(nullptr);
    core::Config config(work.installation, work.written);
    const core::Setup trial(config, muted, work.purpose, {0, ranks, 0, ranks, 1});
  }
  void* shared = nullptr;
  std::mutex mutex;
  std::optional<core::Error> first;
  std::jthread deadline;
  const auto run = [&](int rank) {
    run_rank(work, {sizeof(m3d_job), "threads", rank, ranks, rank, 0, 0, &shared}, messages,
             [&](const core::Error& error, bool everywhere) {
               const std::lock_guard lock(mutex);
               if (first) return;
               first = error;
               if (!everywhere) deadline = end_soon(error, messages);
             });
  };
  // No rank starts unless all can.
  std::latch gate(1);
  std::vector<std::jthread> others;
  bool all_started = true;
  try {
    for (int rank = 1; rank < ranks; ++rank) {
      others.emplace_back([&, rank] {
        gate.wait();
        if (all_started) run(rank);
      });
    }
  } catch (const std::system_error& error) {
    all_started = false;
    first = core::bad_input("cannot start {} ranks ({}); lower --ranks", ranks, error.what());
  }
  gate.count_down();
  if (all_started) run(0);
  others.clear();
  if (first) throw core::Error(*first);
}

}  // namespace

void seat_ranks(const core::Installation& installation, const core::Setting& written, const Launch& launch,
                core::Purpose purpose, core::Messages& messages,
                const std::function<void(const Seated&)>& body) {
  const Work work{installation, written, purpose, body};
  if (launch.launcher == "threads") return run_threads(work, launch.ranks, messages);
  const m3d_job job{sizeof(m3d_job), launch.launcher.c_str(), launch.rank, launch.ranks, launch.local_rank};
  const m3d_status status = run_rank(work, job, messages, [&](const core::Error& error, bool everywhere) {
    if (!everywhere) messages.note(fmt::format("rank {}: {}", launch.rank, error.what()));
    if (everywhere && launch.rank == 0) messages.note(error.what());
    // The others are about to time out too, and an abort would end them before they say where.
    if (!everywhere && std::string_view(error.what()).find("(run.timeout)") != std::string_view::npos)
      std::this_thread::sleep_for(std::chrono::seconds(3));
  });
  if (status != M3D_OK) throw core::Error(status, "");
}

void run_ranks(const core::Installation& installation, const core::Setting& written, const Launch& launch,
               core::Messages& messages, const std::function<void(const Rank&)>& body) {
  seat_ranks(installation, written, launch, core::Purpose::train, messages, [&](const Seated& rank) {
    auto& profiling = rank.keep<std::optional<Profiling>>();
    core::Trainer& trainer = start_trainer(rank);
    if (!rank.setup.profilers.empty()) profiling.emplace(rank.setup, rank.world, trainer);
    rank.keep<Judge>(rank.setup, rank.world).watch(trainer);
    body({rank.world, rank.setup, trainer, rank.messages});
  });
}

void warn_about(const core::Catalog& catalog, core::Messages& messages) {
  for (const std::string& problem : catalog.problems())
    messages.note("warning: a plugin is left out: " + problem);
}

std::string describe_layout(const core::Setup& setup) {
  const auto& [tensor, data, stages] = setup.mesh.size;
  return fmt::format("tensor {}{} x pipeline {}{} x data {} ({})", tensor,
                     tensor > 1 && setup.mesh.sequence ? " (with sequence)" : "", stages,
                     stages > 1 ? " (" + setup.pipeline->spec().name + ")" : "", data,
                     setup.sharder->spec().name);
}

}  // namespace m3d::cli
