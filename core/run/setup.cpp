#include "core/run/setup.hpp"

#include <m3d/curriculum.h>
#include <m3d/importer.h>
#include <m3d/inventory.h>
#include <m3d/layer.h>
#include <m3d/logger.h>
#include <m3d/optimizer.h>
#include <m3d/profiler.h>
#include <m3d/task.h>

#include <algorithm>
#include <m3d/support/checkpoint/identity.hpp>
#include <m3d/support/text/words.hpp>
#include <numeric>

#include "core/checkpoint/earlier_defaults.hpp"
#include "core/config/resolver.hpp"
#include "core/registry/library.hpp"
#include "core/run/imported_config.hpp"

namespace m3d::core {
namespace {

const m3d_parameter* parameter_with_id(const m3d_context* context, m3d_parameter_id id) {
  const std::deque<Parameter>& all = static_cast<Component*>(context->host)->host().parameters().all();
  return id > 0 && id <= all.size() ? &all[id - 1].declared : nullptr;
}

constexpr m3d_inventory inventory{sizeof(m3d_inventory), parameter_with_id};

/// Throws if a library that a device's kernels need is missing.
void load_providers(const Catalog& catalog, const std::string& device) {
  for (const ComponentSpec* spec : catalog.of_kind("kernels")) {
    if (spec->priority() > 0 && spec->provided("device") == device) load_plugin(spec->folder);
  }
}

}  // namespace

Setup::Setup(Config& config, Messages& messages, Purpose purpose, const RankInfo& rank_info)
    : host(config.catalog, config.root, messages, rank_info.cores), purpose_(purpose) {
  Findings& findings = config.findings;
  Setting& root = host.config();
  host.services[M3D_INVENTORY] = &inventory;
  if (root.find("run.dir") == nullptr) root.at("run").set("dir", Setting::of_text(run_folder(root)));
  if (purpose == Purpose::train && rank_info.rank == 0 && !root.at("run.dir").given)
    findings.attempt([&] { checkpoint::require_owner(root.at("run.dir").text, root.place.source); });
  if (purpose == Purpose::train || !is_foreign_run(root))
    keep_earlier_defaults(root, root.at("run.dir").text, rank_info.rank);
  findings.attempt([&] { arrange_ranks(rank_info); });
  findings.attempt([&] { choose_device(rank_info); });
  findings.attempt([&] { sharder = create(M3D_SHARDER_KIND, "parallel.sharding"); });
  findings.attempt([&] { pipeline = create(M3D_PIPELINE_KIND, "parallel.schedule"); });
  create_data(findings);
  // Without these the model cannot be built, but stand-ins let it report errors of its own.
  if (!findings.all().empty()) {
    if (root.find("tokenizer.vocab") == nullptr)
      root.set("tokenizer", {}).set("vocab", Setting::of_integer(1));
    if (root.find("data.seq_len") == nullptr) root.set("data", {}).set("seq_len", Setting::of_integer(1));
  }
  findings.attempt([&] { model = create(M3D_LAYER_KIND, "model"); });
  host.parameters().freeze_beside_adapters();  // The task's head comes later, and so is trained.
  if (const Setting* from = root.find("model.from"); from != nullptr && root.find("model.vocab") != nullptr) {
    findings.attempt([&] { create_importer(host, *from)->call(&m3d_importer::check); });
  }
  if (model) findings.attempt([&] { task = create(M3D_TASK_KIND, "task", "head"); });
  fine_tuning.choose_rate(root, host.parameters());
  findings.attempt([&] { optimizer = create(M3D_OPTIMIZER_KIND, "optimizer"); });
  if (dataset && root.at("data.seq_len").given)
    findings.attempt([&] { curriculum = create(M3D_CURRICULUM_KIND, "curriculum"); });
  findings.attempt([&] { resolve_length(findings); });
  loggers = create_each(M3D_LOGGER_KIND, "run.loggers", findings);
  profilers = create_each(M3D_PROFILER_KIND, "run.profilers", findings);
  if (findings.all().empty() && !task)
    findings.add(root.place, "task.type is required with this model and data");
  findings.raise(root.place.source);

  sample_length_ = root.at("data.seq_len").integer;
  const std::string borrowed = device->spec().provided("kernels");
  kernels = std::make_unique<KernelChooser>(host, borrowed.empty() ? device->spec().name : borrowed);
  plan = choose_plan(blueprint(mesh.rank), device_facts);
}

Blueprint Setup::blueprint(int rank) {
  return {host,
          ops,
          *kernels,
          *model,
          *task,
          *optimizer,
          *sharder,
          *pipeline,
          *samples,
          choose_precision(),
          {mesh.size, rank, mesh.sequence},
          purpose_ != Purpose::evaluate};
}

void Setup::set_micro_batch(int64_t size) {
  host.config().at("train.micro_batch").integer = size;
  if (size != plan->micro_batch) plan = std::make_unique<Plan>(blueprint(mesh.rank), size);
}

void Setup::arrange_ranks(const RankInfo& rank_info) {
  Setting* parallel = host.config().find("parallel");
  const auto value = [&](const char* key) {
    return parallel->child(key) != nullptr ? parallel->at(key).integer : 1;
  };
  if (parallel == nullptr) return;
  parallel->set("local_rank", Setting::of_integer(rank_info.local_rank));
  parallel->set("local_sharers", Setting::of_integer(rank_info.sharers));
  const auto tensor = static_cast<int>(value("tensor"));
  const auto stages = static_cast<int>(value("pipeline"));
  const int group = tensor * stages;
  if (rank_info.ranks % group != 0) {
    const int fewer = std::gcd(tensor, rank_info.ranks);
    throw bad_input(
        "{}.tensor ({}) x pipeline ({}) needs a multiple of {} ranks, but there {}; start {}, as with "
        "--ranks, or try "
        "tensor = {} and pipeline = {}",
        parallel->where(), tensor, stages, group,
        rank_info.ranks == 1 ? "is 1" : fmt::format("are {}", rank_info.ranks),
        std::max((rank_info.ranks + group / 2) / group, 1) * group, fewer,
        std::gcd(stages, rank_info.ranks / fewer));
  }
  mesh = {{tensor, rank_info.ranks / group, stages}, rank_info.rank, value("sequence") != 0};
  parallel->set("data", Setting::of_integer(mesh.size[data_axis]));
}

/// A section whose errors are already known is left out.
std::unique_ptr<Component> Setup::create(const char* interface_name, const std::string& section,
                                         const std::string& path) {
  Setting* choice = host.config().find(section);
  if (choice == nullptr || choice->component == nullptr || choice->incomplete) return nullptr;
  derive_defaults(*choice, host.config());
  // A head is as wide as the model, and has its kind of norm, so a task sees the model's options.
  const m3d_option* inherited = section == "task" ? model->context()->options : nullptr;
  return host.create(interface_name, *choice, inherited, path);
}

std::vector<std::unique_ptr<Component>> Setup::create_each(const char* interface_name,
                                                           const std::string& list, Findings& findings) {
  std::vector<std::unique_ptr<Component>> made;
  // The list is absent if a component of its default is not installed, which is a finding already.
  const Setting* chosen = config().find(list);
  for (const Setting& choice : chosen != nullptr ? chosen->children : std::vector<Setting>()) {
    if (std::ranges::any_of(made, [&](const auto& other) { return &other->spec() == choice.component; }))
      findings.add(choice.place, list + " names " + in_quotes(choice.component->name) + " twice");
    if (!choice.incomplete) findings.attempt([&] { made.push_back(host.create(interface_name, choice)); });
  }
  return made;
}

void Setup::choose_device(const RankInfo& rank_info) {
  Setting* choice = host.config().find("run.device");
  if (choice == nullptr) return;
  device = create(M3D_DEVICE_KIND, "run.device");
  if (choice->component == nullptr) {
    std::vector<std::string> reasons;
    std::vector<const ComponentSpec*> candidates = host.catalog().of_kind("device");
    std::erase_if(candidates, [](const ComponentSpec* spec) { return spec->priority() <= 0; });
    for (const ComponentSpec* spec : candidates) {
      if (device) break;
      try {
        const Setting candidate = host.choose(M3D_DEVICE_KIND, spec->name);
        std::unique_ptr<Component> made = host.create(M3D_DEVICE_KIND, candidate);
        if (spec != candidates.back()) load_providers(host.catalog(), spec->name);
        device = std::move(made);
        host.config().at("run").set("device", candidate);
      } catch (const Error& error) {
        reasons.push_back(fmt::format("not {} ({})", spec->name, error.what()));
      }
    }
    if (!device)
      throw bad_input("no device can be used: {}",
                      reasons.empty() ? "none is installed" : listed(reasons, "and"));
    const bool alone = host.catalog().of_kind("device").size() == 1;
    device_reason = !reasons.empty() ? listed(reasons, "and")
                    : alone          ? "the only one installed"
                                     : "the best one installed";
  }
  if (device) device->call(&m3d_device::describe, &device_facts);
  if (device_facts.shared_by_node == 0) return;
  device_facts.memory_bytes /= rank_info.ranks_on_node;
  device_facts.free_bytes /= rank_info.ranks_on_node;
}

void Setup::create_data(Findings& findings) {
  // With a stand-in for a missing length, the dataset can still report its other errors.
  if (Setting* data = host.config().find("data");
      data != nullptr && data->component != nullptr && data->child("seq_len") == nullptr) {
    data->set("seq_len", Setting::of_integer(1));
    data->incomplete = std::ranges::any_of(data->children, &Setting::incomplete) ||
                       std::ranges::any_of(data->component->options, [&](const OptionSpec& option) {
                         return option.required && data->child(option.name) == nullptr;
                       });
  }
  findings.attempt([&] { create_dataset(); });

  Findings absent;
  const Setting* section = config().find("tokenizer");
  if (section != nullptr && (section->given || (samples != nullptr && samples->needs_tokenizer != 0))) {
    const bool optional = purpose_ == Purpose::plan && config().find("model.vocab") != nullptr;
    (optional ? absent : findings).attempt([&] { create_tokenizer(); });
  }
  const Setting* vocab = config().find("model.vocab");
  if (tokenizer && vocab != nullptr && vocab->integer < config().at("tokenizer.vocab").integer) {
    findings.add(
        vocab->place,
        fmt::format(
            "model.vocab ({}) is smaller than the tokenizer's {}; leave it out to take the tokenizer's",
            vocab->integer, config().at("tokenizer.vocab").integer));
  }
  Findings of_data;
  if (dataset) of_data.attempt([&] { dataset->call(&m3d_dataset::check); });
  for (const std::string& finding : of_data.all()) {
    // A message about a data file also points at the line that named the file.
    const Setting& source = config().at(config().find("data.path") != nullptr ? "data.path" : "data");
    const bool placed = finding.starts_with(config().place.source + ":") || finding.starts_with("--set:");
    (purpose_ == Purpose::plan ? absent : findings).add(placed ? Place() : source.place, finding);
  }
  absences = absent.all();
}

void Setup::create_dataset() {
  std::unique_ptr<Component> made = create(M3D_DATASET_KIND, "data");
  if (!made) return;
  const m3d_sample_layout* given = nullptr;
  made->call(&m3d_dataset::layout, &given);
  if (given == nullptr) throw failure("the dataset {} gave no layout", in_quotes(made->spec().name));
  samples = &full_samples_.emplace(*given, config().at("data.seq_len").integer).layout();
  dataset = std::move(made);
  host.config().at("data").set("sample_tokens", Setting::of_integer(samples->tokens));
}

void Setup::create_tokenizer() {
  tokenizer = create(M3D_TOKENIZER_KIND, "tokenizer");
  if (!tokenizer) return;
  m3d_vocabulary vocabulary{sizeof(m3d_vocabulary), 0, 0, -1, -1, -1, -1, -1};
  tokenizer->call(&m3d_tokenizer::describe, &vocabulary);
  host.config().at("tokenizer").set("vocab", Setting::of_integer(vocabulary.count));
  host.config()
      .at("tokenizer")
      .set("fingerprint", Setting::of_text(fmt::format("{:016x}", vocabulary.fingerprint)));
}

void Setup::resolve_length(const Findings& findings) {
  Setting& train = host.config().at("train");
  const auto is_length = [](const Setting& key) {
    return key.key == "steps" || key.key == "tokens" || key.key == "epochs";
  };
  // A length on the command line takes the place of the file's, whatever its unit.
  if (std::ranges::any_of(train.children,
                          [&](const Setting& key) { return is_length(key) && key.place.command_line; })) {
    std::erase_if(train.children,
                  [&](const Setting& key) { return is_length(key) && !key.place.command_line; });
  }
  const auto lengths = std::ranges::count_if(train.children, is_length);
  if (lengths > 1) throw bad_input("{} takes only one of steps, tokens and epochs", train.where());
  const bool length_was_written = std::ranges::any_of(findings.all(), [](const std::string& finding) {
    const auto names = [&](const char* key) { return finding.find(key) != std::string::npos; };
    return names(": train.steps ") || names(": train.tokens ") || names(": train.epochs ");
  });
  if (lengths == 0 && purpose_ == Purpose::train && !length_was_written) {
    throw bad_input("{}.steps is required, or else train.tokens or train.epochs", train.where());
  }
  if (const Setting* steps = train.child("steps")) return set_steps(steps->integer);
  if (train.child("tokens") == nullptr || train.child("batch") == nullptr || samples == nullptr) {
    // The length is not known yet, but the schedule's own errors can be.
    if (const Setting* choice = config().find("schedule"); choice != nullptr && !choice->incomplete)
      host.create(M3D_SCHEDULE_KIND, *choice);
    return;
  }
  if (lengths_vary())
    throw bad_input("{} does not suit samples that vary in length; use steps or epochs",
                    train.at("tokens").where());
  set_steps_by_tokens(0, 0);
}

void Setup::set_steps_by_tokens(int64_t steps, int64_t tokens) {
  const Setting& train = config().at("train");
  const int64_t wanted = train.at("tokens").integer;
  const int64_t full = config().at("data.seq_len").integer;
  const int64_t step_tokens = train.at("batch").integer * samples->tokens;
  for (int64_t length = 0; tokens < wanted && (length = length_at(steps + 1, tokens)) < full; ++steps) {
    tokens += step_tokens / full * length;
  }
  set_steps(steps + (std::max<int64_t>(wanted - tokens, 0) + step_tokens - 1) / step_tokens);
}

void Setup::set_steps(int64_t steps) {
  if (const Setting* known = config().find("train.steps"); known == nullptr || known->integer != steps)
    host.config().at("train").set("steps", Setting::of_integer(steps));
  if (Setting* choice = host.config().find("schedule")) {
    *choice = written_schedule_.emplace(written_schedule_.value_or(*choice));
    fine_tuning.set_warmup(*choice, steps);
  }
  schedule = create(M3D_SCHEDULE_KIND, "schedule");
}

int64_t Setup::length_at(int64_t step, int64_t tokens) const {
  const int64_t full = config().at("data.seq_len").integer;
  if (!curriculum) return full;
  const m3d_progress progress{sizeof(m3d_progress), step, tokens, 0};
  int64_t length = 0;
  curriculum->call(&m3d_curriculum::length, &progress, &length);
  if (length < 1 || length > full)
    throw failure("the curriculum gave the length {}, which is not from 1 to {}", length, full);
  return length;
}

int64_t Setup::sample_length(m3d_split split, int64_t index) const {
  int64_t length = sample_length_;
  if (lengths_vary()) dataset->call(&m3d_dataset::length, split, index, &length);
  return std::clamp<int64_t>(length, 1, sample_length_);
}

m3d_dtype Setup::choose_precision() {
  Setting& precision = host.config().at("run.precision");
  if (precision.text == "auto") precision.text = precision.written = dtype_name(device_facts.preferred_dtype);
  if (precision.text == "fp8") return M3D_BF16;  // The layers that can ask for fp8 products.
  for (const m3d_dtype dtype : {M3D_FP32, M3D_FP64, M3D_BF16, M3D_FP16}) {
    if (precision.text == dtype_name(dtype)) return dtype;
  }
  return device_facts.preferred_dtype;
}

std::string Setup::idle_ranks() const {
  const int64_t batch = config().at("train.batch").integer;
  const int64_t data = mesh.size[data_axis];
  if (data <= batch) return "";
  return fmt::format(
      "{} of the {} ranks have no samples, since train.batch ({}) is less than the {} data ranks; raise it, "
      "or raise parallel.tensor or parallel.pipeline, or start fewer ranks",
      mesh.ranks() / data * (data - batch), mesh.ranks(), batch, data);
}

}  // namespace m3d::core
