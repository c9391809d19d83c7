// The unigram model (Kudo, 2018): the tokens with the highest sum of scores, by the Viterbi algorithm.
#include <algorithm>
#include <m3d/support/text/utf8.hpp>

#include "models/model.hpp"
#include "text/trie.hpp"

namespace m3d::tokenizer {
namespace {

/// SentencePiece scores a character with no token this far below the worst token.
constexpr double unknown_penalty = 10;

class Unigram final : public Model {
 public:
  explicit Unigram(const Description& description)
      : scores_(description.scores),
        unknown_score_(std::ranges::min(scores_) - unknown_penalty),
        unknown_(description.unknown_id),
        fallback_(description) {
    for (const Token& token : description.tokens) trie_.add(token.text, token.id);
  }

  std::size_t encode(std::string_view word, std::vector<int32_t>& ids) const override {
    std::vector<Path> paths = best_paths(word);
    // Reverses the best path, so that each place holds the token that starts there.
    Path after;
    for (std::size_t at = word.size(); at > 0; at -= after.length) std::swap(after, paths[at]);
    paths[0] = after;

    std::size_t unknown_bytes = 0;
    for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end) {
      end = begin + paths[begin].length;
      if (paths[begin].id != unknown_) {
        ids.push_back(paths[begin].id);
        continue;
      }
      while (end < word.size() && paths[end].id == unknown_) end += paths[end].length;
      unknown_bytes += encode_unknown(word.substr(begin, end - begin), ids);
    }
    return unknown_bytes;
  }

 private:
  /// The best segmentation of the text up to a byte, and its last token.
  struct Path {
    double score = 0;
    uint32_t length = 0;  ///< 0 until one is found.
    int32_t id = -1;
  };

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> paths(word.size() + 1);
    for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end) {
      text::next_code_point(word, end);
      const auto offer = [&](std::size_t length, int32_t id, double score) {
        Path& path = paths[begin + length];
        score += paths[begin].score;
        if (path.length == 0 || score > path.score) path = {score, static_cast<uint32_t>(length), id};
      };
      bool has_token = false;
      trie_.for_each_prefix(word.substr(begin), [&](std::size_t length, int32_t id) {
        offer(length, id, scores_[id]);
        has_token = has_token || begin + length == end;
      });
      if (!has_token) offer(end - begin, unknown_, unknown_score_);
    }
    return paths;
  }

  /// A run of unknown characters is one token. It may also be the unknown token's own text.
  std::size_t encode_unknown(std::string_view run, std::vector<int32_t>& ids) const {
    int32_t whole = -1;
    trie_.for_each_prefix(run,
                          [&](std::size_t length, int32_t id) { whole = length == run.size() ? id : -1; });
    if (whole >= 0) ids.push_back(whole);
    if (whole >= 0 || fallback_.append(run, ids)) return 0;
    if (unknown_ >= 0) ids.push_back(unknown_);
    return run.size();
  }

  Trie trie_;
  std::vector<double> scores_;
  double unknown_score_;
  int32_t unknown_;
  ByteFallback fallback_;
};

}  // namespace

std::unique_ptr<Model> make_unigram(const Description& description) {
  return std::make_unique<Unigram>(description);
}

}  // namespace m3d::tokenizer
