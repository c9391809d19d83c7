#include <m3d/data/corpus/documents.hpp>
#include <m3d/data/corpus/tokenize.hpp>
#include <m3d/data/indexed/writer.hpp>
#include <m3d/data/sentences/sentences.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>
#include <m3d/support/text/words.hpp>
#include <m3d/tokenizer.hpp>

namespace m3d::corpus {
namespace {

constexpr int jobs_per_thread = 8;
constexpr int most_jobs = 256;
/// Chunks grow large if the tokenizer has few safe boundaries in the text.
constexpr std::size_t most_batch_bytes = std::size_t{32} << 20U;
/// Tokenizing ends early once the unknown bytes pass the limit for a corpus of this many times the size that
/// the input so far suggests.
constexpr double size_margin = 4;

/// Many short documents or a part of a long one, side by side.
struct TextChunk {
  struct Piece {
    std::size_t bytes;
    bool ends_document;
    bool sentence_per_line;
  };

  std::string text;
  std::vector<Piece> pieces;
};

/// In a line this long, a sentence ends wherever the tokenizer has a safe boundary.
constexpr std::size_t longest_line = std::size_t{4} << 20U;

/// Splits a long document only where that changes no id, and holds little more than one chunk of it.
class Chunker {
 public:
  /// About how much text a chunk holds.
  static constexpr std::size_t chunk_bytes = std::size_t{1} << 17U;

  /// With `sentences`, chunks end between sentences.
  Chunker(Documents& reader, const Tokenizer& tokenizer, bool sentences)
      : reader_(reader), tokenizer_(tokenizer), sentences_(sentences) {}

  /// Overwrites `chunk` with the next one. False at the end.
  bool next(TextChunk& chunk) {
    chunk.text.clear();
    chunk.pieces.clear();
    while (!finished_ && chunk.text.size() < chunk_bytes * 3 / 4) {
      if (!open_) {
        finished_ = !reader_.next(document_);
        used_ = 0;
        if (finished_) break;
      }
      const std::size_t bytes = piece_bytes();
      chunk.text += rest().substr(0, bytes);
      used_ += bytes;
      open_ = document_.continues || !rest().empty();
      chunk.pieces.push_back({bytes, !open_, document_.sentence_per_line});
    }
    return !chunk.pieces.empty();
  }

 private:
  std::string_view rest() const { return std::string_view(document_.text).substr(used_); }

  /// How much of the current document goes into its next piece.
  std::size_t piece_bytes() {
    // The window doubles while it holds no safe boundary, which keeps the search linear.
    for (std::size_t window = chunk_bytes;; window *= 2) {
      while (document_.continues && rest().size() <= window) read_continuation();
      if (rest().size() <= window) return rest().size();
      const std::size_t cut = last_cut(rest().substr(0, text::character_start(rest(), window)));
      if (cut > 0) return cut;
    }
  }

  std::size_t last_cut(std::string_view text) const {
    if (!sentences_) return tokenizer_.last_cut(text);
    const std::size_t newline = text.rfind('\n');
    if (newline != std::string_view::npos) return newline + 1;
    return text.size() > longest_line ? tokenizer_.last_cut(text) : 0;
  }

  void read_continuation() {
    document_.text.erase(0, used_);
    used_ = 0;
    if (!reader_.next(continuation_))
      throw failure(document_.source, ": the reader stopped inside a document");
    document_.text += continuation_.text;
    document_.continues = continuation_.continues;
  }

  Documents& reader_;
  Tokenizer tokenizer_;
  bool sentences_;
  documents::Document document_;
  documents::Document continuation_;
  std::size_t used_ = 0;  ///< Of the document's text.
  bool open_ = false;
  bool finished_ = false;
};

/// A chunk on its way through the tokenizer.
struct Job {
  /// The ids of a sentence or of a piece, which end at `end`.
  struct Run {
    std::size_t end;
    bool ends_document;
  };

  TextChunk chunk;
  std::vector<int32_t> ids;
  std::vector<Run> runs;
  Coverage coverage;
};

/// The jobs of one parallel loop. Their buffers are used again.
struct Batch {
  std::vector<Job> jobs;
  int64_t count = 0;
};

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) lines.push_back(text::take_line(text));
  return lines;
}

/// While one batch is encoded, the one before is written and the one after is read.
class Pipeline {
 public:
  Pipeline(const Context& context, const TokenizeRequest& request, const std::string& prefix)
      : context_(context),
        request_(request),
        documents_(request.documents),
        chunker_(documents_, request.tokenizer, request.sentences),
        writer_(prefix, indexed::TokenType::for_vocabulary(request.tokenizer.vocabulary().count)) {}

