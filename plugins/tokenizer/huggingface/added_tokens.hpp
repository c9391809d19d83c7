// Finds added tokens, such as <|endoftext|>, in text.
#pragma once

#include <bitset>

#include "description.hpp"
#include "text/trie.hpp"

namespace m3d::tokenizer {

/// The leftmost match wins, and of those the longest.
class AddedTokens {
 public:
  /// With `skip_special`, a special token stays ordinary text.
  explicit AddedTokens(bool skip_special) : skip_special_(skip_special) {}

  /// Looks for `token` as `text`, which may be its normalized form.
  void add(std::string_view text, const AddedToken& token);

  /// Appends the ids of the added tokens, and calls `between(part)` for the text around them, in order.
  template <class Between>
  void split(std::string_view text, std::vector<int32_t>& ids, const Between& between) const {
    std::size_t done = 0;
    for (Match match; find(text, done, match); done = match.end) {
      if (match.begin > done) between(text.substr(done, match.begin - done));
      ids.push_back(match.id);
    }
    if (done < text.size()) between(text.substr(done));
  }

  /// True if a cut between these two neighbouring texts could change what is found.
  bool may_bridge(std::string_view before, std::string_view after) const;
  /// True if a token could start or end in this text, or run through it.
  bool may_touch(std::string_view text) const;

 private:
  struct Match {
    std::size_t begin = 0;  ///< These two take in the spaces that lstrip and rstrip add to the match.
    std::size_t end = 0;
    std::size_t resume = 0;  ///< Where the search goes on.
    int32_t id = 0;
  };

  bool find(std::string_view text, std::size_t done, Match& match) const;
  /// The longest token that starts at `begin` and its end, or null.
  const AddedToken* longest_at(std::string_view text, std::size_t begin, std::size_t& end) const;

  std::vector<AddedToken> tokens_;
  Trie trie_;  ///< Of positions in `tokens_`.
  /// By two bytes: a token may start with them, and a cut between them may matter.
  std::bitset<65536> openings_;
  std::bitset<65536> bridges_;
  std::bitset<256> ends_;  ///< The first and last bytes of the tokens.
  bool strips_ = false;
  bool skip_special_;
};

}  // namespace m3d::tokenizer
