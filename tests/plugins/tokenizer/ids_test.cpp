// The ids, against those of Transformers, `tokenizers`, SentencePiece and the public vectors.
#include <bzlib.h>
#include <gmock/gmock.h>

#include <iterator>
#include <set>
#include <sstream>
#include <thread>

#include "fixtures.hpp"
#include "tests/support/program.hpp"
#include "tests/support/throws.hpp"

namespace m3d::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string read_text(const std::string& name) {
  std::string text = read_file(data_file(name));
  if (!name.ends_with(".bz2")) return text;
  std::string plain(text.size() * 8, '\0');
  auto size = static_cast<unsigned>(plain.size());
  EXPECT_EQ(BZ2_bzBuffToBuffDecompress(plain.data(), &size, text.data(), text.size(), 0, 0), BZ_OK);
  plain.resize(size);
  return plain;
}

/// Encodes as a reader does that sees `window` more bytes at a time. It counts the cuts too.
Ids encode_in_pieces(const Loaded& tokenizer, std::string_view text, std::size_t window, int& cuts) {
  Ids ids;
  for (std::size_t seen = window; seen < text.size(); seen += window) {
    const std::size_t cut = tokenizer->last_cut(text.substr(0, seen));
    tokenizer->encode(text.substr(0, cut), ids);
    text.remove_prefix(cut);
    seen -= cut;
    cuts += cut > 0 ? 1 : 0;
  }
  tokenizer->encode(text, ids);
  return ids;
}

constexpr const char* library = "type = 'sentencepiece'";

/// Returns the number of cuts.
int expect_reference_ids(const std::string& name, const std::string& source, std::string_view text) {
  int cuts = 0;
  const Ids ids = encode_in_pieces(Loaded(data_file("tokenizers/" + name)), text, 5000, cuts);
  EXPECT_EQ(digest_of(ids), expected_digest(concat(name, " ", source))) << name << " on " << source;
  return cuts;
}

TEST(RealTokenizers, GiveTheReferenceIdsOnWikipediaInPieces_Plain) {
  M3D_NEEDS_TEST_DATA();
  for (const std::string source :
       {"wikipedia/enwiki-2016.xml.bz2", "wikipedia/enwiki-table-markup.xml.bz2",
        "wikipedia/jawiki-2006.xml.bz2", "wikipedia/simplewiki.xml.bz2", "wikiextractor/doc/AA/wiki_00",
        "wikiextractor/json/AA/wiki_00", "text/wiki.test.raw", "text/wiki.valid.raw", "every character"}) {
    const std::string text = source == "every character" ? every_character() : read_text(source);
    for (const std::string name : {"gpt2", "gpt-neox", "bert-uncased", "bert-cased"}) {
      EXPECT_GE(expect_reference_ids(name, source, text), static_cast<int>(text.size() / 5500))
          << name << " on " << source;
    }
    if (text.size() > 1100000 && !exhaustive()) continue;
    EXPECT_EQ(digest_of(Loaded(data_file("tokenizers/t5"), library).encode(text)),
              expected_digest("library t5 " + source))
        << source;
  }
}

TEST(RealTokenizers, OfSentencePiecesDesignGiveTransformersIdsInPieces) {
  M3D_NEEDS_TEST_DATA();
  for (const std::string source :
       {"wikipedia/enwiki-table-markup.xml.bz2", "wikipedia/jawiki-2006.xml.bz2", "text/wiki.test.raw"}) {
    const std::string text = read_text(source);
    for (const std::string name : {"t5", "small-sentencepiece"}) {
      EXPECT_GE(expect_reference_ids(name, source, text), static_cast<int>(text.size() / 7000))
          << name << " on " << source;
    }
    // Its normalizer would put a space before the second part.
    EXPECT_EQ(expect_reference_ids("llama2", source, text), 0);
  }
}

TEST(RealTokenizers, PassThePublicVectors) {
  M3D_NEEDS_TEST_DATA();
  constexpr std::string_view separator = "\n__ggml_vocab_test__\n";
  for (const std::string name : {"gpt2", "bert-uncased"}) {
    const Loaded tokenizer(data_file("tokenizers/" + name));
    const std::string inputs = read_text("tokenizers/vectors/" + name + ".inp");
    std::istringstream outputs(read_text("tokenizers/vectors/" + name + ".out"));
    int count = 0;
    for (std::size_t begin = 0, end = 0; (end = inputs.find(separator, begin)) != std::string::npos;
         ++count) {
      std::string line;
      std::getline(outputs, line);
      std::istringstream numbers(line);
      const std::string text = inputs.substr(begin, end - begin);
      EXPECT_EQ(tokenizer.encode(text), Ids(std::istream_iterator<int32_t>(numbers), {}))
          << name << ": " << text;
      begin = end + separator.size();
    }
    EXPECT_EQ(count, 46);
  }
}