  Summary run() {
    const Threads threads = context_.threads();
    Batch reading{std::vector<Job>(std::min(most_jobs, jobs_per_thread * threads.count()))};
    Batch encoding = reading;
    Batch writing = reading;
    for (read(encoding); encoding.count > 0; std::swap(writing, encoding), std::swap(encoding, reading)) {
      // A reader that wants all threads runs after the loop. Any other runs inside it, beside the encoding.
      const bool reads_apart = documents_.uses_threads();
      std::atomic<int64_t> next = 0;  // Reading and writing take longest, so they must start first.
      threads.parallel_for(2 + encoding.count, [&](int64_t /*index*/, int /*worker*/) {
        const int64_t task = next++;
        if (task == 0 && !reads_apart) read(reading);
        if (task == 1) write(writing);
        if (task >= 2) encode(encoding.jobs[task - 2]);
      });
      if (reads_apart) read(reading);
      if (reading.count > 0) show_progress();
      if (exceeds_unknown_limit()) coverage_.review(context_, concat("the start of ", documents_.name()));
    }
    write(writing);
    context_.progress("");
    return finish();
  }

 private:
  void read(Batch& batch) {
    batch.count = 0;
    for (std::size_t bytes = 0; batch.count < std::ssize(batch.jobs) && bytes < most_batch_bytes;
         ++batch.count) {
      TextChunk& chunk = batch.jobs[batch.count].chunk;
      if (!chunker_.next(chunk)) return;
      bytes += chunk.text.size();
    }
  }

  void encode(Job& job) const {
    job.ids.clear();
    job.runs.clear();
    job.coverage = {};
    std::string_view rest = job.chunk.text;
    for (const TextChunk::Piece& piece : job.chunk.pieces) {
      const std::string_view text = rest.substr(0, piece.bytes);
      rest.remove_prefix(piece.bytes);
      if (request_.sentences) {
        for (const std::string_view sentence :
             piece.sentence_per_line ? lines_of(text) : sentences::split(text)) {
          job.coverage.encode(request_.tokenizer, sentence, job.ids);
          job.runs.push_back({job.ids.size(), false});
        }
      } else {
        job.coverage.encode(request_.tokenizer, text, job.ids);
      }
      job.runs.push_back({job.ids.size(), piece.ends_document});
    }
  }

  void write(const Batch& batch) {
    for (const Job& job : std::span(batch.jobs).first(batch.count)) {
      coverage_ += job.coverage;
      std::size_t begin = 0;
      for (const Job::Run& run : job.runs) {
        if (run.end > begin) append(std::span(job.ids).subspan(begin, run.end - begin));
        if (run.ends_document && !std::exchange(in_document_, false)) ++without_tokens_;
        begin = run.end;
      }
    }
  }

  /// A sequence stays open until the next begins, since the tokens after a document join its last.
  void append(std::span<const int32_t> ids) {
    const Framing& framing = request_.framing;
    if (!std::exchange(in_document_, true)) {
      if (writer_.open_tokens() > 0) end_document(framing.separator);
      if (std::ranges::mismatch(framing.start, ids).in1 != framing.start.end()) writer_.append(framing.start);
    } else if (request_.sentences) {
      writer_.end_sequence();
    }
    writer_.append(ids);
  }

  void end_document(std::span<const int32_t> separator) {
    writer_.append(request_.framing.end);
    writer_.append(separator);
    writer_.end_sequence();
    writer_.end_document();
  }

  bool exceeds_unknown_limit() const {
    if (coverage_.unknown_bytes == 0) return false;
    const double done = documents_.progress().value_or(0);
    return static_cast<double>(coverage_.unknown_bytes) * done >
           max_unknown(context_) * size_margin * static_cast<double>(coverage_.bytes);
  }

  void show_progress() const {
    const std::optional<double> done = documents_.progress();
    const std::string share = done ? concat(static_cast<int>(100 * *done), "%, ") : "";
    context_.progress(
        concat("tokenizing ", documents_.name(), ": ", share, m3d::counted(writer_.tokens(), "token")));
  }

  Summary finish() {
    std::string skipped = documents_.skipped();
    if (without_tokens_ > 0) {
      skipped += concat(skipped.empty() ? "" : "; ", "skipped ", m3d::counted(without_tokens_, "document"),
                        " that gave no token");
    }
    coverage_.review(context_, documents_.name());
    if (writer_.tokens() == 0) {
      throw bad_input(documents_.name(), ": there is no text in ", documents_.extent(),
                      skipped.empty() ? "" : "; ", skipped);
    }
    end_document({});
    writer_.commit();
    return {writer_.report(), skipped, coverage_};
  }

  Context context_;
  const TokenizeRequest& request_;
  Documents& documents_;
  Chunker chunker_;
  indexed::Writer writer_;
  int64_t without_tokens_ = 0;
  bool in_document_ = false;  ///< The next ids continue the last document that was written.
  Coverage coverage_;
};

}  // namespace

Summary tokenize(const Context& context, const TokenizeRequest& request, const std::string& prefix) {
  return Pipeline(context, request, prefix).run();
}

}  // namespace m3d::corpus
