// Logs metrics to TensorBoard's event files, and removes the steps that a resumed run takes again.
#include <algorithm>
#include <ctime>
#include <m3d/logger.hpp>
#include <m3d/support/logs/config.hpp>
#include <m3d/support/logs/step_log.hpp>
#include <optional>
#include <sstream>

#include "events.hpp"

namespace m3d::tensorboard {
namespace {

namespace fs = std::filesystem;

// A file is events.out.tfevents.<seconds since 1970>.m3d.
constexpr std::string_view prefix = "events.out.tfevents.";
constexpr std::string_view suffix = ".m3d";

/// Takes `first_step` and all later steps out of this logger's files, and returns a name that sorts after
/// theirs whatever the clock says, since TensorBoard reads files in the order of their names.
fs::path truncate_and_name_next(const fs::path& folder, int64_t first_step) {
  int64_t stamp = std::time(nullptr);
  for (const fs::path& file : fs::directory_iterator(folder)) {
    const std::string name = file.filename();
    if (!name.starts_with(prefix) || !name.ends_with(suffix)) continue;
    uint32_t earlier = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), earlier);
    stamp = std::max(stamp, int64_t{earlier} + 1);
    const std::size_t kept = bytes_before(io::MappedFile(file).bytes(), first_step);
    if (kept < fs::file_size(file)) fs::resize_file(file, kept);
  }
  return folder / concat(prefix, stamp, suffix);
}

/// Markdown shows indented lines as they are.
std::string as_code(const std::string& text) {
  std::string code;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) code += concat("    ", line, "\n");
  return code;
}

class Logger {
 public:
  explicit Logger(const Context& context) : context_(context) {}

  void begin(const m3d_run& run) {
    tokens_ = run.tokens;
    peak_flops_ = run.peak_flops;
    const fs::path folder = fs::path(run.folder) / "tensorboard";
    if (run.first_step == 1 && fs::is_directory(folder) && !fs::is_empty(folder)) set_aside(folder);
    io::make_folders(folder);
    file_.emplace(context_, truncate_and_name_next(folder, run.first_step));

    event_.start(0);
    event_.set_file_version();
    file_->append(event_.finish());
    // A first start says so too: TensorBoard takes only the second such event of a run for a restart.
    event_.start(run.first_step);
    event_.set_session_start();
    file_->append(event_.finish());
    event_.start(run.first_step);
    event_.add_markdown("config", as_code(logs::config_json(context_)));
    file_->append(event_.finish());
  }

  void record(Attributes metrics) {
    const int64_t step = metrics.integer("step");
    event_.start(step);
    for (const m3d_attribute& metric : metrics.all()) {
      if (metric.form == M3D_TEXT || std::string_view(metric.name) == "step") continue;
      event_.add_scalar(metric.name,
                        metric.form == M3D_NUMBER ? metric.number : static_cast<double>(metric.integer));
    }
    add_speed(metrics);
    file_->append_step(step, event_.finish());
  }

  void end() { file_->sync(); }

 private:
  void add_speed(Attributes metrics) {
    const auto tokens = static_cast<double>(metrics.integer("tokens") - tokens_);
    tokens_ = metrics.integer("tokens");
    const double seconds = metrics.number("seconds");
    const double flops = metrics.number("flops");
    if (seconds <= 0) return;
    event_.add_scalar("speed/tokens_per_second", tokens / seconds);
    if (flops > 0) event_.add_scalar("speed/flops_per_second", flops / seconds);
    if (flops > 0 && peak_flops_ > 0) event_.add_scalar("speed/mfu", flops / seconds / peak_flops_);
  }

  void set_aside(const fs::path& folder) const {
    const fs::path kept = logs::numbered(folder, logs::free_number({folder}));
    fs::rename(folder, kept);
    context_.note(concat("this run starts from step 1, so the earlier events are now in ", kept.string()));
  }

  Context context_;
  std::optional<logs::StepLog> file_;
  Event event_;
  int64_t tokens_ = 0;
  double peak_flops_ = 0;
};

}  // namespace
}  // namespace m3d::tensorboard

M3D_LOGGER("tensorboard", m3d::tensorboard::Logger);
