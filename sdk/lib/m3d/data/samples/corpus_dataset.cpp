#include <m3d/data/indexed/checksums.hpp>
#include <m3d/data/samples/corpus_dataset.hpp>
#include <m3d/support/checkpoint/start_tokens.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::samples {
namespace {

// Philox streams, which keep these random numbers apart from each other and from the run's other uses of its
// seed.
constexpr uint64_t order_stream = 0x6F72646572;
constexpr uint64_t sample_stream = 0x73616D706C65;

/// Raise this with any change that alters a sample.
constexpr int samples_version = 1;

/// The cursor's counts that hold the hash of all of a corpus's tokens. The digest, by which a source is
/// known, covers only some of a large one's, and a file at the same path must be the same too.
std::array<int64_t*, 2> content_counts(const Corpus& corpus, Cursor cursor) {
  const std::string path = std::filesystem::weakly_canonical(corpus.tokens->prefix() + ".bin");
  return {&cursor[indexed::hash("contents", corpus.digest)], &cursor[indexed::hash("contents at " + path)]};
}

/// It is positive, as counts are, and fits a double, as which other programs may read it.
int64_t content_count(const Corpus& corpus) {
  return static_cast<int64_t>(corpus.tokens->content_hash() >> 12U) + 1;
}

}  // namespace

CorpusDataset::CorpusDataset(const Context& context, bool tokenizes)
    : context_(context),
      notes_(context),
      settings_(context),
      layout_(settings_.fields(), settings_.seq_len, tokenizes || settings_.masked_pairs) {}

Option CorpusDataset::path() const {
  Option path = context_["path"];
  if (!path) {
    // Every key of this dataset's table has the same prefix, such as "data." or "data.sources[1].".
    const std::string sibling = context_["shuffle"].path();
    throw bad_input(sibling.substr(0, sibling.rfind('.') + 1),
                    "path is not set, so there is no data to read");
  }
  return path;
}

void CorpusDataset::check() const {
  const Option needed = context_.setting("task.samples");
  if (needed && needed.text() != settings_.form()) {
    throw bad_input("data.samples is \"", settings_.form(), "\", but the task needs \"", needed.text(), "\"");
  }
  if (!reads_paths()) return;
  if (context_["path"] || !has_held_out_files()) check_files(path());
  for (const char* key : {"valid", "test"}) {
    if (context_[key]) check_files(context_[key]);
  }
}

void CorpusDataset::check_tokenizer() const {
  if (layout().needs_tokenizer == 0) return;
  if (!tokenizer_) throw bad_input("this data needs a tokenizer; set tokenizer.path");
  const Vocabulary vocabulary = tokenizer_.vocabulary();
  if (vocabulary.count > vocab_) {
    throw bad_input("the tokenizer has ", vocabulary.count, " ids, but model.vocab is only ", vocab_);
  }
  if (settings_.masked_pairs &&
      std::min({vocabulary.classification, vocabulary.separator, vocabulary.mask}) < 0) {
    throw bad_input(
        "masked pairs need a tokenizer with [CLS], [SEP] and [MASK] tokens; set tokenizer.path to one like "
        "BERT's");
  }
}

uint64_t CorpusDataset::prepare(const m3d_data_request& request) {
  tokenizer_ = Tokenizer(request.tokenizer);
  vocab_ = request.vocab;
  seed_ = request.seed;
  samplers_ = {};
  check_tokenizer();

  std::string identity = concat(samples_version, " ", settings_.describe(), " ", seed_);
  if (settings_.masked_pairs) identity += concat(" ", tokenizer_.vocabulary().fingerprint);
  if (reads_paths() && !has_held_out_files()) path();  // It throws if that is not set either.
  shares_ = {};
  corpora_ = load(tokenizer_);
  for (m3d_split split = 0; split < corpora_.size(); ++split) {
    if (corpora_.at(split).tokens) {
      const indexed::Reader& tokens = *corpora_.at(split).tokens;
      tokens.check_ids(vocab_);
      if (split == M3D_SPLIT_TRAIN) {
        shares_ = split_corpus(tokens, weights(), settings_.split_rule);
      } else {
        shares_.at(split) = {&tokens, 0, tokens.index().tokens()};
      }
    }
    identity +=
        concat(" ", corpus_of(split).digest, " ", shares_.at(split).begin, " ", shares_.at(split).end);
  }
  report();
  lacks_start_ = lacks_start_tokens();
  return indexed::hash(identity);
}