TEST(RealTokenizers, KnowTheirSizesAndSpecialTokens) {
  M3D_NEEDS_TEST_DATA();
  const auto facts = [](const std::string& name) {
    const Vocabulary v = Loaded(data_file("tokenizers/" + name))->vocabulary();
    return Ids{v.count, v.end_of_document, v.padding, v.classification, v.separator, v.mask};
  };
  EXPECT_THAT(facts("gpt2"), ElementsAre(50257, 50256, -1, -1, -1, -1));
  EXPECT_THAT(facts("gpt-neox"), ElementsAre(50277, 0, -1, -1, -1, -1));
  EXPECT_THAT(facts("bert-uncased"), ElementsAre(30522, 102, 0, 101, 102, 103));
  EXPECT_THAT(facts("bert-cased/vocab.txt"), ElementsAre(28996, 102, 0, 101, 102, 103));
  EXPECT_THAT(facts("t5"), ElementsAre(32000, 1, 0, -1, 1, -1));
}

TEST(RealTokenizers, DecodeAndTellWhereWordsGoOn) {
  M3D_NEEDS_TEST_DATA();
  const std::string text = "Hello, untokenizable world.";
  for (const std::string name : {"gpt2", "gpt-neox", "bert-cased", "t5", "llama2", "small-sentencepiece"}) {
    const Loaded tokenizer(data_file("tokenizers/" + name));
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text) << name;
    M3D_EXPECT_ERROR(tokenizer.decode({tokenizer->vocabulary().count}), Error, "is not among the tokenizer");
    M3D_EXPECT_ERROR(tokenizer.decode({-1}), Error, "is not among the tokenizer");
    if (name.starts_with("gpt")) continue;
    const Ids word = tokenizer.encode("untokenizable");
    EXPECT_FALSE(tokenizer->continues_word(word.front())) << name;
    EXPECT_TRUE(tokenizer->continues_word(word.back())) << name;
  }
}

TEST(RealTokenizers, SentencePieceLosesNothingBetweenBlocks) {
  M3D_NEEDS_TEST_DATA();
  const Loaded tokenizer(data_file("tokenizers/t5"), library);
  const std::string phrase = "understanding international responsibilities";
  const std::string text = std::string((8 << 20) - 5, ' ') + phrase;
  EXPECT_EQ(tokenizer.encode(text), tokenizer.encode(phrase));
}

TEST(RealTokenizers, SentencePieceOffersACutOnlyBetweenBlocks) {
  M3D_NEEDS_TEST_DATA();
  const Loaded tokenizer(data_file("tokenizers/t5"), library);
  const std::string block = std::string((8 << 20) - 5, ' ') + "understanding ";
  EXPECT_EQ(tokenizer->last_cut("some short text"), 0);
  EXPECT_EQ(tokenizer->last_cut(block), 0);
  EXPECT_EQ(tokenizer->last_cut(block + "the rest"), block.size());
  EXPECT_EQ(tokenizer->last_cut(block + block + "the rest"), 2 * block.size());
  EXPECT_EQ(tokenizer.encode(block), tokenizer.encode("understanding"));
}

class Variant : public ::testing::TestWithParam<std::string> {
 protected:
  TempDir folder_;
  Loaded tokenizer_{folder_.write("tokenizer.json", variant_json(GetParam()))};
  const std::vector<std::string> texts_ = random_texts();
};

TEST_P(Variant, GivesTheReferenceIdsWithMergesSpelledEitherWay) {
  const Digest expected = expected_digest("variant " + GetParam());
  EXPECT_EQ(digest_of(encode_all(tokenizer_, texts_)), expected);
  const Loaded pairs(folder_.write("pairs.json", variant_json(GetParam(), "{}", true)));
  EXPECT_EQ(digest_of(encode_all(pairs, texts_)), expected);
  EXPECT_EQ(pairs->vocabulary().fingerprint, tokenizer_->vocabulary().fingerprint);
}

TEST_P(Variant, IsUnchangedByACutWhateverFollows_Plain) {
  int cuts = 0;
  for (const std::string& text : texts_) {
    ASSERT_EQ(encode_in_pieces(tokenizer_, text, 1, cuts), tokenizer_.encode(text)) << text;
  }
  EXPECT_EQ(cuts > 300, variant_has_cuts(GetParam())) << cuts;
}

