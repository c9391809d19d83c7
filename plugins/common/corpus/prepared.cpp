#include "common/corpus/prepared.hpp"

#include "common/indexed/hash.hpp"
#include "common/io/cache.hpp"
#include "common/sentences/sentences.hpp"

namespace m3d::corpus {
namespace {

namespace fs = std::filesystem;

/// Sources up to this size are known by their bytes, and larger ones by their size and time.
constexpr int64_t hashed_source_bytes = int64_t{16} << 20;
constexpr std::size_t listed_sources = 20;

std::string describe_sources(const std::vector<documents::InputFile>& files) {
  int64_t bytes = 0;
  for (const documents::InputFile& file : files) bytes += file.size;
  std::string listed;
  uint64_t others = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const documents::InputFile& file = files[i];
    if (file.pipe) {
      throw bad_input(file.path.native(), ": a pipe cannot be read again when the run resumes; ",
                      "pass it through `m3d data tokenize`, and set data.type = \"indexed\"");
    }
    const std::string state = bytes <= hashed_source_bytes
                                  ? concat("hash ", indexed::hash(io::MappedFile(file.path).bytes()))
                                  : concat("modified ", file.modified_ns);
    const std::string line = concat("source: ", fs::absolute(file.path).lexically_normal().native(), " (",
                                    file.size, " bytes, ", state, ")\n");
    if (i < listed_sources) {
      listed += line;
    } else {
      others = indexed::hash(line, others);
    }
  }
  if (files.size() <= listed_sources) return listed;
  return concat(listed, "source: ", files.size() - listed_sources, " more files (hash ", others, ")\n");
}

/// The start of about.txt. Its hash is the entry's key.
std::string describe(const Recipe& recipe) {
  const Vocabulary vocabulary = recipe.tokenizer.vocabulary();
  return concat("Text that m3d has tokenized. If this folder is deleted, m3d makes it again.\n",
                "version: ", tokenize_version, "\n", describe_sources(recipe.files),
                "reader: ", documents::describe(recipe.read), "\ntokenizer: ", vocabulary.count,
                " ids, fingerprint ", vocabulary.fingerprint,
                "\nend of document: ", recipe.append_eod ? concat(vocabulary.end_of_document) : "none",
                "\nsentences: ", recipe.sentences ? concat("version ", sentences::splitter_version) : "no",
                "\n");
}

class Entry {
 public:
  Entry(const Context& context, const Recipe& recipe, std::string_view label)
      : context_(context),
        recipe_(recipe),
        description_(describe(recipe)),
        folder_(io::cache_root() / "prepared" / io::entry_name(label, indexed::hash(description_))) {}

  samples::Corpus get() const {
    // A whole entry needs no lock, so a read-only cache serves too.
    std::string damage;
    if (samples::Corpus found = find(damage); found.tokens) return found;
    const io::FileLock lock(folder_ / "lock", [&] {
      context_.note(concat(recipe_.name, ": waiting for another process, which is tokenizing it"));
    });
    if (samples::Corpus found = find(damage); found.tokens) return found;
    if (!damage.empty()) context_.note(concat(damage, "\n", recipe_.name, ": its cached tokens are damaged"));
    return make();
  }

 private:
  fs::path about() const { return folder_ / "about.txt"; }
  std::string prefix() const { return folder_ / "tokens"; }
  std::string stamp(const samples::Corpus& corpus) const {
    return concat(description_, "digest: ", corpus.digest, "\n");
  }

  samples::Corpus open() const { return {prefix(), recipe_.name}; }

  /// The entry, or no tokens. Then `damage` says what is wrong, unless the entry is merely absent.
  samples::Corpus find(std::string& damage) const {
    damage.clear();
    if (std::error_code ignored; !fs::exists(about(), ignored)) return {};
    try {
      const io::MappedFile file(about());
      samples::Corpus corpus = open();
      const std::string expected = stamp(corpus);
      if (!file.bytes().starts_with(expected)) {
        throw bad_input(about().native(), ": the digest of the tokens is not the one recorded here");
      }
      const std::string_view skipped = file.bytes().substr(expected.size());
      note_skipped(skipped.substr(0, skipped.rfind('\n')));
      return corpus;
    } catch (const Error& error) {
      if (error.status() != M3D_BAD_INPUT) throw;
      damage = error.what();
      return {};
    }
  }

  samples::Corpus make() const {
    remove_abandoned_files();
    context_.note(concat(recipe_.name, ": tokenizing into ", folder_.native()));
    const Summary summary = tokenize(context_, recipe_, prefix());
    samples::Corpus corpus = open();
    io::write_file(about(), concat(stamp(corpus), summary.skipped, summary.skipped.empty() ? "" : "\n"));
    note_skipped(summary.skipped);
    return corpus;
  }

  /// A killed writer leaves some where the file system has no nameless files. Where it has no locks
  /// either, a recent one may be in use.
  void remove_abandoned_files() const {
    const fs::file_time_type recent = fs::file_time_type::clock::now() - std::chrono::minutes(10);
    for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
      std::error_code error;
      const bool abandoned = file.path().extension() == ".partial" && file.last_write_time(error) < recent;
      if (abandoned && !error) fs::remove(file, error);
    }
  }

  void note_skipped(std::string_view skipped) const {
    if (!skipped.empty()) context_.note(concat(recipe_.name, ": ", skipped));
  }

  Context context_;
  const Recipe& recipe_;
  std::string description_;
  fs::path folder_;
};

}  // namespace

samples::Corpus prepared(const Context& context, const Recipe& recipe, std::string_view label) {
  return Entry(context, recipe, label).get();
}

}  // namespace m3d::corpus
