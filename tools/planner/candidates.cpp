#include "tools/planner/candidates.hpp"

#include <bit>
#include <m3d/support/text/words.hpp>

#include "core/distributed/pipeline_stages.hpp"

namespace m3d::planning {
namespace {

using core::Setting;

/// What a schedule's option of this name is tried with.
constexpr const char* chunks_option = "chunks";
constexpr std::array chunk_counts{2, 3, 4, 6, 8};

const Setting* on_command_line(const Setting& written, const char* key) {
  const Setting* found = written.find(key);
  if (found == nullptr) return nullptr;
  const auto given = [](const Setting& setting) { return setting.place.command_line; };
  return given(*found) || std::ranges::any_of(found->children, given) ? found : nullptr;
}

/// Sets aside what the file says of the keys that are searched, since it may be what does not work.
std::vector<std::string> neutral_assignments(const Setting& written) {
  std::vector<std::string> assignments;
  for (const auto& [key, value] :
       {std::pair{"parallel.tensor", "1"}, {"parallel.pipeline", "1"}, {"train.micro_batch", "1"}}) {
    if (on_command_line(written, key) == nullptr) assignments.push_back(fmt::format("{}={}", key, value));
  }
  return assignments;
}

/// The ranks that the sizes given with --set need together. If that makes no sense, all, for Setup to refuse.
int held_ranks(const Setting& written, int ranks) {
  int64_t group = 1;
  for (const char* key : {"parallel.tensor", "parallel.pipeline"}) {
    if (const Setting* size = on_command_line(written, key))
      group *= std::clamp<int64_t>(size->integer, 1, ranks + 1);
  }
  return ranks % group == 0 ? static_cast<int>(group) : ranks;
}

m3d_residence residence_of_largest(const core::Component& sharder, const core::Parameters& parameters) {
  m3d_residence residence{.size = sizeof(m3d_residence)};
  if (parameters.all().empty()) return residence;
  const auto size = [](const core::Parameter& each) { return each.constant() ? 0 : each.elements(); };
  const core::Parameter& largest = *std::ranges::max_element(parameters.all(), {}, size);
  sharder.call(&m3d_sharder::place, &largest.declared, &residence);
  return residence;
}

}  // namespace

std::vector<std::string> Choice::assignments() const {
  return {fmt::format("train.micro_batch={}", micro_batch),
          "train.recompute=" + recompute,
          fmt::format("parallel.tensor={}", tensor),
          fmt::format("parallel.sequence={}", sequence),
          fmt::format("parallel.pipeline={}", pipeline),
          "parallel.schedule=" + schedule,
          "parallel.sharding=" + sharding};
}

Candidates::Candidates(const Target& target, int ranks, core::Messages& messages)
    : target_(target),
      ranks_(ranks),
      base_(target, held_ranks(target.written, ranks), neutral_assignments(target.written), messages),
      schedules_(variants("parallel.schedule", M3D_PIPELINE_KIND)),
      sharders_(variants("parallel.sharding", M3D_SHARDER_KIND)) {
  for (Variant& sharder : sharders_)
    sharder.residence = residence_of_largest(*sharder.component, base_.setup.host.parameters());
}

const Setting* Candidates::held(const char* key) const { return on_command_line(target_.written, key); }

std::vector<int> Candidates::sizes(const char* key, int ranks) const {
  const Setting* given = held(key);
  std::vector<int> all;
  for (int size = 1; size <= ranks; ++size) {
    if (ranks % size == 0 && (given == nullptr || given->integer == size)) all.push_back(size);
  }
  return all;
}

/// The one that --set gives, or else every one that is installed, the config's own first.
std::vector<Candidates::Variant> Candidates::variants(const char* key, const char* interface_name) {
  core::Host& host = base_.setup.host;
  const Setting& own = host.config().root.at(key);
  std::vector<Variant> all;
  if (const Setting* given = held(key)) {
    all.push_back({given->str(), host.create(interface_name, own)});
    return all;
  }
  std::vector<const core::ComponentSpec*> specs = host.catalog().of_kind(own.component->kind);
  std::stable_partition(specs.begin(), specs.end(),
                        [&](const core::ComponentSpec* spec) { return spec == own.component; });
  for (const core::ComponentSpec* spec : specs) {
    try {
      Setting choice = host.choose(interface_name, spec->name);
      if (choice.child(chunks_option) == nullptr) {
        all.push_back({in_quotes(spec->name), host.create(interface_name, choice)});
        continue;
      }
      for (const int chunks : chunk_counts) {
        choice.set(chunks_option, Setting::of_integer(chunks));
        all.push_back({fmt::format("{{ type = {}, {} = {} }}", in_quotes(spec->name), chunks_option, chunks),
                       host.create(interface_name, choice)});
      }
    } catch (const core::Error& error) {
      host.messages().note(fmt::format("note: the search leaves out {}: {}", spec->name, error.what()));
    }
  }
  return all;
}

/// Those that divide a rank's share of the batch, and powers of two for a share that has few divisors.
std::vector<int64_t> Candidates::micro_batches(int64_t rank_batch) const {
  if (const Setting* given = held("train.micro_batch"); given != nullptr && given->integer > 0)
    return {std::min(given->integer, rank_batch)};
  const core::Setup& setup = base_.setup;
  const int64_t most = std::clamp<int64_t>(
      setup.device_facts.micro_batch_tokens / std::max<int64_t>(setup.samples->tokens, 1), 1, rank_batch);
  std::vector<int64_t> all;
  for (int64_t size = 1; size <= most; ++size) {
    if (rank_batch % size == 0 || std::has_single_bit(static_cast<uint64_t>(size))) all.push_back(size);
  }
  return all;
}

/// A real plan splits the global graph, so the chunks hardly depend on which cost is asked about first.
const std::vector<int>& Candidates::segment_chunks(const Choice& choice, const ModelCost& model_cost,
                                                   int count) {
  std::vector<int>& known = segment_chunks_[{choice.recompute, count}];
  if (!known.empty()) return known;
  std::vector<double> costs(model_cost.segments.size());
  std::ranges::transform(model_cost.segments, costs.begin(), &Segment::seconds);
  return known = core::balance(costs, count);
}

Probes Candidates::probe(int tensor) const {
  core::Messages muted(nullptr);
  Planner planner(target_, tensor,
                  {fmt::format("parallel.tensor={}", tensor), "parallel.pipeline=1", "train.micro_batch=1"},
                  muted);
  if (held("parallel.sharding") == nullptr) {  // The file's options, such as offloading, are not kept.
    core::Host& host = planner.setup.host;
    planner.setup.sharder =
        host.create(M3D_SHARDER_KIND, host.choose(M3D_SHARDER_KIND, planner.setup.sharder->spec().name));
  }
  Probes all;
  for (const bool sequence : {false, true}) {
    const Setting* given = held("parallel.sequence");
    if (given != nullptr ? sequence != (given->integer != 0) : sequence && tensor == 1) continue;
    for (const auto& [recompute, mode] : {std::pair{"none", core::Recompute::none},
                                          {"selective", core::Recompute::selective},
                                          {"full", core::Recompute::full}}) {
      if (given = held("train.recompute"); given != nullptr && given->text != recompute) continue;
      core::PlanSpec plan_spec = planner.setup.plan_spec(0);
      plan_spec.recompute = mode;
      plan_spec.mesh.sequence = sequence;
      all.emplace_back(Choice{.tensor = tensor, .sequence = sequence, .recompute = in_quotes(recompute)},
                       Probe(plan_spec, base_.hardware));
    }
  }
  return all;
}

void Candidates::add(const Probes& probes, std::vector<Candidate>& all) {
  for (const auto& [choice, probe] : probes) add_meshes(probe, choice, all);
}

void Candidates::add_meshes(const Probe& probe, Choice choice, std::vector<Candidate>& all) {
  const int64_t batch = base_.setup.options().train.batch;
  std::map<int64_t, ModelCost> outlines;  // The tensor group lies alike in every mesh.
  for (const int stages : sizes("parallel.pipeline", ranks_ / choice.tensor)) {
    const core::Mesh mesh{{choice.tensor, ranks_ / choice.tensor / stages, stages}, 0, choice.sequence};
    if (mesh.size[core::data_axis] > batch) continue;  // Some ranks would have no sample.
    const CostModel model(base_.hardware, base_.setup.plan->store.dtype(), mesh);
    choice.pipeline = stages;
    for (const int64_t size : micro_batches(rounded_up(batch, mesh.size[core::data_axis]))) {
      choice.micro_batch = size;
      if (!outlines.contains(size)) outlines[size] = probe.at(size, model);
      add_arrangements(outlines[size], mesh, choice, all);
    }
  }
}

void Candidates::add_arrangements(const ModelCost& model_cost, const core::Mesh& mesh, Choice choice,
                                  std::vector<Candidate>& all) {
  const CostModel model(base_.hardware, base_.setup.plan->store.dtype(), mesh);
  const int stages = choice.pipeline;
  const int data = mesh.size[core::data_axis];
  const int64_t count = rounded_up(base_.setup.options().train.batch, data * choice.micro_batch);
  for (const Variant& schedule : std::span(schedules_).first(stages > 1 ? schedules_.size() : 1)) {
    const core::Component& order = *schedule.component;
    const int64_t chunks = stages > 1 ? core::chunks_of(order) : 1;
    if (stages * chunks > std::ssize(model_cost.segments)) continue;
    auto& in_flight = in_flight_[{schedule.toml, stages, count}];
    if (stages > 1 && in_flight[0].empty()) {
      in_flight = {most_in_flight(order, {sizeof(m3d_stage), stages, 0, count}),
                   most_in_flight(order, {sizeof(m3d_stage), stages, stages - 1, count})};
    }
    Arrangement arrangement{
        mesh,     {}, count, chunks, segment_chunks(choice, model_cost, static_cast<int>(stages * chunks)),
        in_flight};
    choice.schedule = schedule.toml;
    for (const Variant& sharder : std::span(sharders_).first(data > 1 ? sharders_.size() : 1)) {
      choice.sharding = sharder.toml;
      arrangement.residence = sharder.residence;
      all.push_back({choice, guess(model_cost, arrangement, model)});
    }
  }
}

}  // namespace m3d::planning
