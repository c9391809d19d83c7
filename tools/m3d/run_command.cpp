// `m3d run`.

#include <stdio_ext.h>

#include <m3d/support/text/words.hpp>
#include <set>

#include "core/run/imported_config.hpp"
#include "core/run/memory.hpp"
#include "tools/m3d/commands.hpp"
#include "tools/m3d/divergence.hpp"
#include "tools/m3d/interruption.hpp"

namespace m3d::cli {
namespace {

/// One line for each reason why kernels of this rank are a last resort.
void announce_slow_kernels(const Rank& rank) {
  std::set<std::string_view> reasons;
  for (const core::Launch* launch : rank.setup.plan->training_kernels()) {
    const core::KernelChoice& choice = launch->choice;
    if (choice.kernel->slow == nullptr || !reasons.insert(choice.kernel->slow).second) continue;
    rank.messages.note(fmt::format(
        "slow: {} runs in {}, which {}{}", launch->call.op, choice.provider->spec().name, choice.kernel->slow,
        choice.declined.empty() ? "" : "; not " + m3d::listed(choice.declined, "or")));
  }
}

void introduce(const Rank& rank, const Launch& launch) {
  const core::Setup& setup = rank.setup;
  const core::Setting& resolved = setup.config();
  rank.messages.note(
      fmt::format("device: {} ({}), {}{}", setup.device->spec().name, setup.device_facts.description,
                  resolved.at("run.precision").text,
                  setup.device_reason.empty() ? "" : "; auto took it: " + setup.device_reason));
  if (launch.ranks > 1) {
    rank.messages.note(fmt::format("ranks: {} on {} node{} ({}, {}): {}", launch.ranks, rank.world.nodes(),
                                   rank.world.nodes() > 1 ? "s" : "", launch.launcher, rank.world.backend(),
                                   describe_layout(setup)));
  }
  const int64_t all = setup.host.parameters().count();
  const int64_t trained = setup.host.parameters().trained_count();
  rank.messages.note(fmt::format(
      "model: {} with {} parameters{}, in {}{}", setup.model->spec().name, m3d::grouped(all),
      trained < all ? fmt::format(" ({} trained)", m3d::grouped(trained)) : "",
      m3d::byte_size(core::device_memory(setup, *setup.plan).total()), launch.ranks > 1 ? " on rank 0" : ""));
  rank.messages.note(fmt::format("run: {} steps of {} x {} tokens (micro-batch {}), in {}",
                                 m3d::grouped(resolved.at("train.steps").integer),
                                 resolved.at("train.batch").integer, setup.samples->tokens,
                                 setup.plan->micro_batch, resolved.at("run.dir").text));
  if (const std::string rate = setup.fine_tuning.describe(resolved); !rate.empty()) rank.messages.note(rate);
  if (const std::string idle = setup.idle_ranks(); !idle.empty()) rank.messages.note("warning: " + idle);
  announce_slow_kernels(rank);
}

void train(const Rank& rank, int64_t until) {
  const double time_limit = rank.setup.config().at("run.time_limit").number;
  try {
    rank.trainer.run(until, [&] { return is_interrupted(time_limit, rank.messages); });
  } catch (const core::Diverged& diverged) {
    explain_divergence(rank, diverged);
  }
}

}  // namespace

void run_command(const Invocation& invocation) {
  survive_failed_writes();
  const Launch launch = invocation.launch();
  const core::Setting* until = invocation.options.child("until");
  core::Setting written = invocation.written_config();
  if (core::download_pending_source(invocation.installation, written, invocation.messages))
    written = invocation.written_config();
  run_ranks(invocation.installation, written, launch, invocation.messages, [&](const Rank& rank) {
    catch_signals();
    introduce(rank, launch);
    train(rank, until != nullptr ? until->integer : INT64_MAX);
  });
  // What a plugin has printed is no result of the run, so it may be lost.
  if (std::fflush(stdout) != 0) __fpurge(stdout);
}

}  // namespace m3d::cli
