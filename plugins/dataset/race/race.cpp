// RACE (Lai, Xie, Liu, Yang and Hovy, 2017). A sample is one question.
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/fetch/environment.hpp>
#include <m3d/data/fetch/fetch.hpp>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/data/samples/choices.hpp>
#include <m3d/data/samples/split_names.hpp>
#include <m3d/download.hpp>
#include <m3d/random.hpp>
#include <m3d/support/text/words.hpp>

#include "sequences.hpp"

namespace m3d::race {
namespace {

using samples::path_keys;
using samples::split_names;

/// By m3d_split.
constexpr std::array<const char*, 3> folder_names{"train", "dev", "test"};

/// The Philox stream of the epochs' orders.
constexpr uint64_t order_stream = 0x72616365;
/// Raise this with any change that alters a sample.
constexpr int samples_version = 1;

std::string fetch_archive(const Context& context, std::string_view /*name*/, std::string_view checksum) {
  constexpr std::string_view url = "https://www.cs.cmu.edu/~glai1/data/race/RACE.tar.gz";
  return fetch::file(context, fetch::environment("M3D_RACE_URL", url), checksum);
}

uint64_t digest_of(const std::vector<Passage>& passages) {
  uint64_t digest = 0;
  for (const Passage& passage : passages) {
    digest = indexed::hash(passage.article, digest);
    for (const Question& question : passage.questions) {
      digest = indexed::hash(question.text, digest + question.answer);
      for (const std::string& option : question.options) digest = indexed::hash(option, digest);
    }
  }
  return digest;
}

/// "4,934 questions (1,436 middle, 3,498 high)".
std::string count_by_level(const std::vector<Passage>& passages) {
  int64_t all = 0;
  std::string levels;
  for (const std::string_view level : {"middle", "high", ""}) {
    int64_t count = 0;
    for (const Passage& passage : passages)
      count += passage.level == level ? std::ssize(passage.questions) : 0;
    if (count > 0 && !level.empty())
      levels += concat(levels.empty() ? "" : ", ", m3d::grouped(count), " ", level);
    all += count;
  }
  return m3d::counted(all, "question") + (levels.empty() ? "" : concat(" (", levels, ")"));
}

class Race {
 public:
  explicit Race(const Context& context)
      : context_(context),
        seq_len_(context["seq_len"].integer()),
        shuffle_(context["shuffle"].boolean()),
        sequences_(seq_len_, choices::by_likelihood(context)),
        layout_(sequences_.fields(), option_count * seq_len_, true) {
    if (const Option needed = context.setting("task.samples"); needed && needed.text() != choices::form) {
      throw context.setting("task.type")
          .error("\"", context.setting("task.type").text(),
                 "\" cannot use questions; use \"multiple_choice\"");
    }
    if (context["seq_len"].given() && seq_len_ < Sequences::shortest) {
      throw context["seq_len"].error("(", seq_len_, ") must be at least ", Sequences::shortest,
                                     ", for a question and its article");
    }
    if (context["checksum"] && !sources_of(context["path"]).is_one_download())
      throw context["checksum"].error("applies only when `path` is a single download");
  }

  const m3d_sample_layout& layout() const { return layout_.raw(); }

  void check() const {
    for (const char* key : path_keys) {
      if (context_[key] && (context_[key].given() || !has_held_out_files()))
        sources_of(context_[key]).check();
    }
  }

