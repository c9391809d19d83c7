// Gathers the runs' files into one JSON value, and puts that into the page, whose script draws everything.
#include <ctime>
#include <m3d/command.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/io/output.hpp>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/json.hpp>
#include <nlohmann/json.hpp>
#include <set>

#include "metrics.hpp"

namespace m3d::report {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::string_view page =
#include "page.inc"
    ;
constexpr std::string_view data_mark = "{{data}}";
constexpr int deepest_nesting = 64;
constexpr std::uintmax_t largest_file = std::uintmax_t{64} << 20U;

/// JSON has "<" only in strings, and without one nothing can end the script element that holds it.
std::string for_script_element(std::string_view json) {
  std::string safe;
  for (const char c : json) c == '<' ? safe += "\\u003c" : safe += c;
  return safe;
}

/// Null if the file is absent. One that is damaged costs its part of the page, and adds a note.
Json read_object(const fs::path& path, std::vector<std::string>& notes) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return nullptr;
  try {
    if (fs::file_size(path) > largest_file) throw bad_input(path.native(), ": it is larger than 64 MiB");
    Json json = Json::parse(text::read_text_file(path), [&](int depth, Json::parse_event_t, const Json&) {
      if (depth > deepest_nesting) throw bad_input(path.native(), ": it is nested too deeply");
      return true;
    });
    if (!json.is_object()) throw bad_input(path.native(), ": it is not a JSON object");
    return json;
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();  // "[json.exception.parse_error.101] parse error at line..."
    notes.push_back(concat(path.native(), ": ", what.substr(what.find(' ') + 1, 200), "; left out"));
  } catch (const Error& error) {
    notes.push_back(concat(error.what(), "; left out"));
  }
  return nullptr;
}

/// The last `parts` names of a path.
std::string tail_of(const fs::path& path, std::ptrdiff_t parts) {
  fs::path tail;
  const std::ptrdiff_t skipped = std::max<std::ptrdiff_t>(0, std::distance(path.begin(), path.end()) - parts);
  for (auto part = std::next(path.begin(), skipped); part != path.end(); ++part) tail /= *part;
  return tail;
}

/// The shortest end of a run's path that no other run's has. All are canonical, and differ.
std::string name_of(const fs::path& folder, const std::set<fs::path>& all) {
  for (std::ptrdiff_t parts = 1;; ++parts) {
    std::string name = tail_of(folder, parts);
    if (std::ranges::count(all, name, [&](const fs::path& other) { return tail_of(other, parts); }) == 1)
      return name;
  }
}

void require_run(const fs::path& folder) {
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (error) throw io::file_error(folder, "open the run's folder", error.value());
  if (!is_directory(status)) throw bad_input(folder.native(), ": this is a file; give the run's folder");
  for (const char* name : {"metrics.jsonl", "profile.json", "memory.json"}) {
    if (fs::is_regular_file(folder / name, error)) return;
  }
  for (const fs::path& child : fs::directory_iterator(folder, error)) {
    if (fs::exists(child / "metrics.jsonl", error))
      throw bad_input(folder.native(), ": this is not a run's folder; did you mean ", child.native(), "?");
  }
  throw bad_input(folder.native(),
                  ": there is no metrics.jsonl, which a run writes if run.loggers has \"jsonl\"");
}

class Report {
 public:
  explicit Report(const Context& context) : context_(context) {}

  void run() const {
    std::vector<fs::path> folders;
    std::set<fs::path> canonical;
    for (const Option& run : context_["run"].list()) {
      require_run(run.text());
      if (canonical.insert(fs::canonical(run.text())).second) folders.emplace_back(run.text());
    }
    const fs::path output =
        context_["output"] ? fs::path(context_["output"].text()) : folders.at(0) / "report.html";
    if (output.extension() != ".html" && output.extension() != ".htm")  // It would replace any file.
      throw context_["output"].error("must end in .html, and is ", output.native());
    io::AtomicFile file(output);

    const std::size_t mark = page.find(data_mark);
    file.write(page.substr(0, mark));
    file.write(concat(R"({"written":)", std::time(nullptr), R"(,"runs":[)"));
    for (const fs::path& folder : folders) {
      if (&folder != folders.data()) file.write(",");
      file.write(for_script_element(json_of(folder, name_of(fs::canonical(folder), canonical))));
    }
    file.write("]}");
    file.write(page.substr(mark + data_mark.size()));
    file.commit();
    io::write_output(output.native() + "\n");
  }

 private:
  std::string json_of(const fs::path& folder, const std::string& name) const {
    Metrics metrics;
    if (fs::is_regular_file(folder / "metrics.jsonl"))
      metrics = read_metrics(folder / "metrics.jsonl", context_["points"].integer());
    Json run{{"name", name},
             {"step", metrics.end.step},
             {"tokens", metrics.end.tokens},
             {"seconds", metrics.end.seconds},
             {"skipped_steps", metrics.skipped_steps}};
    run["config"] = read_object(folder / "run_config.json", metrics.notes);
    run["profile"] = read_object(folder / "profile.json", metrics.notes);
    run["memory"] = read_object(folder / "memory.json", metrics.notes);
    run["notes"] = metrics.notes;
    for (const std::string& note : metrics.notes) context_.note(note);

    // The curves are most of the page, so they go there as text and never into a tree.
    std::string curves;
    for (const auto& [metric, curve] : metrics.curves)
      curves += concat(curves.empty() ? "[" : ",[", dump_json(Json(metric)), ",", curve.json(), "]");
    return concat(R"({"curves":[)", curves, "],", dump_json(run).substr(1));
  }

  Context context_;
};

}  // namespace
}  // namespace m3d::report

M3D_COMMAND("report", m3d::report::Report);
