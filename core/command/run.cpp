// `m3d run`.

#include <m3d/support/text/words.hpp>
#include <set>

#include "core/command/invocation.hpp"
#include "core/train/divergence.hpp"
#include "core/train/imported_config.hpp"
#include "core/train/memory.hpp"
#include "run.toml.hpp"

namespace m3d::core {
namespace {

/// One line for each reason why kernels of this rank are a last resort.
void announce_slow_kernels(const Rank& rank) {
  std::set<std::string_view> reasons;
  for (const Launch* launch : rank.setup.plan->training_kernels()) {
    const KernelChoice& choice = launch->choice;
    if (choice.kernel->slow == nullptr || !reasons.insert(choice.kernel->slow).second) continue;
    rank.messages.note(fmt::format("slow: {} runs in {}, which {}{}", launch->call.op,
                                   choice.provider->spec().name, choice.kernel->slow,
                                   choice.declined.empty() ? "" : "; not " + listed(choice.declined, "or")));
  }
}

void introduce(const Rank& rank, const os::Launch& launch) {
  const Setup& setup = rank.setup;
  rank.messages.note(
      fmt::format("device: {} ({}), {}{}", setup.device->spec().name, setup.device_facts.description,
                  setup.derived().precision,
                  setup.device_reason.empty() ? "" : "; auto took it: " + setup.device_reason));
  if (launch.ranks > 1) {
    rank.messages.note(fmt::format("ranks: {} on {} ({}, {}): {}", launch.ranks,
                                   counted(rank.world.nodes(), "node"), launch.launcher, rank.world.backend(),
                                   describe_layout(setup)));
  }
  const int64_t all = setup.host.parameters().count();
  const int64_t trained = setup.host.parameters().trained_count();
  rank.messages.note(fmt::format(
      "model: {} with {} parameters{}, in {}{}", setup.model->spec().name, grouped(all),
      trained < all ? fmt::format(" ({} trained)", grouped(trained)) : "",
      byte_size(device_memory(setup, *setup.plan).total()), launch.ranks > 1 ? " on rank 0" : ""));
  rank.messages.note(fmt::format("run: {} steps of {} x {} tokens (micro-batch {}), in {}",
                                 grouped(setup.steps()), setup.options().train.batch, setup.samples->tokens,
                                 setup.plan->micro_batch, setup.options().run.dir.value));
  if (setup.fine_tuning) {
    const int64_t warmup = setup.derived().warmup_steps.value_or(0);
    rank.messages.note(fmt::format(
        "rate: optimizer.lr = {:g}{}, {}; set optimizer.lr to choose your own", setup.learning_rate(),
        warmup > 0 ? fmt::format(" and schedule.warmup_steps = {}", warmup) : "", setup.fine_tuning->reason));
  }
  if (const std::string idle = setup.idle_ranks(); !idle.empty()) rank.messages.note("warning: " + idle);
  announce_slow_kernels(rank);
}

bool must_stop(const Rank& rank, const Caller& caller) {
  const std::chrono::duration<double> limit(rank.setup.options().run.time_limit);
  const bool late = limit.count() > 0 && std::chrono::steady_clock::now() - caller.start >= limit;
  if (late) rank.messages.note("run.time_limit has passed");
  return late || (caller.interrupted && caller.interrupted());
}

void run(const Invocation& invocation) {
  const os::Launch launch = invocation.launch();
  const Setting* until = invocation.options.child("until");
  Setting written = invocation.written_config();
  if (download_pending_source(invocation.installation, written, invocation.messages))
    written = invocation.written_config();
  run_ranks(invocation.installation, written, launch, invocation.messages, [&](const Rank& rank) {
    if (invocation.on_training) invocation.on_training();
    if (rank.setup.mesh.rank == 0) rank.trainer.on_record = invocation.on_metrics;
    introduce(rank, launch);
    try {
      rank.trainer.run(until != nullptr ? until->integer : INT64_MAX,
                       [&] { return must_stop(rank, invocation); });
    } catch (const Diverged& diverged) {
      explain_divergence(rank, diverged);
    }
  });
}

}  // namespace

Command run_command() { return declare_command(run_toml, "run", run); }

}  // namespace m3d::core
