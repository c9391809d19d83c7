#include "core/profile/ledger.hpp"

#include <cstring>

namespace m3d::core {
namespace {

constexpr std::array texts{&m3d_span::name, &m3d_span::provider, &m3d_span::path, &m3d_span::operands};

}  // namespace

void delay(Timeline& timeline, double seconds) {
  for (m3d_span& pass : timeline.passes) pass.start += seconds;
  for (m3d_span& span : timeline.spans) span.start += seconds;
  timeline.seconds += seconds;
}

void split_off_bubble(Timeline& timeline, double drained) {
  const double update = timeline.passes.back().start;
  std::vector<m3d_span> spans;
  for (m3d_span span : timeline.spans) {
    if (span.phase == M3D_PHASE_COMMUNICATION && span.stream == M3D_MAIN_STREAM && span.start >= update &&
        span.start < drained) {
      const double waited = std::min(span.seconds, drained - span.start);
      spans.push_back(
          {"wait", "pipeline", "", "", M3D_PHASE_IDLE, span.stream, -1, -1, 1, span.start, waited});
      span.start += waited;
      span.seconds -= waited;
    }
    spans.push_back(span);
  }
  timeline.spans = std::move(spans);
}

std::vector<m3d_span> totals_of(const Timeline& timeline, double step_seconds) {
  using Key = std::tuple<uint32_t, m3d_phase, std::string_view, std::string_view, std::string_view>;
  std::map<Key, std::size_t> places;
  std::vector<m3d_span> totals;
  m3d_span gaps{"other", "", "", "", M3D_PHASE_OTHER, M3D_MAIN_STREAM, -1, -1, 1};
  double reached = 0;
  for (const m3d_span& span : timeline.spans) {
    const auto [place, is_new] =
        places.try_emplace({span.stream, span.phase, span.name, span.provider, span.path}, totals.size());
    if (is_new) totals.push_back({span.name, span.provider, span.path, "", span.phase, span.stream, -1, -1});
    m3d_span& total = totals[place->second];
    ++total.count;
    total.seconds += span.seconds;
    total.flops += span.flops;
    total.bytes += span.bytes;
    if (span.stream == M3D_MAIN_STREAM)
      gaps.seconds += std::max(span.start - std::exchange(reached, span.start + span.seconds), 0.0);
  }
  gaps.seconds += std::max(step_seconds - reached, 0.0);
  totals.push_back(gaps);
  return totals;
}

// Pointers travel too, and are set anew on arrival.
std::string pack(const m3d_rank_profile& profile) {
  std::string packed(reinterpret_cast<const char*>(&profile), sizeof(profile));
  for (const std::span<const m3d_span> list :
       {std::span(profile.totals, profile.total_count), std::span(profile.passes, profile.pass_count),
        std::span(profile.spans, profile.span_count)}) {
    for (const m3d_span& span : list) {
      packed.append(reinterpret_cast<const char*>(&span), sizeof(span));
      for (const auto text : texts) packed.append(span.*text).push_back('\0');
    }
  }
  return packed;
}

Ledger::Ledger(const std::string& packed) {
  const char* at = packed.data();
  std::memcpy(&profile_, at, sizeof(profile_));
  at += sizeof(profile_);
  spans_.resize(profile_.total_count + profile_.pass_count + profile_.span_count);
  for (m3d_span& span : spans_) {
    std::memcpy(&span, at, sizeof(span));
    at += sizeof(span);
    for (const auto text : texts) span.*text = std::exchange(at, at + std::strlen(at) + 1);
  }
  profile_.totals = spans_.data();
  profile_.passes = profile_.totals + profile_.total_count;
  profile_.spans = profile_.passes + profile_.pass_count;
}

}  // namespace m3d::core
