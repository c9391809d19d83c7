// The printed tables of a profile: phases, stages, layers, ops and communication.
#include "summary.hpp"

#include <cmath>
#include <m3d/support/profile/table.hpp>
#include <m3d/support/text/words.hpp>
#include <map>

namespace m3d::profile {
namespace {

/// The layers as they are printed. Folding makes "blocks.0.mlp" and "blocks.1.mlp" into "blocks.*.mlp".
class Outline {
 public:
  struct Line {
    std::string name;
    std::string path;
    m3d_layer_profile sum{};
    int64_t copies = 0;  ///< Of the numbered layers that were folded into it.
    std::vector<std::size_t> children;
  };

  Outline(const Profile& profile, bool fold) : lines_{{"model", "", profile.model()}} {
    std::vector<std::size_t> above{0};  // The line of each level above the layer at hand.
    for (const m3d_layer_profile& layer : profile.layers().subspan(1)) {
      above.resize(layer.depth);
      const std::string_view path = layer.path;
      const std::string name(path.substr(path.rfind('.') + 1));
      if (fold && layer.depth > 1 && name.find_first_not_of("0123456789") == std::string::npos) {
        if (lines_[above.back()].copies++ == 0) lines_[above.back()].path += ".*";
        above.push_back(above.back());
        continue;
      }
      m3d_layer_profile& sum = lines_[above.emplace_back(child_of(above.back(), name))].sum;
      sum.parameters += layer.parameters;
      sum.flops += layer.flops;
      for (m3d_phase phase = 0; phase <= M3D_PHASE_UPDATE; ++phase)
        sum.seconds[phase] += layer.seconds[phase];
    }
  }

  const std::vector<Line>& lines() const { return lines_; }

 private:
  std::size_t child_of(std::size_t parent, const std::string& name) {
    for (const std::size_t child : lines_[parent].children) {
      if (lines_[child].name == name) return child;
    }
    lines_[parent].children.push_back(lines_.size());
    lines_.push_back({name, parent == 0 ? name : concat(lines_[parent].path, ".", name)});
    return lines_.size() - 1;
  }

