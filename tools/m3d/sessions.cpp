#include "tools/m3d/sessions.hpp"

#include <filesystem>
#include <m3d/support/text/words.hpp>

#include "core/base/sized.hpp"
#include "core/config/toml.hpp"
#include "core/run/agreement.hpp"
#include "core/run/imported_config.hpp"
#include "core/run/weights.hpp"
#include "tools/m3d/commands.hpp"
#include "tools/m3d/judge.hpp"
#include "tools/m3d/ranks.hpp"

namespace m3d::cli {
namespace {

/// For a config that was never meant for training. It changes memory and speed, not results.
constexpr int64_t default_batch = 16;

/// One rank's m3d_session.
class Session {
 public:
  explicit Session(const Seated& rank)
      : world_(rank.world), setup_(rank.setup), messages_(rank.messages), config_(setup_.config()) {}

  const m3d_session* raw() const { return &raw_; }

  void load() {
    core::agree(setup_, world_);
    // Nodes may differ in their paths, but a run in progress must not give them different checkpoints.
    const std::filesystem::path from = setup_.config().at("model.from").text;
    world_.expect_same({{"the last part of model.from", from.filename()}}, true);
    world_.together([&] {
      engine_ = std::make_unique<core::Engine>(setup_, world_);
      lacking_ = core::initialize_weights(engine_->machine(), setup_.host, *setup_.plan, true);
    });
    engine_->refresh_weights();
  }

 private:
  static Session& of(const m3d_session* session) { return *static_cast<Session*>(session->host); }

  int64_t open(m3d_split split) {
    int64_t samples = 0;
    world_.together([&] {
      if (!std::exchange(fetched_, true)) core::Feed(setup_).fetch();
      try {
        setup_.dataset->call(&m3d_dataset::open, split, &samples);
      } catch (const core::Error& error) {
        throw core::Error(error.status() == M3D_DECLINED ? M3D_BAD_INPUT : error.status(), error.what());
      }
    });
    world_.expect_same({{"the data's fingerprint", setup_.config().at("data.fingerprint").text}}, true);
    return samples;
  }

  int64_t read(m3d_split split, int64_t index, void* const* fields) const {
    setup_.dataset->call(&m3d_dataset::read, split, index, fields);
    int64_t length = setup_.config().at("data.seq_len").integer;
    const int64_t batch = setup_.config().at("train.batch").integer;
    const int64_t sequences = batch * setup_.samples->tokens / length;
    const bool growing = split == M3D_SPLIT_TRAIN && setup_.curriculum;
    for (int64_t step = 1, tokens = 0; growing && step <= index / batch + 1;
         ++step, tokens += sequences * length)
      length = setup_.length_at(step, tokens);
    return std::min(length, setup_.sample_length(split, index));
  }

  void require_weights() const {
    if (!engine_) throw core::failure("this session has the data alone, and no weights");
  }

  const m3d_scores* score(m3d_split split) {
    require_weights();
    const int64_t samples = open(split);
    Judge judge(setup_, world_);
    engine_->on_outcome = {};
    judge.watch(*engine_);
    const core::Losses& losses = engine_->validate(split, samples, [&](int64_t done) {
      messages_.progress(fmt::format("scored {} of {} samples", m3d::grouped(done), m3d::grouped(samples)));
    });
    messages_.progress("");

    metrics_.clear();
    metrics_.add("samples", samples);
    metrics_.add("loss", losses.objective);
    const char* fingerprint = setup_.config().at("data.fingerprint").text.c_str();
    metrics_.all.push_back({"data_fingerprint", M3D_TEXT, 0, 0, 0, fingerprint});
    std::map<std::string, int64_t> counts;
    for (std::size_t i = 0; i < losses.each.size(); ++i) {
      metrics_.add("loss/" + setup_.plan->losses[i].name, losses.each[i]);
      if (const std::string name = "count/" + setup_.plan->losses[i].counter; counts[name]++ == 0)
        metrics_.add(name, engine_->counts()[i]);
    }
    for (const core::Parameter* parameter : lacking_) {
      // A bias starts at 0, which is the same as having none.
      if (parameter->path.starts_with(setup_.task->path() + ".") && parameter->declared.role != M3D_ROLE_BIAS)
        metrics_.add("untrained/" + parameter->path, int64_t{1});
    }
    predictions_ = judge.sum_up(metrics_);
    scores_ = {sizeof(m3d_scores), metrics_.all.data(), metrics_.all.size(), predictions_.c_str()};
    return &scores_;
  }

  const m3d_outcome* infer(const void* const* fields, int64_t length) {
    require_weights();
    if (setup_.mesh.ranks() > 1)
      throw core::bad_input("this runs on one rank, and there are {}", setup_.mesh.ranks());
    if (setup_.plan->results == nullptr)
      throw core::bad_input("the task {} gives no results", m3d::in_quotes(setup_.task->spec().name));
    if (length < 1 || length > setup_.config().at("data.seq_len").integer)
      throw core::failure("the length {} is not from 1 to data.seq_len", length);
    engine_->on_outcome = [this](m3d_split /*split*/, int64_t /*index*/, const m3d_outcome& each) {
      outcome_ = each;
    };
    engine_->evaluate({.split = M3D_SPLIT_TEST, .count = 1, .length = length, .fields = fields});
    return &outcome_;
  }