  uint64_t prepare(const m3d_data_request& request) {
    const Tokenizer tokenizer(request.tokenizer);
    sequences_.set_tokenizer(context_, tokenizer);
    if (tokenizer.vocabulary().count > request.vocab) {
      throw bad_input("the tokenizer has ", tokenizer.vocabulary().count, " ids, but model.vocab is only ",
                      request.vocab);
    }
    seed_ = request.seed;
    splits_ = {};
    if (context_["path"].given() || !has_held_out_files()) assign_splits(load(M3D_SPLIT_TRAIN));
    for (const m3d_split split : {M3D_SPLIT_VALID, M3D_SPLIT_TEST}) {
      if (context_[path_keys.at(split)]) take_own(split, load(split));
    }

    std::string identity =
        concat(samples_version, " ", seq_len_, shuffle_ ? " shuffled " : " ordered ", seed_, " ",
               choices::by_likelihood(context_) ? "causal " : "pairs ", tokenizer.vocabulary().fingerprint);
    for (const int32_t id : sequences_.start()) identity += concat(" start ", id);
    for (m3d_split split = 0; split < splits_.size(); ++split) {
      Split& share = splits_.at(split);
      identity += concat(" ", share.digest = digest_of(share.passages));
      if (share.passages.empty()) continue;
      context_.note(
          concat(name_of(split), ": ", count_by_level(share.passages), " for ", split_names.at(split)));
    }
    return indexed::hash(identity);
  }

  /// Only the splits that are opened are tokenized.
  int64_t open(m3d_split split) {
    Split& share = splits_.at(split);
    if (!share.places.empty()) return std::ssize(share.places);
    share.encoded.resize(share.passages.size());
    context_.threads().parallel_for(std::ssize(share.passages), [&](int64_t i, int /*worker*/) {
      share.encoded[i] = sequences_.encode(share.passages[i]);
    });
    corpus::Coverage coverage;
    for (const EncodedPassage& passage : share.encoded) coverage += passage.coverage;
    coverage.review(context_, name_of(split));
    for (std::size_t i = 0; i < share.passages.size(); ++i) {
      for (std::size_t number = 0; number < share.encoded[i].questions.size(); ++number)
        share.places.push_back({i, number});
      share.passages[i] = {.id = share.passages[i].id, .level = share.passages[i].level};
    }
    if (share.places.empty()) throw why_empty(split);
    return std::ssize(share.places);
  }

  void read(m3d_split split, int64_t index, void* const* fields) const {
    const auto [passage, number] = place_of(split, index);
    const EncodedPassage& encoded = splits_.at(split).encoded[passage];
    sequences_.write(encoded.article, encoded.questions[number], fields);
  }

  int64_t length(m3d_split split, int64_t index) const {
    const auto [passage, number] = place_of(split, index);
    const EncodedPassage& encoded = splits_.at(split).encoded[passage];
    return sequences_.length(encoded.article, encoded.questions[number]);
  }

  void describe(m3d_split split, int64_t index, Notes notes) const {
    const Place place = place_of(split, index);
    const Passage& passage = splits_.at(split).passages[place.passage];
    notes.add("id", passage.id);
    notes.add("question", place.question + 1);
    if (!passage.level.empty()) notes.add(M3D_NOTE_GROUP, std::string(passage.level));
  }

  void tell(int64_t index, Cursor cursor) const { cursor[order_key()] = index; }
  int64_t seek(Cursor cursor) const { return cursor[order_key()]; }

 private:
  struct Place {
    std::size_t passage;
    std::size_t question;
  };

  struct Split {
    std::vector<Passage> passages;  ///< Once it is open, without their text.
    std::vector<EncodedPassage> encoded;
    std::vector<Place> places;
    uint64_t digest = 0;
  };

  corpus::Sources sources_of(const Option& paths) const {
    return {context_, paths, {.download = "race", .finds_splits = false}};
  }

  /// With only such files, nothing is downloaded.
  bool has_held_out_files() const { return context_["valid"] || context_["test"]; }

  std::string name_of(m3d_split split) const {
    return sources_of(context_[context_[path_keys.at(split)] ? path_keys.at(split) : "path"]).name();
  }

  /// The passages of a split's own option, at the chosen level.
  std::vector<Passage> load(m3d_split split) const {
    const corpus::Sources sources = sources_of(context_[path_keys.at(split)]);
    const Option checksum = context_["checksum"];
    Collection found =
        read_passages(sources.files(checksum && split == M3D_SPLIT_TRAIN ? checksum.text() : ""));
    if (found.passages.empty()) throw bad_input(sources.name(), ": no file here holds RACE's questions");
    if (!found.skipped.empty()) {
      context_.note(concat(sources.name(), ": skipped ", m3d::counted(std::ssize(found.skipped), "file"),
                           " without questions, such as ", found.skipped[0]));
    }
    const Option level = context_["level"];
    if (level.text() == "all") return std::move(found.passages);
    std::erase_if(found.passages, [&](const Passage& passage) {
      if (!passage.level.empty()) return passage.level != level.text();
      throw level.error("is \"", level.text(), "\", but neither the id nor the path of the passage ",
                        passage.id, " in ", sources.name(), " says \"middle\" or \"high\"");
    });
    return std::move(found.passages);
  }

