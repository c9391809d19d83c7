// Writes metrics.jsonl and run_config.json. A resume truncates the first, and a new run renames old results.
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <m3d/logger.hpp>
#include <m3d/support/logs/config.hpp>
#include <m3d/support/logs/step_log.hpp>
#include <optional>
#include <vector>

namespace {

namespace fs = std::filesystem;

// Not config.json: that makes a folder a Hugging Face model, and a run may share its folder with one.
constexpr const char* config_name = "run_config.json";
/// What one run measured. `m3d report` shows such files together, so none may be left from another run.
constexpr std::array result_names{"metrics.jsonl", "profile.json", "memory.json", "trace.json"};

bool has_content(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && !fs::is_empty(path);
}

void append_string(std::string& line, std::string_view text) {
  line += '"';
  for (const char c : text) {
    std::array<char, 8> escape{c};
    if (static_cast<unsigned char>(c) < 0x20 || c == '"' || c == '\\')
      std::snprintf(escape.data(), escape.size(), "\\u%04x", c);
    line += escape.data();
  }
  line += '"';
}

void append_value(std::string& line, const m3d_attribute& metric) {
  std::array<char, 32> digits{};
  if (metric.form == M3D_TEXT) return append_string(line, metric.text);
  if (metric.form == M3D_BOOLEAN) {
    line += metric.integer != 0 ? "true" : "false";
  } else if (metric.form == M3D_INTEGER) {
    line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), metric.integer).ptr);
  } else if (std::isfinite(metric.number)) {  // The fewest digits that read back as the same double.
    line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), metric.number).ptr);
  } else {
    line += "null";
  }
}

/// The length of the file up to the first line of `first_step` or later, or up to an incomplete last line.
/// Another program may have rewritten the file, so all else stays.
std::uintmax_t bytes_before(const fs::path& path, int64_t first_step) {
  constexpr std::string_view key = "\"step\"";
  std::ifstream file(path, std::ios::binary);
  std::uintmax_t bytes = 0;
  for (std::string line; std::getline(file, line); bytes += line.size() + 1) {
    const std::size_t digits = line.find_first_of("0123456789", line.find(key));
    if (digits != std::string::npos && std::strtoll(&line[digits], nullptr, 10) >= first_step) break;
    if (file.eof() && !line.ends_with('}')) break;
  }
  return bytes;
}

class Jsonl {
 public:
  explicit Jsonl(const m3d::Context& context) : context_(context) { line_.reserve(4096); }

  void begin(const m3d_run& run) {
    path_ = fs::path(run.folder) / "metrics.jsonl";
    // A resumed run takes the later steps again. A run that starts over must not erase another.
    if (run.first_step == 1) set_aside(run.folder);
    if (has_content(path_)) truncate_before(run.first_step);
    file_.emplace(context_, path_);
    // This syncs the folder too, and with it the name of the metrics' file.
    m3d::io::write_file(path_.parent_path() / config_name, m3d::logs::config_json(context_));
  }

  void record(m3d::Attributes metrics) {
    line_.clear();
    for (const m3d_attribute& metric : metrics.all()) {
      line_ += line_.empty() ? '{' : ',';
      append_string(line_, metric.name);
      line_ += ':';
      append_value(line_, metric);
    }
    line_ += "}\n";
    file_->append_step(metrics.integer("step"), line_);
  }

  void end() { file_->sync(); }

 private:
  void truncate_before(int64_t first_step) const {
    const std::uintmax_t kept = bytes_before(path_, first_step);
    if (kept <= fs::file_size(path_)) return fs::resize_file(path_, kept);
    std::ofstream(path_, std::ios::binary | std::ios::app) << '\n';  // The last line had no end.
  }

  void set_aside(const fs::path& folder) const {
    std::vector<fs::path> files;
    for (const char* name : result_names) {
      if (has_content(folder / name)) files.push_back(folder / name);
    }
    if (files.empty()) return;
    if (has_content(folder / config_name)) files.push_back(folder / config_name);
    // Those that this run lacks count too, or its files would join an earlier run's.
    std::vector<fs::path> family{folder / config_name};
    for (const char* name : result_names) family.push_back(folder / name);
    const int number = m3d::logs::free_number(family);
    for (const fs::path& file : files) fs::rename(file, m3d::logs::numbered(file, number));
    context_.note(m3d::concat("this run starts from step 1, so the earlier results are now in ",
                              m3d::logs::numbered(files.front(), number).string(),
                              files.size() > 1 ? " and the files of that number" : ""));
  }

  m3d::Context context_;
  fs::path path_;
  std::optional<m3d::logs::StepLog> file_;
  std::string line_;
};

}  // namespace

M3D_LOGGER("jsonl", Jsonl);
