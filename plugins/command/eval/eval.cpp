// `m3d eval`: picks the weights, scores a held-out split and prints the result.
#include <atomic>
#include <cmath>
#include <m3d/command.hpp>
#include <m3d/support/checkpoint/identity.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/weights/checkpoint.hpp>
#include <optional>

#include "leakage.hpp"
#include "mismatch.hpp"
#include "summary.hpp"

namespace m3d::eval {
namespace {

class Eval {
 public:
  explicit Eval(const Context& context) : context_(context), request_{context["file"].text()} {
    for (const Option& assignment : context["set"].list()) request_.assignments.push_back(assignment.text());
    request_.ranks = context["ranks"].integer_or(0);
  }

  void run() {
    own_ = choose_weights();
    try {
      const Option config = request_.read(context_);
      if (!own_.empty()) require_same_model(config, own_);
      follow_run(config);
      if (!config["data"]["seq_len"] && config["model"]["max_positions"])
        request_.set("data.seq_len", config["model"]["max_positions"].integer());
      request_.open(context_, [this](const Session& session) { score(session); });
    } catch (const Error&) {
      if (!loaded_) require_checkpoint();
      throw;
    }
  }

 private:
  /// A run in progress may remove it. Loading then fails, or takes a later one under this one's name.
  void require_checkpoint() const {
    if (std::error_code ignored; own_.empty() || exists(own_, ignored)) return;
    throw failure(own_.native(),
                  ": the run removed it while it was loaded; try again, or raise checkpoint.keep");
  }

  /// For a run's checkpoint: leaves out the start tokens if the run did, and looks for leaks into the split.
  void follow_run(const Option& config) {
    const std::filesystem::path folder = weights::find_checkpoint(config["model"]["from"].text());
    if (folder.empty()) return;
    const weights::Checkpoint scored(folder);
    const Option start = config["data"]["start_token"];
    if (start && !start.given() && scored.omits_start_tokens())
      request_.assignments.emplace_back("data.start_token=false");
    index_ = scored.head();
    leaks_ = find_leaks(config["data"], context_["split"].text(), index_);
  }

  /// Returns the run's own checkpoint, if that is the choice.
  std::filesystem::path choose_weights() {
    const Option config = request_.read(context_);
    const Option from = config["model"]["from"];
    if (from && std::string_view(from.raw().place).starts_with("--set")) return {};
    const std::filesystem::path run = config["run"]["dir"].text();
    if (!config["run"]["dir"].given()) checkpoint::require_owner(run, request_.file);
    std::filesystem::path newest = weights::find_checkpoint(run / "checkpoints");
    if (!newest.empty()) {
      if (from) require_same_source(from, newest);
      request_.set("model.from", newest.native());
    } else if (!from) {
      throw bad_input(request_.file, ": there is nothing to score: ", run.native(),
                      " has no checkpoint, and model.from is not set; train with `m3d run` first");
    }
    return newest;
  }

  void score(const Session& session) {
    require_checkpoint();
    loaded_ = true;
    const Option task = session.config()["task"];
    // A file that cannot be written should be found out before the work.
    std::optional<io::AtomicFile> predictions;
    if (const Option path = context_["predictions"]) {
      if (!session.judges())
        throw path.error("needs questions to answer, and the task \"", task["type"].text(), "\" has none");
      if (std::error_code ignored; std::filesystem::is_directory(path.text(), ignored))
        throw path.error("(", path.text(), ") is a folder");
      if (session.rank() == 0) predictions.emplace(path.text());
    }
    const std::string split = context_["split"].text();
    const m3d_scores& scores = session.score(split == "test" ? M3D_SPLIT_TEST : M3D_SPLIT_VALID);
    if (session.rank() != 0) return;

    const Attributes metrics(scores.metrics, scores.metric_count);
    if (!index_.is_null() &&
        files_have_changed(session.config(), split, metrics.text("data_fingerprint"), index_))
      leaks_.insert("the run read data.path with other contents or other splits");
    for (const std::string& leak : leaks_)
      context_.note(concat("warning: ", leak, ", so it may have trained on what is scored here"));
    const Subject subject{session.config()["model"]["from"].written(), split,
                          task["perplexity"] ? task["perplexity"].text() : "", leaks_};
    if (!std::isfinite(metrics.number("loss"))) {
      throw failure("the loss of ", subject.model, " is ", metrics.number("loss"),
                    "; its weights have diverged, or need a wider run.precision");
    }
    print(context_, summarize(subject, metrics, context_["json"].boolean()));
    if (!predictions) return;
    predictions->write(scores.predictions);
    predictions->commit();
  }

  Context context_;
  ConfigRequest request_;
  std::filesystem::path own_;  ///< The run's checkpoint, unless model.from is scored.
  weights::Json index_;        ///< Of the checkpoint that is scored, or null. A run may remove the file.
  std::set<std::string> leaks_;
  std::atomic<bool> loaded_ = false;
};

}  // namespace

M3D_COMMAND("eval", Eval);

}  // namespace m3d::eval