  core::World& world_;
  core::Setup& setup_;
  core::Messages& messages_;
  core::OptionView config_;
  std::unique_ptr<core::Engine> engine_;
  std::vector<const core::Parameter*> lacking_;  ///< In model.from.
  bool fetched_ = false;
  Metrics metrics_;
  std::string predictions_;
  m3d_scores scores_{};
  m3d_outcome outcome_{};
  m3d_session raw_{
      sizeof(m3d_session),
      this,
      setup_.mesh.rank,
      setup_.task->table<m3d_task>().judge != nullptr ? 1U : 0U,
      config_.raw(),
      setup_.tokenizer ? setup_.tokenizer->instance() : m3d_instance{},
      setup_.samples,
      [](const m3d_session* session, m3d_split split, const m3d_scores** scores, const m3d_sink* sink) {
        return core::serve(sink, [&] { *scores = of(session).score(split); });
      },
      [](const m3d_session* session, const void* const* fields, int64_t length, const m3d_outcome** outcome,
         const m3d_sink* sink) {
        return core::serve(sink, [&] { *outcome = of(session).infer(fields, length); });
      },
      [](const m3d_session* session, m3d_split split, int64_t* samples, const m3d_sink* sink) {
        return core::serve(sink, [&] { *samples = of(session).open(split); });
      },
      [](const m3d_session* session, m3d_split split, int64_t index, void* const* fields, int64_t* length,
         const m3d_sink* sink) {
        return core::serve(sink, [&] { *length = of(session).read(split, index, fields); });
      }};
};

/// No layout, device or kernel changes a sample, and this machine may have none of the run's.
void drop_placement(core::Setting& config) {
  std::erase_if(config.children, [](const core::Setting& section) {
    return section.key == "parallel" || section.key == "kernels";
  });
  if (core::Setting* run = config.find("run"))
    std::erase_if(run->children, [](const core::Setting& key) { return key.key == "device"; });
}

m3d_config_request read_request(const m3d_config_request* given) {
  return core::read_sized(given, &m3d_config_request::ranks, "m3d_config_request");
}

}  // namespace

Sessions::Sessions(const core::Installation& installation, core::Messages& messages)
    : installation_(installation),
      messages_(messages),
      service_{{sizeof(m3d_sessions),
                [](const m3d_context* context, const m3d_config_request* request, const m3d_option** config,
                   const m3d_sink* sink) {
                  return core::serve(sink, [&] { *config = of(context).read(read_request(request)); });
                },
                [](const m3d_context* context, const m3d_config_request* request, m3d_session_body* body,
                   void* argument, const m3d_sink* sink) {
                  return core::serve(sink, [&] {
                    of(context).open(read_request(request), /*with_weights=*/true, body, argument);
                  });
                },
                [](const m3d_context* context, const m3d_config_request* request, m3d_session_body* body,
                   void* argument, const m3d_sink* sink) {
                  return core::serve(sink, [&] {
                    of(context).open(read_request(request), /*with_weights=*/false, body, argument);
                  });
                }},
               this} {}

Sessions& Sessions::of(const m3d_context* context) {
  const auto* service = static_cast<const m3d_sessions*>(context->service(context, M3D_SESSIONS));
  return *static_cast<const Service*>(service)->owner;
}

core::Setting Sessions::written(const m3d_config_request& request) const {
  core::Setting config = request.file != nullptr
                             ? core::parse_toml_file(request.file)
                             : core::Setting{.place = {.source = "m3d", .command_line = true}};
  for (const char* assignment : std::span(request.assignments, request.assignment_count))
    core::apply_override(config, assignment);
  return core::with_imported_defaults(installation_, std::move(config), messages_);
}

const m3d_option* Sessions::read(const m3d_config_request& request) {
  core::Config config(installation_, written(request), true);
  config.findings.raise(config.root.place.source);
  config.root.at("run").set("dir", core::Setting::of_text(core::run_folder(config.root)));
  return configs_.emplace_back(config.root).raw();
}

void Sessions::open(const m3d_config_request& request, bool with_weights, m3d_session_body* body,
                    void* argument) {
  const auto complete = [&] {
    core::Setting config = written(request);
    if (config.find("train.batch") == nullptr)
      core::apply_override(config, fmt::format("train.batch={}", default_batch));
    return config;
  };
  core::Setting config = complete();
  if (with_weights) {
    if (config.find("model.from") == nullptr)
      throw core::bad_input("there are no weights to load; set model.from");
    if (core::download_pending_source(installation_, config, messages_)) config = complete();
  } else {
    drop_placement(config);
  }
  constexpr int most_threads = 256;  // The limit of --ranks.
  const Launch launch = choose_launch(request.ranks, std::min(fewest_ranks(config), most_threads));
  const auto each = [&](const Seated& rank) {
    auto& session = rank.keep<Session>(rank);
    if (with_weights) session.load();
    core::Reasons reasons;
    if (const m3d_status status = body(argument, session.raw(), reasons.sink()); status != M3D_OK)
      throw core::Error(status, reasons.text());
  };
  try {
    seat_ranks(installation_, config, launch, core::Purpose::evaluate, messages_, each);
  } catch (const core::Error& error) {
    reported_ = *error.what() == '\0';
    throw;
  }
}

}  // namespace m3d::cli
