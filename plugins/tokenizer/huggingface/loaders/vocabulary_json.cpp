// The SAX handler that takes a tokenizer's vocabulary and merges out of its JSON.
#include "loaders/vocabulary_json.hpp"

#include "loaders/load.hpp"

namespace m3d::tokenizer {
namespace {

/// Takes nlohmann's events within the vocabulary and the merges, and passes the others to a TreeBuilder.
class VocabularyEvents {
 public:
  VocabularyEvents(json::TreeBuilder& tree, VocabularyPlace place, Description& description,
                   std::vector<double>* exact_scores)
      : tree_(tree), place_(place), description_(description), exact_scores_(exact_scores) {}

  bool null() { return tree().null(); }
  bool boolean(bool value) { return tree().boolean(value); }
  bool number_integer(int64_t value) {
    return inside_ == Inside::scored ? add_score(static_cast<double>(value), std::to_string(value))
                                     : tree().add(value);
  }
  bool number_float(double value, const std::string& written) {
    return inside_ == Inside::scored ? add_score(value, written) : tree().add(value);
  }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool number_unsigned(uint64_t value) {
    if (inside_ == Inside::scored) return add_score(static_cast<double>(value), std::to_string(value));
    if (inside_ != Inside::vocabulary || value >= max_tokens) return tree().add(value);
    add_token(tree_.last_key(), value);
    return true;
  }
  bool string(std::string& value) {
    if (inside_ == Inside::merges) {
      add_merge(value, description_.merges.size(), description_);
    } else if (inside_ == Inside::pair) {
      pair_.push_back(value);
      if (pair_.size() > 2) throw bad_merge();
    } else if (inside_ == Inside::scored && !lacks_score()) {
      add_token(value, description_.tokens.size());
    } else {
      tree().string(value);
    }
    return true;
  }
  bool key(std::string& value) {
    if (tree_.open_containers().size() == 1) under_model_key_ = value == "model";
    return tree_.key(value);
  }

  bool start_object(std::size_t count) {
    const bool vocabulary =
        place_ == VocabularyPlace::at_root ? tree_.open_containers().empty() : at_model_key("vocab");
    tree().start_object(count);
    if (vocabulary) inside_ = Inside::vocabulary;
    return true;
  }
  bool start_array(std::size_t count) {
    if (inside_ == Inside::merges || inside_ == Inside::scores) {
      inside_ = inside_ == Inside::merges ? Inside::pair : Inside::scored;
      pair_.clear();
      return true;
    }
    const Inside next = at_model_key("merges")  ? Inside::merges
                        : at_model_key("vocab") ? Inside::scores
                                                : Inside::tree;
    tree().start_array(count);
    inside_ = next;
    return true;
  }
  bool end_object() { return end_array(); }
  bool end_array() {
    if (inside_ == Inside::pair) {
      if (pair_.size() != 2) throw bad_merge();
      add_merge({std::move(pair_[0]), std::move(pair_[1]), description_.merges.size()}, description_);
      inside_ = Inside::merges;
    } else if (inside_ == Inside::scored) {
      if (lacks_score() || description_.scores.size() != entries_ + 1) throw bad_entry();
      ++entries_;
      inside_ = Inside::scores;
    } else {
      tree_.end_array();
      inside_ = Inside::tree;
    }
    return true;
  }
  bool parse_error(std::size_t byte, const std::string& token, const Json::exception& error) const {
    return tree_.parse_error(byte, token, error);
  }

 private:
  /// `pair` is one of the merges, and `scored` one entry of a Unigram vocabulary, which is `scores`.
  enum class Inside { tree, vocabulary, merges, pair, scores, scored };

  /// For a value that is no token, id, score or merge. It throws if one of those was due.
  json::TreeBuilder& tree() const {
    if (inside_ == Inside::vocabulary) {
      throw bad_input(description_.source, ": the id of ", in_quotes(tree_.last_key()),
                      " must be a whole number below ", max_tokens);
    }
    if (inside_ == Inside::scores || inside_ == Inside::scored) throw bad_entry();
    if (inside_ != Inside::tree) throw bad_merge();
    return tree_;
  }
  bool at_model_key(std::string_view key) const {
    const std::vector<Json*>& open = tree_.open_containers();
    return place_ == VocabularyPlace::in_model && under_model_key_ && open.size() == 2 &&
           open[1]->is_object() && tree_.last_key() == key;
  }
  Error bad_merge() const {
    return bad_input(description_.merge_source, description_.merges.size(), ": a merge must be two tokens");
  }
  Error bad_entry() const {
    return bad_input(description_.source, ": model.vocab, entry ", entries_,
                     ": it must be a token and its score");
  }

  bool lacks_score() const { return description_.tokens.size() != description_.scores.size(); }
  void add_token(const std::string& text, uint64_t id) {
    if (description_.tokens.size() >= max_tokens)
      throw bad_input(description_.source, ": the limit is ", max_tokens, " tokens");
    description_.tokens.push_back({text, static_cast<int32_t>(id)});
  }
  bool add_score(double value, const std::string& written) {
    if (!lacks_score()) throw bad_entry();
    description_.scores.push_back(read_score(written, value));
    if (exact_scores_ != nullptr) exact_scores_->push_back(value);
    return true;
  }

  json::TreeBuilder& tree_;
  VocabularyPlace place_;
  Description& description_;
  std::vector<double>* exact_scores_;
  bool under_model_key_ = false;
  std::vector<std::string> pair_;
  Inside inside_ = Inside::tree;
  std::size_t entries_ = 0;  ///< Of a vocabulary with scores.
};

}  // namespace

Json parse_vocabulary_json(std::string_view text, VocabularyPlace place, Description& description,
                           std::vector<double>* exact_scores) {
  json::TreeBuilder tree(description.source);
  VocabularyEvents events(tree, place, description, exact_scores);
  Json::sax_parse(text.data(), text.data() + text.size(), &events);
  return tree.take_object();
}

}  // namespace m3d::tokenizer