TEST_P(Variant, EncodesOnSeveralThreadsAtOnce) {
  std::array<Ids, 3> results;
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Ids& result : results) threads.emplace_back([&] { result = encode_all(tokenizer_, texts_); });
  for (std::thread& thread : threads) thread.join();
  for (const Ids& result : results) EXPECT_EQ(digest_of(result), expected_digest("variant " + GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Tokenizers, Variant, ::testing::ValuesIn(variant_names()),
                         [](const auto& each) { return each.param; });

TEST(Tokenizers, PatternsKnowTheCharactersThatHuggingFaceKnows) {
  const TempDir folder;
  const Loaded tokenizer(folder.write("a.json", variant_json("categories")));
  EXPECT_EQ(digest_of(tokenizer.encode(every_character())), expected_digest("categories every character"));
}

// In quadratic time, each of these would run into the test's time limit.
TEST(Tokenizers, TakeHugeWordsAndRunsOfMarks_Plain) {
  const TempDir folder;
  const Loaded bpe(folder.write("bpe.json", variant_json("llama3")));
  const Loaded composing(folder.write("nfc.json", variant_json("neox")));
  const Loaded bert(folder.write("bert.json", variant_json("bert_uncased")));
  const Loaded fallback(folder.write("llama.json", variant_json("mistral")));
  const Loaded unigram(folder.write("unigram.json", variant_json("unigram_fallback")));
  for (const std::string_view unit : {"a", "theing", " ", " \n", "1", "\u0323\u0345\u0338"}) {
    std::string text;
    while (text.size() < 600000) text += unit;
    EXPECT_TRUE(bpe.decode(bpe.encode(text)) == text) << unit;
    EXPECT_EQ(composing.decode(composing.encode(text)).size(), text.size());
    EXPECT_FALSE(fallback.encode(text).empty() || unigram.encode(text).empty()) << unit;
    EXPECT_EQ(bert.encode(text), unit[0] >= '1' && unit[0] <= 'z' ? Ids{0} : Ids{});
  }
}

TEST(Tokenizers, HaveFingerprintsThatDiffer) {
  const TempDir folder;
  std::set<uint64_t> fingerprints{Loaded("")->vocabulary().fingerprint};
  for (const std::string& name : variant_names()) {
    const Loaded tokenizer(folder.write("a.json", variant_json(name)));
    EXPECT_TRUE(fingerprints.insert(tokenizer->vocabulary().fingerprint).second) << name;
  }
  for (const char* patch : {R"({"model": {"merges": []}})", R"({"model": {"ignore_merges": true}})"}) {
    const Loaded tokenizer(folder.write("a.json", variant_json("gpt2", patch)));
    EXPECT_TRUE(fingerprints.insert(tokenizer->vocabulary().fingerprint).second) << patch;
  }
}

TEST(Bytes, IsTheDefaultAndCutsBetweenCharacters) {
  const Loaded bytes("");
  EXPECT_EQ(bytes->vocabulary().count, 256);
  EXPECT_EQ(bytes->vocabulary().end_of_document, -1);
  EXPECT_THAT(bytes.encode("aé"), ElementsAre(97, 0xC3, 0xA9));
  EXPECT_EQ(bytes.decode({97, 0xC3, 0xA9}), "aé");
  EXPECT_EQ(bytes->last_cut("abé"), 2U);
  M3D_EXPECT_ERROR(bytes.decode({256}), Error, "is not among the tokenizer");
}

TEST(DataEncode, PrintsOneLineAndKeepsLineEnds) {
  const TempDir folder;
  const auto encode = [&](const std::string& input) {
    return run_m3d(
        {.arguments = {"data", "encode", "--tokenizer", "bytes"}, .folder = folder.path(), .input = input});
  };
  EXPECT_EQ(encode("a\r\nb").out, "97 13 10 98\n");
  EXPECT_EQ(encode("").out, "\n");
  EXPECT_EQ(encode("\xEF\xBB\xBFhi").out, "104 105\n");
  EXPECT_EQ(encode(std::string("\xFF\xFEh\0i\0", 6)).out, "104 105\n");
  const Outcome bad = encode("ok\nno\xC3");
  EXPECT_EQ(bad.status, 2);
  EXPECT_THAT(bad.err, HasSubstr("standard input:2"));
}

TEST(DataEncode, GivesTheWholeTextsIdsForInputOfManyBlocks) {
  const TempDir folder;
  const Loaded tokenizer(folder.write("with space/tokenizer.json", variant_json("neox")));
  const std::string text = "a start" + every_character() + every_character();
  const Outcome outcome = run_m3d(
      {.arguments = {"data", "encode", "--tokenizer", "with space"}, .folder = folder.path(), .input = text});
  std::istringstream numbers(outcome.out);
  EXPECT_EQ(digest_of(Ids(std::istream_iterator<int32_t>(numbers), {})), digest_of(tokenizer.encode(text)));
}

}  // namespace
}  // namespace m3d::test
