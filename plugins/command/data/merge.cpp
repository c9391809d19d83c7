// `m3d data merge`: joins indexed datasets.
#include <m3d/command.hpp>
#include <m3d/data/indexed/reader.hpp>
#include <m3d/data/indexed/writer.hpp>

namespace m3d {
namespace {

/// The index's pages are given back after this many sequences and documents.
constexpr int64_t entries_between_releases = int64_t{1} << 18;

class Merge {
 public:
  explicit Merge(const Context& context) : context_(context) {}

  void run() const {
    const std::vector<std::string> prefixes = inputs();
    const std::string output = indexed::prefix_of(context_["output"].text());
    indexed::Writer writer(output, widest_type(prefixes));
    for (const std::string& prefix : prefixes) copy(indexed::Reader(prefix), writer);
    context_.progress("");
    writer.commit();
    context_.note(writer.report());
  }

 private:
  std::vector<std::string> inputs() const {
    std::vector<std::string> prefixes;
    std::string previous;
    for (const Option& input : context_["prefix"].list()) {
      const std::string path = input.text();
      const std::string prefix = indexed::prefix_of(path);
      // The shell expands `shards/*` to both files of each pair.
      if (path != prefix + ".idx" || previous != prefix + ".bin") prefixes.push_back(prefix);
      previous = path;
    }
    return prefixes;
  }

  /// This checks every input too, before anything is written.
  static indexed::TokenType widest_type(const std::vector<std::string>& prefixes) {
    indexed::TokenType widest{};
    for (const std::string& prefix : prefixes) {
      const indexed::Reader input(prefix);
      if (input.index().has_modes()) {
        throw bad_input(prefix, ".idx: its sequences have modes (multimodal data), which a merge would lose");
      }
      if (input.index().type().largest > widest.largest) widest = input.index().type();
    }
    return widest;
  }

  void copy(const indexed::Reader& input, indexed::Writer& writer) const {
    const indexed::Index& index = input.index();
    int64_t sequence = 0;
    int64_t document = 0;
    int64_t copied = 0;  // Tokens.
    // Ends the sequences and documents that the tokens so far complete, empty ones included.
    const auto close_finished = [&] {
      while (document < index.documents()) {
        if (sequence == index.first_sequence(document + 1)) {
          writer.end_document();
          ++document;
        } else if (copied == index.sequence_start(sequence + 1)) {
          writer.end_sequence();
          ++sequence;
        } else {
          return;
        }
        if ((sequence + document) % entries_between_releases == 0) input.release_index();
      }
    };
    close_finished();
    input.stream(0, index.tokens(), [&](std::span<const int32_t> ids) {
      while (!ids.empty()) {
        const auto part = ids.first(std::min(std::ssize(ids), index.sequence_start(sequence + 1) - copied));
        writer.append(part);
        ids = ids.subspan(part.size());
        copied += std::ssize(part);
        close_finished();
      }
      context_.progress(concat("merging ", input.prefix(), ": ", 100 * copied / index.tokens(), "%"));
    });
  }

  Context context_;
};

}  // namespace
}  // namespace m3d

M3D_COMMAND("data merge", m3d::Merge);
