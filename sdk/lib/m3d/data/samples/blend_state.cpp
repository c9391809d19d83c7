#include <m3d/data/samples/blend_state.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::samples {
namespace {

std::size_t count_sources(const Option& sources) {
  std::size_t count = 0;
  for (const Option& source : sources.list())
    count += source["sources"] ? count_sources(source["sources"]) : 1;
  return count;
}

}  // namespace

SourceNotes::SourceNotes(const Context& context)
    : context_(context),
      tally_(
          blend_state<Tally>(context, [](const Option& sources) { return Tally{count_sources(sources)}; })) {}

void SourceNotes::note(const std::string& topic, const std::string& text) const {
  const std::size_t earlier = tally_ && tally_->sources > most_listed ? tally_->notes[topic]++ : 0;
  if (earlier < examples) context_.note(text);
  if (earlier == examples) {
    context_.note(concat("the blend has ", m3d::grouped(static_cast<int64_t>(tally_->sources)),
                         " sources, so further notes on ", topic, " are left out"));
  }
}

}  // namespace m3d::samples
