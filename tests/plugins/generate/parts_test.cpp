// The sampler, and the stream of text.
#include <gmock/gmock.h>

#include <cmath>
#include <m3d/support/text/utf8.hpp>
#include <random>

#include "command/generate/sampler.hpp"
#include "command/generate/text_stream.hpp"
#include "tests/support/files.hpp"
#include "tests/support/host.hpp"

namespace m3d::test {
namespace {

using generate::Sampler;
using generate::TextStream;
using testing::ElementsAre;

/// Draws from the probabilities 0.1, 0.4, 0.2 and 0.3, and allows four standard deviations.
void expect_odds(const Sampler& sampler, const std::array<double, 4>& odds) {
  constexpr int draws = 10000;
  const std::array logits{900 + std::log(0.1), 900 + std::log(0.4), 900 + std::log(0.2), 900 + std::log(0.3)};
  std::array<double, 4> counts{};
  for (int i = 0; i < draws; ++i) counts.at(sampler.draw(logits, i)) += 1;
  for (std::size_t id = 0; id < odds.size(); ++id) {
    const double p = odds[id] / (odds[0] + odds[1] + odds[2] + odds[3]);
    EXPECT_NEAR(counts[id], draws * p, 4 * std::sqrt(draws * p * (1 - p))) << "id " << id;
  }
}

TEST(Sampler, FollowsTheSoftmaxAtItsTemperature) {
  expect_odds({1, 0, 1, 7}, {1, 4, 2, 3});
  expect_odds({0.5, 0, 1, 7}, {1, 16, 4, 9});
  expect_odds({1e-310, 0, 1, 7}, {0, 1, 0, 0});
  expect_odds({0, 0, 1, 7}, {0, 1, 0, 0});
}

TEST(Sampler, TopKKeepsTheLikeliest) {
  expect_odds({1, 2, 1, 7}, {0, 4, 0, 3});
  expect_odds({1, 99, 1, 7}, {1, 4, 2, 3});
}

TEST(Sampler, TopPKeepsTheTokenThatReachesIt) {
  expect_odds({1, 0, 0.71, 7}, {0, 4, 2, 3});
  expect_odds({1, 0, 0.69, 7}, {0, 4, 0, 3});
  expect_odds({1, 0, 1e-9, 7}, {0, 1, 0, 0});
}

TEST(Sampler, TopPComesAfterTheTemperatureAndTopK) {
  expect_odds({0.5, 0, 0.5, 7}, {0, 1, 0, 0});  // 16 / 30 is over a half.
  expect_odds({1, 2, 0.5, 7}, {0, 1, 0, 0});    // So is 4 / 7.
}

TEST(Sampler, BreaksTiesByTheLowerId) {
  const std::array logits{0.0, 2.0, 2.0, 1.0};
  EXPECT_EQ((Sampler{0, 0, 1, 7}.draw(logits, 0)), 1);
  EXPECT_THAT(generate::likeliest(logits, 3), ElementsAre(1, 2, 3));
}

class Stream : public testing::Test {
 protected:
  Tokenizer load(const char* type, const char* file, std::string_view contents) const {
    const std::string path = folder_.write(file, contents);
    return Tokenizer(host_.context().create_named(M3D_TOKENIZER_KIND, type, {{"path", path.c_str()}}));
  }
  Tokenizer bytes() const { return Tokenizer(host_.context().create_named(M3D_TOKENIZER_KIND, "bytes")); }

  /// A model file, in protobuf, with <unk>, then the 256 bytes, and then "▁a", "b" and "▁".
  Tokenizer sentencepiece() const {
    std::string model;
    const auto add = [&](std::string_view piece, char type) {
      model += concat('\n', static_cast<char>(piece.size() + 4), '\n', static_cast<char>(piece.size()), piece,
                      '\x18', type);
    };
    add("<unk>", 2);
    constexpr std::string_view digits = "0123456789ABCDEF";
    for (int byte = 0; byte < 256; ++byte) add(concat("<0x", digits[byte / 16], digits[byte % 16], ">"), 6);
    for (const char* piece : {"▁a", "b", "▁"}) add(piece, 1);
    return load("sentencepiece", "tokenizer.model", model + "\x12\x03\x98\x02\x01");  // byte_fallback
  }

  /// What each token gives, and then what is left.
  static std::vector<std::string> pieces(Tokenizer tokenizer, const std::vector<int32_t>& before,
                                         const std::vector<int32_t>& ids) {
    TextStream stream(tokenizer, before);
    std::vector<std::string> all(ids.size());
    std::ranges::transform(ids, all.begin(), [&](int32_t id) { return stream.push(id); });
    all.push_back(stream.finish());
    return all;
  }

 private:
  TempDir folder_;
  TestHost host_{""};
};

TEST_F(Stream, HoldsACharacterBackUntilItIsWhole) {
  EXPECT_THAT(pieces(bytes(), {'x'}, {'a', 0xC3, 0xA9, 0xF0, 0x9F, 0x98, 0x80}),
              ElementsAre("a", "", "é", "", "", "", "😀", ""));
}

TEST_F(Stream, ReplacesBytesThatAreNoCharacter) {
  EXPECT_THAT(pieces(bytes(), {}, {0x80, 0xE6, 'a', 0xC3, 0xA9, 0xA9, 0xE6, 0x9D}),
              ElementsAre("\uFFFD", "", "\uFFFDa", "", "é", "\uFFFD", "", "", "\uFFFD\uFFFD"));
}

TEST_F(Stream, KeepsTheSpacesOfWordPiece) {
  const Tokenizer words = load("wordpiece", "vocab.txt", "[UNK]\n[CLS]\n[SEP]\nthe\ncat\n##s\n");
  EXPECT_THAT(pieces(words, {3}, {4, 5, 3}), ElementsAre(" cat", "s", " the", ""));
  EXPECT_THAT(pieces(words, {}, {3, 4}), ElementsAre("the", " cat", ""));
}

TEST_F(Stream, KeepsTheSpacesAndTheByteFallbackOfSentencePiece) {
  EXPECT_THAT(pieces(sentencepiece(), {258}, {257, 258, 1 + 0xE6, 1 + 0x9D, 1 + 0xB1, 257}),
              ElementsAre(" a", "b", "", "", "東", " a", ""));
}

TEST_F(Stream, GivesALongTextAsIfItWereDecodedWhole) {
  const Tokenizer tokenizer = sentencepiece();
  const std::vector<std::vector<int32_t>> choices{
      {257},     {258}, {259}, {1 + 0xE6, 1 + 0x9D, 1 + 0xB1}, {1 + 0xF0, 1 + 0x9F, 1 + 0x98, 1 + 0x80},
      {1 + 0xE6}};
  std::minstd_rand random(1);
  std::vector<int32_t> ids;
  while (ids.size() < 2000) std::ranges::copy(choices[random() % choices.size()], std::back_inserter(ids));
  std::string whole;
  tokenizer.decode(ids, whole);
  std::string joined;
  for (const std::string& piece : pieces(tokenizer, {}, ids)) {
    EXPECT_TRUE(text::is_utf8(piece));
    joined += piece;
  }
  EXPECT_EQ(joined, whole);
}

}  // namespace
}  // namespace m3d::test
