// The Trace Event Format of Chrome and Perfetto. Each track is a thread of one process there, since Perfetto
// lists threads by their ids, but many of its versions list processes by how busy they are.

#include <cmath>
#include <m3d/support/profile/json.hpp>
#include <m3d/support/profile/window.hpp>
#include <map>
#include <optional>
#include <set>

namespace m3d::profile {
namespace {

/// With more ranks than this, only some have their kernels shown by default.
constexpr int32_t most_ranks = 16;

/// Its id, and its first thread's. Perfetto takes 0 for the kernel's idle task.
constexpr int64_t process = 1;

/// The passes, and then the streams.
constexpr std::array track_names{"passes", "compute", "data exchanges", "pipeline exchanges"};

Json arguments_of(const m3d_span& span) {
  Json arguments = Json::object();
  if (*span.path != 0) arguments["layer"] = span.path;
  if (*span.provider != 0) arguments[span.phase <= M3D_PHASE_UPDATE ? "provider" : "group"] = span.provider;
  if (*span.operands != 0) arguments["operands"] = span.operands;
  if (span.micro_batch >= 0) arguments.update({{"micro_batch", span.micro_batch}, {"chunk", span.chunk}});
  if (span.flops > 0) arguments["flops"] = span.flops;
  if (span.flops > 0 && span.seconds > 0)
    arguments["GFLOP/s"] = std::round(span.flops / span.seconds / 1e8) / 10;
  if (span.bytes > 0) arguments["bytes"] = span.bytes;
  return arguments;
}

class Trace {
 public:
  explicit Trace(const Context& context)
      : context_(context), window_(context, context["steps"].integer()), file_(context["file"].boolean()) {
    for (const Option& rank : context["ranks"].list()) chosen_.insert(rank.integer());
  }

  m3d_profile_wants wants(const m3d_profile_query& query) {
    // It is no error, since one file may be planned, evaluated and resumed on different ranks.
    if (query.step == query.first_step && chosen_.lower_bound(query.ranks) != chosen_.end()) {
      context_.note(concat("warning: the profiler \"trace\" is to show rank ", *chosen_.rbegin(),
                           ", but the last is ", query.ranks - 1));
    }
    const bool usual = query.ranks <= most_ranks || query.rank % (query.ranks / query.stages) == 0;
    if (!window_.holds(query)) return 0;
    if (!(chosen_.empty() ? usual : chosen_.contains(query.rank))) return file_ ? M3D_WANT_TIMES : 0;
    return file_ ? M3D_WANT_SPANS | M3D_WANT_RANGES : M3D_WANT_RANGES;
  }

  /// The file is complete after each step, since the run may stop after any.
  void report(const Profile& profile) {
    if (!file_) return;
    const bool first = !origin_;
    if (first) {
      origin_ = profile.start;
      add_label("process_name", process, {{"name", "m3d"}});
    }
    const double start = profile.start - origin_.value_or(0);
    for (const RankProfile& rank : profile.ranks()) {
      add_span(rank, 0, concat("step ", profile.step), start,
               {"", "", "", "", M3D_PHASE_OTHER, 0, -1, -1, 1, 0, profile.seconds});
      for (const m3d_span& pass : rank.passes())
        add_span(rank, 0, pass.micro_batch < 0 ? pass.name : concat(pass.name, " ", pass.micro_batch), start,
                 pass);
      for (const m3d_span& span : rank.spans()) add_span(rank, 1 + span.stream, span.name, start, span);
    }
    const std::string path = save(
        profile, "trace.json", concat("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n", events_, "\n]}\n"));
    if (first) context_.note(concat("saved ", path, ", which https://ui.perfetto.dev opens"));
  }

 private:
  void add(const Json& event) { events_.append(events_.empty() ? "" : ",\n").append(dump_json(event)); }

  void add_label(const char* what, int64_t id, const Json& arguments) {
    add({{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", id}, {"args", arguments}});
  }

  static int64_t id_of(const RankProfile& rank, uint32_t track) {
    return process + int64_t{rank.rank} * std::ssize(track_names) + track;
  }

  void add_track(const RankProfile& rank, uint32_t track) {
    const int64_t id = id_of(rank, track);
    std::string name = concat("rank ", rank.rank, " ", track_names.at(track));
    if (track == 0)
      name += concat(" (stage ", rank.stage, ", data ", rank.data_index, ", tensor ", rank.tensor_index, ")");
    add_label("thread_name", id, {{"name", name}});
    add_label("thread_sort_index", id, {{"sort_index", id}});
  }

  void add_span(const RankProfile& rank, uint32_t track, const std::string& name, double step_start,
                const m3d_span& span) {
    const auto [reached, is_new] = reached_.try_emplace(id_of(rank, track));
    if (is_new) add_track(rank, track);
    // In eighths of a microsecond, which are exact in binary and in nanoseconds, so that rounding cannot
    // make neighbours overlap. A viewer drops those that do.
    const auto ticks = [&](double seconds) { return std::round((step_start + seconds) * 8e6) / 8; };
    const double start = std::max(ticks(span.start), reached->second);
    const double end = std::max(ticks(span.start + span.seconds), start);
    if (span.phase != M3D_PHASE_OTHER) reached->second = end;  // A step has its passes inside it.
    add({{"ph", "X"},
         {"name", name},
         {"cat", span.phase == M3D_PHASE_OTHER ? "step" : phase_names.at(span.phase)},
         {"pid", process},
         {"tid", reached->first},
         {"ts", start},
         {"dur", end - start},
         {"args", arguments_of(span)}});
  }

  Context context_;
  Window window_;
  bool file_;
  std::set<int64_t> chosen_;
  std::optional<double> origin_;
  std::map<int64_t, double> reached_;  ///< The end of each track's last span.
  std::string events_;
};

}  // namespace
}  // namespace m3d::profile

M3D_PROFILER("trace", m3d::profile::Trace);