/// Indexed data may have been made with or without them, and only its tokens tell.
bool CorpusDataset::lacks_start_tokens() const {
  const indexed::Reader* tokens = corpora_[M3D_SPLIT_TRAIN].tokens.get();
  if (!tokenizer_ || tokens == nullptr || settings_.masked_pairs) return false;
  const Vocabulary vocabulary = tokenizer_.vocabulary();
  std::vector<int32_t> first(std::min(std::ssize(vocabulary.start_ids()), tokens->index().tokens()));
  tokens->read(0, first);
  return !std::ranges::equal(first, vocabulary.start_ids());
}

/// Files that a dataset's folder brings replace a share, as the options `valid` and `test` do.
std::array<double, 3> CorpusDataset::weights() const {
  std::array<double, 3> weights = settings_.weights;
  const bool has_valid = corpora_[M3D_SPLIT_VALID].tokens != nullptr;
  const bool asked = context_["split"].given() || context_.setting("data.split").given();
  if (has_valid) weights[M3D_SPLIT_VALID] = 0;
  if (corpora_[M3D_SPLIT_TEST].tokens || (has_valid && !asked)) weights[M3D_SPLIT_TEST] = 0;
  if (weights[0] + weights[1] + weights[2] == 0) weights[M3D_SPLIT_TRAIN] = 1;
  return weights;
}

void CorpusDataset::report() const {
  for (const Corpus& corpus : corpora_) {
    if (!corpus.tokens) continue;
    const indexed::Index& index = corpus.tokens->index();
    std::string uses;
    for (m3d_split split = 0; split < shares_.size(); ++split) {
      const Share& share = shares_.at(split);
      if (share.corpus != corpus.tokens.get() || share.tokens() == 0) continue;
      uses += concat(uses.empty() ? "; " : ", ",
                     share.tokens() == index.tokens() ? "all" : m3d::grouped(share.tokens()), " for ",
                     split_names.at(split));
    }
    notes_.note("their sizes", concat(corpus.name, ": ", counted(index.tokens(), "token"), " in ",
                                      counted(index.documents(), "document"), uses));
  }
}

int64_t CorpusDataset::open(m3d_split split) {
  std::unique_ptr<const Sampler>& sampler = samplers_.at(split);
  if (sampler) return sampler->count();
  const Share& share = shares_.at(split);
  if (vocab_ == 0) throw failure("a split was opened before the data was prepared");
  if (share.corpus == nullptr) throw why_absent(split);
  std::unique_ptr<const Sampler> made;
  if (settings_.masked_pairs) {
    made = std::make_unique<PairSampler>(share, settings_.seq_len, vocab_, tokenizer_, settings_.pairs);
  } else {
    const bool held_out = split != M3D_SPLIT_TRAIN;
    made = std::make_unique<PackedSampler>(share, settings_.seq_len, vocab_, settings_.packed, held_out);
  }
  if (made->count() == 0) throw why_empty(split);
  sampler = std::move(made);
  return sampler->count();
}

Error CorpusDataset::why_absent(m3d_split split) const {
  if (!reads_paths()) return declined("the dataset has no documents for ", split_names.at(split));
  if (split == M3D_SPLIT_TRAIN) {
    return path().error("holds only validation and test files, which are never trained on; add others, or ",
                        "remove `valid` and `test` to validate on a share of the training files");
  }
  if (context_["path"])
    return declined("data.path has no files for ", split_names.at(split),
                    ", nor for training to take a share of");
  return declined("neither data.path nor data.", path_keys.at(split), " is set, so there is no ",
                  split_names.at(split), " share");
}

