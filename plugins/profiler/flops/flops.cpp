// The FLOPs profiler: it times one step, prints summary.hpp's tables, and writes profile.json.
#include <m3d/support/profile/json.hpp>
#include <m3d/support/profile/window.hpp>

#include "summary.hpp"

namespace m3d::profile {
namespace {

Json layers_of(const Profile& profile) {
  Json all = Json::array();
  for (const m3d_layer_profile& layer : profile.layers()) {
    Json& entry = all.emplace_back(Json{{"path", layer.path},
                                        {"depth", layer.depth},
                                        {"parameters", layer.parameters},
                                        {"macs", layer.flops / 2},
                                        {"flops", layer.flops},
                                        {"seconds", seconds_of(layer)}});
    for (m3d_phase phase = 0; phase <= M3D_PHASE_UPDATE; ++phase)
      entry[concat(phase_names.at(phase), "_seconds")] = layer.seconds[phase];
  }
  return all;
}

Json timeline_of(const Profile& profile) {
  Json all = Json::array();
  for (const RankProfile& rank : profile.ranks()) {
    for (const m3d_span& pass : rank.passes()) {
      all.push_back({{"rank", rank.rank},
                     {"stage", rank.stage},
                     {"kind", pass.name},
                     {"micro_batch", std::max(pass.micro_batch, 0)},
                     {"chunk", std::max(pass.chunk, 0)},
                     {"start", pass.start},
                     {"seconds", pass.seconds}});
    }
  }
  return all;
}

Json json_of(const Profile& profile, const Totals& totals) {
  const double peak = profile.peak_flops();
  Json phases;
  for (m3d_phase phase = 0; phase < M3D_PHASE_COUNT; ++phase)
    phases[phase_names.at(phase)] = profile.seconds_in(phase);
  Json ops = Json::array();
  for (const m3d_span& op : totals.ops) {
    ops.push_back({{"op", op.name},
                   {"provider", op.provider},
                   {"launches", op.count},
                   {"flops", op.flops},
                   {"bytes", op.bytes},
                   {"seconds", op.seconds}});
  }
  Json exchanges = Json::array();
  for (const m3d_span& each : totals.exchanges) {
    exchanges.push_back({{"name", each.name},
                         {"group", each.provider},
                         {"background", each.stream != M3D_MAIN_STREAM},
                         {"count", each.count},
                         {"bytes", each.bytes},
                         {"seconds", each.seconds}});
  }
  return {{"step", profile.step},
          {"ranks", profile.rank_count},
          {"tokens", profile.tokens},
          {"parameters", profile.model().parameters},
          {"flops_per_step", profile.model().flops},
          {"executed_flops", totals.flops},
          {"seconds", profile.seconds},
          {"peak_flops", peak > 0 ? Json(peak) : Json()},
          {"mfu", peak > 0 ? Json(profile.model().flops / profile.seconds / peak) : Json()},
          {"phases", phases},
          {"layers", layers_of(profile)},
          {"ops", ops},
          {"exchanges", exchanges},
          {"timeline", timeline_of(profile)}};
}

class Flops {
 public:
  explicit Flops(const Context& context)
      : context_(context),
        window_(context),
        style_{context["depth"].integer(), context["top"].integer(), context["fold"].boolean()} {}

  m3d_profile_wants wants(const m3d_profile_query& query) {
    return window_.holds(query) ? M3D_WANT_TIMES : 0;
  }

  void report(const Profile& profile) const {
    const Totals totals(profile);
    context_.note(summary_of(profile, totals, style_));
    context_.note("saved " + save(profile, "profile.json", dump_json(json_of(profile, totals), 1) + "\n"));
  }

 private:
  Context context_;
  Window window_;
  Style style_;
};

}  // namespace
}  // namespace m3d::profile

M3D_PROFILER("flops", m3d::profile::Flops);
