// LAMBADA (Paperno et al., 2016). A sample is one passage, whose last word is the target.
#include <m3d/data/corpus/framing.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/documents/reader.hpp>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/dataset.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/tokenizer.hpp>
#include <numeric>

namespace m3d::lambada {
namespace {

struct Passage {
  std::string source;
  int64_t line;
  std::string word;
  std::vector<int32_t> ids;  ///< Its last seq_len + 1 at most, which end with the word's.
  int64_t word_tokens;
};

class Lambada {
 public:
  explicit Lambada(const Context& context)
      : context_(context),
        seq_len_(context["seq_len"].integer()),
        layout_(
            {field("tokens", {seq_len_}), field("targets", {seq_len_}, -1), field("positions", {seq_len_})},
            seq_len_, true) {}

  const m3d_sample_layout& layout() const { return layout_.raw(); }

  void check() const {
    if (const Option form = context_.setting("task.samples"); form && form.text() != "endings") {
      throw context_.setting("task.type")
          .error("is \"", context_.setting("task.type").text(),
                 "\", but LAMBADA's passages are for \"last_word\"");
    }
    if (!paths_of(M3D_SPLIT_VALID) && !paths_of(M3D_SPLIT_TEST))
      throw bad_input("data.path is not set, so there is no data to read");
    for (const char* key : {"path", "valid", "test"}) {
      if (context_[key]) corpus::Sources(context_, context_[key]).check();
    }
  }

  uint64_t prepare(const m3d_data_request& request) {
    tokenizer_ = Tokenizer(request.tokenizer);
    start_ = corpus::start_tokens(context_, tokenizer_);
    uint64_t fingerprint = seq_len_;
    for (const m3d_split split : {M3D_SPLIT_VALID, M3D_SPLIT_TEST}) {
      std::vector<Passage>& passages = splits_.at(split);
      if (split == M3D_SPLIT_TEST && !context_["valid"] && !context_["test"]) {
        passages = splits_[M3D_SPLIT_VALID];
      } else if (const Option paths = paths_of(split)) {
        passages = load(paths);
      }
      for (const Passage& passage : passages) {
        const std::string_view bytes(reinterpret_cast<const char*>(passage.ids.data()),
                                     passage.ids.size() * sizeof(int32_t));
        fingerprint = indexed::hash(bytes, fingerprint + passage.word_tokens);
      }
    }
    return fingerprint;
  }

  int64_t open(m3d_split split) const {
    if (split == M3D_SPLIT_TRAIN)
      throw context_["type"].error("\"lambada\" has nothing to train on; use `m3d eval`");
    const Option paths = paths_of(split);
    if (!paths)
      throw declined("neither data.path nor data.", split == M3D_SPLIT_VALID ? "valid" : "test",
                     " is set; try the other --split");
    if (splits_.at(split).empty())
      throw declined(corpus::Sources(context_, paths).name(), " holds no passage");
    return std::ssize(splits_.at(split));
  }

  int64_t length(m3d_split split, int64_t index) const { return std::ssize(passage(split, index).ids) - 1; }

  void read(m3d_split split, int64_t index, void* const* fields) const {
    const Passage& from = passage(split, index);
    auto* tokens = static_cast<int32_t*>(fields[0]);
    auto* targets = static_cast<int32_t*>(fields[1]);
    auto* positions = static_cast<int32_t*>(fields[2]);
    std::fill(std::copy(from.ids.begin(), from.ids.end() - 1, tokens), tokens + seq_len_, 0);
    std::fill_n(targets, seq_len_, -1);
    std::copy_backward(from.ids.end() - from.word_tokens, from.ids.end(), targets + length(split, index));
    std::iota(positions, positions + seq_len_, 0);
  }

  void describe(m3d_split split, int64_t index, Notes notes) const {
    const Passage& from = passage(split, index);
    notes.add("file", from.source);
    notes.add("line", from.line);
    notes.add("answer", from.word);
  }

 private:
  Option paths_of(m3d_split split) const {
    const Option own = context_[split == M3D_SPLIT_VALID ? "valid" : "test"];
    return own ? own : context_["path"];
  }

  const Passage& passage(m3d_split split, int64_t index) const {
    const std::vector<Passage>& passages = splits_.at(split);
    if (passages.empty() || index < 0) throw failure("sample ", index, " is not in an open split");
    return passages[index % std::ssize(passages)];
  }

  std::vector<Passage> load(const Option& paths) const {
    std::vector<Passage> passages;
    corpus::Coverage coverage;
    documents::Reader reader(corpus::Sources(context_, paths).files(), documents::read_options(context_));
    for (documents::Document document; reader.next(document);) {
      if (!document.plain) {
        passages.push_back(encode(document.text, document.source, document.line, coverage));
        continue;
      }
      for (documents::Document piece; document.continues && reader.next(piece);
           document.continues = piece.continues)
        document.text += piece.text;
      std::string_view rest = document.text;
      for (int64_t line = document.line; !rest.empty(); ++line) {
        const std::string_view text = text::take_line(rest);
        if (!text::is_blank(text)) passages.push_back(encode(text, document.source, line, coverage));
      }
    }
    if (const std::string skipped = reader.counts().skipped(); !skipped.empty()) context_.note(skipped);
    coverage.review(context_, corpus::Sources(context_, paths).name());
    return passages;
  }

  /// As in lm-evaluation-harness, the word's tokens are those that the passage has beyond the tokens of the
  /// text before it, and all white space between the two goes with the word.
  Passage encode(std::string_view text, const std::string& source, int64_t line,
                 corpus::Coverage& coverage) const {
    text = text::trim_right(text);
    const std::size_t space = text.rfind(' ');
    const std::string_view before =
        text::trim_right(text.substr(0, space == std::string_view::npos ? 0 : space));
    Passage made{source, line, std::string(text.substr(space + 1))};
    tokenizer_.encode(before, made.ids);
    const int64_t known = std::ssize(made.ids);
    if (known == 0) throw bad_input(source, ":", line, ": the passage has no text before its last word");
    made.ids.clear();
    coverage.encode(tokenizer_, text, made.ids);
    made.word_tokens = std::ssize(made.ids) - known;
    if (made.word_tokens < 1)
      throw bad_input(source, ":", line, ": the tokenizer gives the last word no token of its own");
    for (const char* limit : {"word_tokens", "seq_len"}) {
      const int64_t reserved = std::string_view(limit) == "seq_len" ? std::ssize(start_) : 0;
      if (made.word_tokens + reserved <= context_[limit].integer()) continue;
      throw bad_input(source, ":", line, ": the last word has ", made.word_tokens, " tokens; raise data.",
                      limit, " (", context_[limit].integer(), ")");
    }
    const int64_t room = seq_len_ + 1 - std::ssize(start_);
    made.ids.erase(made.ids.begin(), made.ids.end() - std::min(std::ssize(made.ids), room));
    made.ids.insert(made.ids.begin(), start_.begin(), start_.end());
    return made;
  }

  Context context_;
  int64_t seq_len_;
  SampleLayout layout_;
  Tokenizer tokenizer_{m3d_instance{}};
  std::vector<int32_t> start_;
  std::array<std::vector<Passage>, 3> splits_;  ///< By m3d_split.
};

}  // namespace

M3D_DATASET("lambada", Lambada);

}  // namespace m3d::lambada