  std::vector<Line> lines_;
};

std::string headline(const Profile& profile, const Totals& totals) {
  const double flops = profile.model().flops;
  const double peak = profile.peak_flops();
  std::string text = concat("profile of step ", profile.step, ": ", milliseconds(profile.seconds), " ms, ",
                            grouped(std::llround(static_cast<double>(profile.tokens) / profile.seconds)),
                            " tokens/s, ", grouped(profile.model().parameters), " parameters\n");
  if (flops > 0) text += concat(metric(flops), "FLOP at ", metric(flops / profile.seconds), "FLOP/s");
  if (flops > 0 && peak > 0)
    text += concat(": MFU ", percent(flops / profile.seconds, peak), " of ", metric(peak), "FLOP/s");
  if (totals.flops > 1.001 * flops)
    text += concat("; ", metric(totals.flops), "FLOP were done, with recomputed, repeated or padded work");
  if (profile.rank_count > 1) {
    text += concat("\ntimes are means over the ", profile.rank_count,
                   " ranks; counts and rates are those of all together");
  }
  return text + "\n";
}

std::string phases(const Profile& profile) {
  Table table({"phase", "ms", "share", "least", "most", "on rank"});
  for (m3d_phase phase = 0; phase < M3D_PHASE_COUNT; ++phase) {
    const double seconds = profile.seconds_in(phase);
    if (seconds == 0) continue;
    Table::Row row{phase_names.at(phase), milliseconds(seconds), percent(seconds, profile.seconds)};
    const auto own = [&](const RankProfile& rank) { return rank.seconds_in(phase); };
    const auto [least, most] = std::ranges::minmax(profile.ranks(), {}, own);
    if (profile.rank_count > 1)
      row.insert(row.end(), {milliseconds(own(least)), milliseconds(own(most)), concat(most.rank)});
    table.add(std::move(row));
  }
  return table.text();
}

std::string stages(const Profile& profile) {
  const std::size_t count = profile.ranks().back().stage + 1;
  const std::size_t width = profile.rank_count / count;
  Table::Row headings{"stage, in ms"};
  headings.insert(headings.end(), phase_names.begin(), phase_names.end());
  Table table(headings);
  for (std::size_t stage = 0; count > 1 && stage < count; ++stage) {
    Table::Row row{concat(stage)};
    for (m3d_phase phase = 0; phase < M3D_PHASE_COUNT; ++phase) {
      double seconds = 0;
      for (const RankProfile& rank : profile.ranks().subspan(stage * width, width))
        seconds += rank.seconds_in(phase);
      row.push_back(milliseconds(seconds / static_cast<double>(width)));
    }
    table.add(std::move(row));
  }
  return table.text();
}

void add_layers(Table& table, const Profile& profile, const Outline& outline, const Outline::Line& line,
                int64_t level, int64_t depth) {
  const m3d_layer_profile& sum = line.sum;
  const double seconds = seconds_of(sum);
  Table::Row row{concat(std::string(2 * level, ' '), line.name,
                        line.copies > 0 ? concat(" (all ", line.copies, ")") : ""),
                 metric(static_cast<double>(sum.parameters)), metric(sum.flops / 2), metric(sum.flops)};
  for (const double part : sum.seconds) row.push_back(milliseconds(part));
  row.insert(row.end(), {milliseconds(seconds), percent(seconds, profile.seconds),
                         metric(sum.flops / seconds), percent(sum.flops / seconds, profile.peak_flops())});
  table.add(std::move(row));
  if (level == depth) return;
  for (const std::size_t child : line.children)
    add_layers(table, profile, outline, outline.lines()[child], level + 1, depth);
}

std::string layers(const Profile& profile, const Outline& outline, int64_t depth) {
  Table table({"layer", "params", "MACs", "FLOPs", "forward", "backward", "recompute", "update", "ms",
               "share", "FLOP/s", "of peak"});
  add_layers(table, profile, outline, outline.lines().front(), 0, depth);
  for (m3d_phase phase = M3D_PHASE_COMMUNICATION; phase < M3D_PHASE_COUNT; ++phase) {
    Table::Row row(8);
    row.front() = phase_names.at(phase);
    const double seconds = profile.seconds_in(phase);
    row.insert(row.end(), {milliseconds(seconds), percent(seconds, profile.seconds)});
    if (seconds > 0) table.add(std::move(row));
  }
  return table.text();
}

std::string top_layers(const Profile& profile, const Outline& outline, int64_t count) {
  struct Own {
    const Outline::Line* line;
    double seconds;
    double flops;
  };
  std::vector<Own> all;
  for (const Outline::Line& line : outline.lines()) {
    Own& own = all.emplace_back(Own{&line, seconds_of(line.sum), line.sum.flops});
    for (const std::size_t child : line.children) {
      own.seconds -= seconds_of(outline.lines()[child].sum);
      own.flops -= outline.lines()[child].sum.flops;
    }
  }
  std::ranges::stable_sort(all, std::greater(), &Own::seconds);
  Table table({"slowest, without their sublayers", "ms", "share", "FLOP/s", "of peak"});
  for (const auto& [line, seconds, flops] : std::span(all).first(std::min(count, std::ssize(all)))) {
    table.add({line->path.empty() ? line->name : line->path, milliseconds(seconds),
               percent(seconds, profile.seconds), metric(flops / seconds),
               percent(flops / seconds, profile.peak_flops())});
  }
  return table.text();
}

std::string ops(const Profile& profile, const Totals& totals) {
  double bandwidth = 0;
  for (const RankProfile& rank : profile.ranks()) bandwidth += rank.peak_bytes_per_second;
  Table table(
      {"op", "provider", "launches", "ms", "share", "FLOPs", "FLOP/s", "of peak", "bytes/s", "of peak"}, 2);
  for (const m3d_span& op : totals.ops) {
    table.add({op.name, op.provider, grouped(op.count), milliseconds(op.seconds),
               percent(op.seconds, profile.seconds), metric(op.flops), metric(op.flops / op.seconds),
               percent(op.flops / op.seconds, profile.peak_flops()), metric(op.bytes / op.seconds),
               percent(op.bytes / op.seconds, bandwidth)});
  }
  return table.text();
}

std::string exchanges(const Profile& profile, const Totals& totals) {
  Table table({"exchange", "group", "count", "bytes", "blocking ms", "share", "background ms", "bytes/s"}, 2);
  for (const m3d_span& each : totals.exchanges) {
    const double blocking = each.stream == M3D_MAIN_STREAM ? each.seconds : 0;
    table.add({each.name, each.provider, grouped(each.count), metric(each.bytes), milliseconds(blocking),
               percent(blocking, profile.seconds), milliseconds(each.seconds - blocking),
               metric(each.bytes / each.seconds)});
  }
  return table.text();
}

}  // namespace

Totals::Totals(const Profile& profile) {
  std::map<std::tuple<std::string_view, std::string_view, uint32_t>, m3d_span> sums;
  for (const RankProfile& rank : profile.ranks()) {
    for (const m3d_span& total : rank.totals()) {
      if (total.phase == M3D_PHASE_OTHER) continue;
      const m3d_span empty{total.name, total.provider, "", "", total.phase, total.stream};
      m3d_span& sum = sums.try_emplace({total.name, total.provider, total.stream}, empty).first->second;
      sum.count += total.count;
      sum.seconds += total.seconds / static_cast<double>(profile.rank_count);
      sum.flops += total.flops;
      sum.bytes += total.bytes;
      flops += total.flops;
    }
  }
  for (const auto& [key, sum] : sums) (sum.phase <= M3D_PHASE_UPDATE ? ops : exchanges).push_back(sum);
  for (std::vector<m3d_span>* list : {&ops, &exchanges})
    std::ranges::stable_sort(*list, std::greater(), &m3d_span::seconds);
}

std::string summary_of(const Profile& profile, const Totals& totals, const Style& style) {
  const Outline outline(profile, style.fold);
  return headline(profile, totals) + phases(profile) + stages(profile) +
         layers(profile, outline, style.depth) + top_layers(profile, outline, style.top) +
         ops(profile, totals) + exchanges(profile, totals);
}

}  // namespace m3d::profile
