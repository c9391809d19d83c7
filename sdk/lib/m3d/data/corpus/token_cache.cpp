// The cache of tokenized text.
//
// An entry is the folder prepared/<label>-<key> of the cache root. It holds tokens.bin, tokens.idx,
// tokens.sums with a checksum for each block of the tokens, and about.txt, which says what they were made
// from and has their digest. about.txt is written last, and an entry counts only if the digest is right.
#include <m3d/data/catalog.hpp>
#include <m3d/data/corpus/tokenize.hpp>
#include <m3d/data/document_dataset.hpp>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/data/samples/corpus_dataset.hpp>
#include <m3d/data/sentences/sentences.hpp>
#include <m3d/support/io/cache.hpp>
#include <sstream>

namespace m3d::corpus {
namespace {

namespace fs = std::filesystem;

/// The start of about.txt. Its hash is the entry's key.
std::string describe(const TokenizeRequest& request) {
  const Vocabulary vocabulary = request.tokenizer.vocabulary();
  return concat(
      "Text that m3d has tokenized. If this folder is deleted, m3d makes it again.\n",
      "version: ", tokenize_version, "\n", request.documents.key(), "\ntokenizer: ", vocabulary.count,
      " ids, fingerprint ", vocabulary.fingerprint, "\nframing: ", request.framing.describe(),
      "\nsentences: ", request.sentences ? concat("version ", sentences::splitter_version) : "no", "\n");
}

class Entry {
 public:
  Entry(const Context& context, const TokenizeRequest& request)
      : context_(context),
        request_(request),
        name_(request.documents.name()),
        description_(describe(request)),
        folder_(io::cache_root() / "prepared" /
                io::entry_name(request.documents.label(), indexed::hash(description_))) {}

  /// The documents' tokens, from the cache or made now. Of several processes that want the same entry, one
  /// makes it and the others wait. A damaged entry is made again.
  samples::Corpus get() const {
    // A complete entry needs no lock, so a read-only cache serves too.
    std::string damage;
    if (samples::Corpus found = find(damage); found.tokens) return found;
    const io::FileLock lock(folder_ / "lock", [&] {
      samples::SourceNotes(context_).note(
          "waiting", concat(name_, ": waiting for another process, which is tokenizing it"));
    });
    if (samples::Corpus found = find(damage); found.tokens) return found;
    if (!damage.empty()) context_.note(concat(damage, "\n", name_, ": its cached tokens are damaged"));
    return make();
  }

 private:
  fs::path about() const { return folder_ / "about.txt"; }
  std::string prefix() const { return folder_ / "tokens"; }
  std::string checksums() const { return prefix() + ".sums"; }
  std::string stamp(const samples::Corpus& corpus) const {
    return concat(description_, "digest: ", corpus.digest, "\nchecksums: ", corpus.tokens->content_hash(),
                  "\n");
  }

  samples::Corpus open() const {
    const auto refuse = [file = about(), name = name_](const std::string& difference) {
      std::error_code read_only;
      fs::remove(file, read_only);
      return bad_input(difference, "\n", name, ": its cached tokens are damaged; ",
                       read_only ? concat("delete ", file.parent_path().native(), " and ") : "",
                       "run again, which prepares them anew");
    };
    return {prefix(), name_, {std::string(io::MappedFile(checksums()).bytes()), refuse}};
  }

  /// The entry, or no tokens. Then `damage` says what is wrong, unless the entry is merely absent.
  samples::Corpus find(std::string& damage) const {
    damage.clear();
    if (std::error_code ignored; !fs::exists(about(), ignored)) return {};
    samples::Corpus corpus;
    Summary summary;
    try {
      const io::MappedFile file(about());
      corpus = open();
      const std::string expected = stamp(corpus);
      if (!file.bytes().starts_with(expected))
        throw bad_input(about().native(), ": the digest of the tokens is not the one recorded here");
      std::istringstream rest(std::string(file.bytes().substr(expected.size())));
      std::string label;
      rest >> label >> summary.coverage.bytes >> label >> summary.coverage.unknown_bytes;
      if (rest.get() != '\n' || !std::getline(rest, summary.skipped, '\0') ||
          !summary.skipped.ends_with('\n'))
        throw bad_input(about().native(), ": the file is cut short");
      summary.skipped.pop_back();
    } catch (const Error& error) {
      if (error.status() != M3D_BAD_INPUT) throw;
      damage = error.what();
      return {};
    }
    summary.coverage.review(context_, name_);
    note_skipped(summary.skipped);
    return corpus;
  }

  samples::Corpus make() const {
    remove_abandoned_files();
    samples::SourceNotes(context_).note("tokenizing", concat(name_, ": tokenizing into ", folder_.native()));
    const Summary summary = tokenize(context_, request_, prefix());
    if (describe(request_) != description_)
      throw bad_input(name_, ": it changed while it was read; run again once it is complete");
    io::write_file(checksums(), indexed::block_checksums(context_, io::ReadOnlyFile(prefix() + ".bin")));
    samples::Corpus corpus = open();
    io::write_file(about(), concat(stamp(corpus), "bytes: ", summary.coverage.bytes, "\nunknown_bytes: ",
                                   summary.coverage.unknown_bytes, "\n", summary.skipped, "\n"));
    note_skipped(summary.skipped);
    return corpus;
  }

  /// A killed writer leaves temporary files if the file system lacks O_TMPFILE. If it also lacks locks, a
  /// recent one may still be in use.
  void remove_abandoned_files() const {
    const fs::file_time_type recent = fs::file_time_type::clock::now() - std::chrono::minutes(10);
    for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
      std::error_code error;
      const bool abandoned = file.path().extension() == ".partial" && file.last_write_time(error) < recent;
      if (abandoned && !error) fs::remove(file, error);
    }
  }

  void note_skipped(std::string_view skipped) const {
    if (!skipped.empty())
      samples::SourceNotes(context_).note("what is skipped", concat(name_, ": ", skipped));
  }

  Context context_;
  const TokenizeRequest& request_;
  std::string name_;
  std::string description_;
  fs::path folder_;
};

}  // namespace

std::string DocumentDataset::describe_plugin() const {
  const std::string type = context()["type"].text();
  std::string build;
  catalog::for_each_offer(context(), M3D_DATASET_KIND, [&](const m3d_offer& offer) {
    if (offer.name == type) build = catalog::build_of(offer);
  });
  return type + build;
}

std::array<samples::Corpus, 3> DocumentDataset::load(const Tokenizer& tokenizer) const {
  const Splits splits = open_documents();
  const bool sentences = settings().masked_pairs;
  const Framing framing = sentences ? Framing() : packed_framing(context(), tokenizer);
  std::array<samples::Corpus, 3> corpora;
  for (m3d_split split = 0; split < splits.size(); ++split) {
    if (!splits.at(split)) continue;
    corpora.at(split) = Entry(context(), {*splits.at(split), tokenizer, sentences, framing}).get();
  }
  return corpora;
}

}  // namespace m3d::corpus
