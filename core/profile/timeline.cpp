// Aligning and summing a rank's timeline, and serializing its profile for rank 0.
#include <cstring>

#include "core/profile/recorder.hpp"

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

// The pointers are copied too, and `unpack` sets them anew.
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

m3d_rank_profile unpack(const std::string& packed, std::vector<m3d_span>& spans) {
  m3d_rank_profile profile{};
  const char* at = packed.data();
  std::memcpy(&profile, at, sizeof(profile));
  at += sizeof(profile);
  spans.resize(profile.total_count + profile.pass_count + profile.span_count);
  for (m3d_span& span : spans) {
    std::memcpy(&span, at, sizeof(span));
    at += sizeof(span);
    for (const auto text : texts) span.*text = std::exchange(at, at + std::strlen(at) + 1);
  }
  profile.totals = spans.data();
  profile.passes = profile.totals + profile.total_count;
  profile.spans = profile.passes + profile.pass_count;
  return profile;
}

}  // namespace m3d::core