  /// Passages go where their paths say, and else to training. So do all, if they are of one held-out split
  /// that has files of its own. No question of `path` is ever in two splits.
  void assign_splits(std::vector<Passage> passages) {
    const std::optional<m3d_split> first = passages.empty() ? std::nullopt : passages[0].split;
    const bool replaced = first && context_[path_keys.at(*first)] &&
                          std::ranges::count(passages, first, &Passage::split) == std::ssize(passages);
    for (Passage& passage : passages) {
      const m3d_split split = replaced ? m3d_split{M3D_SPLIT_TRAIN} : passage.split.value_or(M3D_SPLIT_TRAIN);
      splits_.at(split).passages.push_back(std::move(passage));
    }
  }

  /// A split takes all of its own files, unless some of them bear its name.
  void take_own(m3d_split split, std::vector<Passage> passages) {
    if (std::ranges::count(passages, split, &Passage::split) > 0)
      std::erase_if(passages,
                    [&](const Passage& passage) { return passage.split && passage.split != split; });
    splits_.at(split).passages = std::move(passages);
  }

  Error why_empty(m3d_split split) const {
    if (split == M3D_SPLIT_TRAIN && !context_["path"].given() && has_held_out_files())
      return declined("there are no training questions; set data.path, as to \"race\" for the download");
    if (const bool tests = !splits_[M3D_SPLIT_TEST].passages.empty();
        split == M3D_SPLIT_TRAIN && !has_held_out_files() &&
        tests == splits_[M3D_SPLIT_VALID].passages.empty()) {
      const m3d_split held = tests ? M3D_SPLIT_TEST : M3D_SPLIT_VALID;
      return declined(
          name_of(split), ": by their name these are ", split_names.at(held),
          " questions, and none is for training; to train on them all the same, give others in data.",
          path_keys.at(held));
    }
    const std::string level = context_["level"].text();
    return declined(name_of(split), ": there are no ", split_names.at(split), " questions",
                    level == "all" ? "" : concat(" at the level \"", level, "\""),
                    "; they come from a folder or file named \"", folder_names.at(split), "\"",
                    split == M3D_SPLIT_TRAIN ? "" : concat(", or from data.", path_keys.at(split)));
  }

  /// Held-out questions come in one order, whatever the seed, so that any two scores compare. It is shuffled
  /// too, so that the first few batches are a fair sample of both levels.
  Place place_of(m3d_split split, int64_t index) const {
    const std::vector<Place>& places = splits_.at(split).places;
    if (places.empty() || index < 0) throw failure("sample ", index, " is not in an open split");
    const uint64_t count = places.size();
    const bool training = split == M3D_SPLIT_TRAIN;
    if (!shuffle_) return places[index % count];
    const uint64_t key = training ? random_bits(seed_, index / count, order_stream) : order_stream;
    return places[permute(key, index % count, count)];
  }

  /// The order of the training questions depends on neither their length nor the tokenizer.
  uint64_t order_key() const {
    return indexed::hash(concat("questions ", splits_[M3D_SPLIT_TRAIN].digest, " ", seed_,
                                shuffle_ ? " shuffled" : " ordered"));
  }

  Context context_;
  int64_t seq_len_;
  bool shuffle_;
  Sequences sequences_;
  SampleLayout layout_;
  uint64_t seed_ = 0;
  std::array<Split, 3> splits_;
};

}  // namespace

M3D_DATASET("race", Race);
M3D_DOWNLOAD("race", fetch_archive);

}  // namespace m3d::race
