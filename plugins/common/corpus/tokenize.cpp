#include "common/corpus/tokenize.hpp"

#include "common/corpus/batcher.hpp"
#include "common/indexed/writer.hpp"
#include "common/io/words.hpp"
#include "common/sentences/sentences.hpp"

namespace m3d::corpus {
namespace {

constexpr int jobs_per_thread = 8;
constexpr int most_jobs = 256;
/// Passages grow large where a tokenizer offers few cuts.
constexpr std::size_t most_batch_bytes = std::size_t{32} << 20U;

/// A passage on its way through the tokenizer.
struct Job {
  /// The ids of a sentence or of a piece, which end at `end`.
  struct Run {
    std::size_t end;
    bool ends_document;
  };

  Passage passage;
  std::vector<int32_t> ids;
  std::vector<Run> runs;
};

/// The jobs of one parallel loop. Their buffers are used again.
struct Batch {
  std::vector<Job> jobs;
  int64_t count = 0;
};

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.size(), text.find('\n', begin));
    lines.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return lines;
}

/// While one batch is encoded, the one before is written and the one after is read.
class Pipeline {
 public:
  Pipeline(const Context& context, const Recipe& recipe, const std::string& prefix)
      : context_(context),
        recipe_(recipe),
        vocabulary_(recipe.tokenizer.vocabulary()),
        reader_has_threads_(documents::looks_like_dump(recipe.files, recipe.read)),
        reader_(recipe.files, recipe.read,
                reader_has_threads_ ? std::optional(context.threads()) : std::nullopt),
        batcher_(reader_, recipe.tokenizer, recipe.sentences),
        writer_(prefix, indexed::TokenType::for_vocabulary(vocabulary_.count)) {
    for (const documents::InputFile& file : recipe.files) input_bytes_ += file.size;
  }

  Summary run() {
    const Threads threads = context_.threads();
    Batch reading{std::vector<Job>(std::min(most_jobs, jobs_per_thread * threads.count()))};
    Batch encoding = reading;
    Batch writing = reading;
    for (read(encoding); encoding.count > 0; std::swap(writing, encoding), std::swap(encoding, reading)) {
      std::atomic<int64_t> next = 0;  // Reading and writing take longest, so they must start first.
      threads.parallel_for(2 + encoding.count, [&](int64_t /*index*/, int /*worker*/) {
        const int64_t task = next++;
        if (task == 0 && !reader_has_threads_) read(reading);
        if (task == 1) write(writing);
        if (task >= 2) encode(encoding.jobs[task - 2]);
      });
      if (reader_has_threads_) read(reading);
      if (reading.count > 0) show_progress();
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
      Passage& passage = batch.jobs[batch.count].passage;
      if (!batcher_.next(passage)) return;
      bytes += passage.text.size();
    }
  }

  void encode(Job& job) const {
    job.ids.clear();
    job.runs.clear();
    std::string_view rest = job.passage.text;
    for (const Passage::Piece& piece : job.passage.pieces) {
      const std::string_view text = rest.substr(0, piece.bytes);
      rest.remove_prefix(piece.bytes);
      if (recipe_.sentences) {
        for (const std::string_view sentence :
             piece.sentence_per_line ? lines_of(text) : sentences::split(text)) {
          recipe_.tokenizer.encode(sentence, job.ids);
          job.runs.push_back({job.ids.size(), false});
        }
      } else {
        recipe_.tokenizer.encode(text, job.ids);
      }
      job.runs.push_back({job.ids.size(), piece.ends_document});
    }
  }

  void write(const Batch& batch) {
    for (const Job& job : std::span(batch.jobs).first(batch.count)) {
      std::size_t begin = 0;
      for (const Job::Run& run : job.runs) {
        if (run.end > begin) {
          // A sentence stays open until the next, since the end-of-document token joins the last.
          if (recipe_.sentences && writer_.open_tokens() > 0) writer_.end_sequence();
          writer_.append(std::span(job.ids).subspan(begin, run.end - begin));
        }
        if (run.ends_document) end_document();
        begin = run.end;
      }
    }
  }

  void end_document() {
    if (writer_.open_tokens() == 0) {
      ++without_tokens_;
      return;
    }
    if (recipe_.append_eod) writer_.append({&vocabulary_.end_of_document, 1});
    writer_.end_sequence();
    writer_.end_document();
  }

  void show_progress() const {
    const std::string share =
        input_bytes_ > 0 ? concat(std::min<int64_t>(100, 100 * reader_.bytes_read() / input_bytes_), "%, ")
                         : "";
    context_.progress(
        concat("tokenizing ", recipe_.name, ": ", share, io::counted(writer_.tokens(), "token")));
  }

  Summary finish() {
    std::string skipped = reader_.counts().skipped();
    if (without_tokens_ > 0) {
      skipped += concat(skipped.empty() ? "" : "; ", "skipped ", io::counted(without_tokens_, "document"),
                        " that gave no token");
    }
    if (writer_.tokens() == 0) {
      throw bad_input(recipe_.name, ": there is no text in ", io::counted(std::ssize(recipe_.files), "file"),
                      " of ", io::counted(input_bytes_, "byte"), skipped.empty() ? "" : "; ", skipped);
    }
    writer_.commit();
    return {writer_.report(), skipped};
  }

  Context context_;
  const Recipe& recipe_;
  Vocabulary vocabulary_;
  bool reader_has_threads_;  ///< Then it cannot run inside a parallel loop.
  documents::Reader reader_;
  Batcher batcher_;
  indexed::Writer writer_;
  int64_t input_bytes_ = 0;
  int64_t without_tokens_ = 0;
};

}  // namespace

Summary tokenize(const Context& context, const Recipe& recipe, const std::string& prefix) {
  return Pipeline(context, recipe, prefix).run();
}

}  // namespace m3d::corpus