Error CorpusDataset::why_empty(m3d_split split) const {
  const Corpus& corpus = corpus_of(split);
  const indexed::Index& index = corpus.tokens->index();
  const bool own_files = split != M3D_SPLIT_TRAIN && corpora_.at(split).tokens;
  const std::string share = concat(corpus.name, ": the ", split_names.at(split), " share ");
  const std::string remedy =
      split == M3D_SPLIT_TRAIN || own_files
          ? ""
          : concat("; raise its weight in data.split, or set data.", path_keys.at(split));
  if (!own_files && weights().at(split) == 0) {
    return declined(share, "is empty, because its weight is 0", remedy);
  }
  const std::string size = concat(share, "has ", m3d::grouped(shares_.at(split).tokens()), " of the ",
                                  counted(index.tokens(), "token"));
  if (settings_.masked_pairs) {
    const bool unsplit = index.sequences() <= index.documents();
    return declined(size, ", and no document with the two sentences that a pair needs",
                    unsplit
                        ? "; each document here is one sequence (`m3d data tokenize --sentences` splits them)"
                        : remedy);
  }
  if (split != M3D_SPLIT_TRAIN) return declined(size, ", too few for one target, which needs 2", remedy);
  return declined(size, ", too few for one sample, which needs ", m3d::grouped(settings_.seq_len + 1),
                  " (data.seq_len + 1); add data or lower data.seq_len");
}

void CorpusDataset::read(m3d_split split, int64_t index, void* const* fields) const {
  const Sampler* sampler = samplers_.at(split).get();
  if (sampler == nullptr || index < 0) throw failure("sample ", index, " is not in an open split");
  // Held-out samples depend on neither the seed nor the epoch, so that any two scores compare.
  const bool training = split == M3D_SPLIT_TRAIN;
  const uint64_t seed = training ? seed_ : 0;
  const int64_t count = sampler->count();
  const int64_t epoch = training ? index / count : 0;
  int64_t sample = index % count;
  const uint64_t key = random_bits(seed, epoch * count + sample, sample_stream);
  if (settings_.shuffle)
    sample = static_cast<int64_t>(permute(random_bits(seed, epoch, order_stream), sample, count));
  sampler->read(sample, key, fields);
}

uint64_t CorpusDataset::key_of(const char* fact) const {
  const Share& share = shares_[M3D_SPLIT_TRAIN];
  return indexed::hash(concat(fact, " ", corpora_[M3D_SPLIT_TRAIN].digest, " ", share.begin, " ", share.end,
                              " ", settings_.form(), " ", seed_,
                              settings_.shuffle ? " shuffled" : " ordered"));
}

// The count is in tokens, so that it keeps its meaning when the samples get another length.
void CorpusDataset::tell(int64_t index, Cursor cursor) const {
  cursor[key_of("tokens")] = index * settings_.seq_len;
  cursor[key_of("seq_len")] = settings_.seq_len;
  if (lacks_start_) cursor[checkpoint::no_start_tokens_key] = 1;
  for (const Corpus& corpus : corpora_) {
    if (!corpus.tokens) continue;
    for (int64_t* count : content_counts(corpus, cursor)) *count = content_count(corpus);
  }
}

int64_t CorpusDataset::seek(Cursor cursor) const {
  for (const Corpus& corpus : corpora_) {
    if (!corpus.tokens) continue;
    for (const int64_t* count : content_counts(corpus, cursor)) {
      if (*count == 0 || *count == content_count(corpus)) continue;
      throw bad_input(corpus.name,
                      ": its tokens have changed since the run last read them, so the run cannot go on; ",
                      "put its files back, or change run.dir");
    }
  }
  const int64_t tokens = cursor[key_of("tokens")];
  const int64_t length = cursor[key_of("seq_len")];
  const std::string& name = corpora_[M3D_SPLIT_TRAIN].name;
  if (length == 0) {
    notes_.note("new sources",
                concat(name, ": these training samples are new to the run, so it starts from their first"));
  } else if (length != settings_.seq_len && (settings_.shuffle || settings_.masked_pairs)) {
    notes_.note("the order of their samples",
                concat(name, ": samples of another length come in another order, so the rest of this epoch ",
                       "repeats some text and misses some"));
  }
  return tokens / settings_.seq_len;
}

}  // namespace m3d::samples
