// Which files are recognised, however they were saved, and what is said about bad ones.
#include <gmock/gmock.h>

#include <random>

#include "fixtures.hpp"

namespace m3d::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view vocabulary =
    R"({"a": 0, "b": 1, "Ġ": 2, "#": 3, "ab": 4, "Ġab": 5, "##": 6, "<s>": 7})";
constexpr std::string_view merges = "#version: 0.2\n# #\na b\nĠ ab\n";
constexpr std::string_view words = "[UNK]\n[CLS]\ncafe\n##s\né\n";

class Files : public ::testing::Test {
 protected:
  std::filesystem::path pair(std::string_view vocab = vocabulary, std::string_view merge_lines = merges) {
    folder_.write("merges.txt", merge_lines);
    return folder_.write("vocab.json", vocab);
  }
  std::string refusal_of_json(const std::string& text) { return refusal(folder_.write("t.json", text)); }

  TempDir folder_;
};

/// Characters up to U+07FF are enough here.
std::string to_utf16(std::string_view text) {
  std::string wide = "\xFF\xFE";
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned code = static_cast<unsigned char>(text[i]);
    if (code >= 0xC0) code = (code & 0x1F) << 6 | (text[++i] & 0x3F);
    wide += {static_cast<char>(code), static_cast<char>(code >> 8)};
  }
  return wide;
}

std::vector<std::string> as_people_save(std::string_view text) {
  std::string windows;
  for (const char c : text) windows += c == '\n' ? "\r\n" : std::string(1, c);
  return {windows, "\xEF\xBB\xBF" + windows, to_utf16(windows), concat(text, "\n\n"),
          std::string(text.substr(0, text.find_last_not_of('\n') + 1))};
}

TEST_F(Files, AVocabularyAndItsMergesAreFoundFromEitherOrTheFolder) {
  pair();
  folder_.write("mega tron/gpt2-vocab.json", vocabulary);
  folder_.write("mega tron/gpt2-merges.txt", merges);
  folder_.write("ópenai/encoder.json", vocabulary);
  folder_.write("ópenai/vocab.bpe", merges);
  for (const char* path :
       {"", "vocab.json", "merges.txt", "mega tron", "mega tron/gpt2-vocab.json", "ópenai"}) {
    EXPECT_THAT(Loaded(folder_ / path).encode("ab ab##"), ElementsAre(4, 5, 6)) << path;
  }
  const std::string option = concat("merges = '", folder_.write("x/pairs", "a b").string(), "'");
  EXPECT_THAT(Loaded(folder_.write("tokens.json", vocabulary), option).encode(" ab"), ElementsAre(2, 4));
}

TEST_F(Files, AnExtensionMayBeInCapitals) {
  EXPECT_EQ(refusal(folder_.write("T.JSON", variant_json("unigram"))), "accepted");
}

TEST_F(Files, GiveTheSameTokenizerHoweverTheyWereSaved) {
  const uint64_t bpe = Loaded(pair())->vocabulary().fingerprint;
  for (const std::string& saved : as_people_save(vocabulary)) {
    EXPECT_EQ(Loaded(pair(saved))->vocabulary().fingerprint, bpe);
  }
  for (const std::string& saved : as_people_save(merges)) {
    EXPECT_EQ(Loaded(pair(vocabulary, saved))->vocabulary().fingerprint, bpe);
  }
  EXPECT_EQ(Loaded(pair(vocabulary, "\n# # \n\na b\nĠ ab"))->vocabulary().fingerprint, bpe);
  const uint64_t wordpiece = Loaded(folder_.write("w/vocab.txt", words))->vocabulary().fingerprint;
  for (const std::string& saved : as_people_save(words)) {
    EXPECT_EQ(Loaded(folder_.write("w/vocab.txt", saved))->vocabulary().fingerprint, wordpiece);
  }
}

TEST_F(Files, CasingComesFromTheOptionElseTheSettingsElseTheVocabulary) {
  const auto path = folder_.write("vocab.txt", words);
  EXPECT_THAT(Loaded(path).encode("Cafés[CLS]"), ElementsAre(2, 3, 1));
  EXPECT_THAT(Loaded(path, "lowercase = false").encode("Cafés é"), ElementsAre(0, 4));
  EXPECT_THAT(Loaded(folder_.write("cased.txt", concat(words, "Café"))).encode("Cafés"), ElementsAre(5, 3));
  folder_.write("tokenizer_config.json", R"({"do_lower_case": false})");
  EXPECT_THAT(Loaded(path).encode("Cafes"), ElementsAre(0));
  EXPECT_THAT(Loaded(path, "lowercase = true").encode("Cafes"), ElementsAre(2, 3));
  folder_.write("tokenizer_config.json", R"({"strip_accents": false})");
  EXPECT_THAT(Loaded(path).encode("É"), ElementsAre(4));
}

TEST_F(Files, SettingsAddTokensAndNameTheSpecialOnes) {
  EXPECT_THAT(Loaded(pair()).encode("a<s>"), ElementsAre(0));
  folder_.write("tokenizer_config.json", R"({"add_prefix_space": true, "eos_token": {"content": "<e>"},
      "added_tokens_decoder": {"9": {"content": "<p>", "lstrip": true}, "8": {"content": "<e>"}}})");
  folder_.write("special_tokens_map.json", R"({"bos_token": "<s>", "pad_token": "<p>"})");
  const Loaded tokenizer(folder_.path());
  EXPECT_THAT(tokenizer.encode("<s>ab  <p><e>"), ElementsAre(7, 5, 9, 8));
  EXPECT_EQ(tokenizer->vocabulary().count, 10);
  EXPECT_EQ(tokenizer->vocabulary().end_of_document, 8);
  EXPECT_EQ(tokenizer->vocabulary().padding, 9);
  folder_.write("tokenizer_config.json", "{}");
  folder_.write("added_tokens.json", R"({"bb": 8})");
  EXPECT_THAT(Loaded(folder_.path()).encode("abb"), ElementsAre(0, 8));
  folder_.write("tokenizer_config.json", R"({"tokenizer_class": "CTRLTokenizer"})");
  EXPECT_THAT(refusal(folder_.path()), HasSubstr("tokenizer_class = \"CTRLTokenizer\" is not supported"));
}

TEST_F(Files, AByteThatTheVocabularyLacksBecomesTheUnknownToken) {
  const auto encode = [&](const char* fuse) {
    const std::string json =
        concat(R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "model": {)",
               R"("vocab": {"a": 0, "?!": 1}, "merges": [], "unk_token": "?!", "fuse_unk": )", fuse, "}}");
    return Loaded(folder_.write("t.json", json)).encode("axya");
  };
  EXPECT_THAT(encode("false"), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(encode("true"), ElementsAre(0, 1, 0));
}

TEST_F(Files, WhatIsNotSupportedIsRefusedByName) {
  const auto split = [](std::string_view pattern, std::string_view behavior = "Isolated") {
    return concat(R"({"pre_tokenizer": {"pretokenizers": [{"type": "Split", "pattern": )", pattern,
                  R"(, "behavior": ")", behavior, R"("}, {"type": "ByteLevel"}]}})");
  };
  const std::vector<std::array<std::string, 2>> cases{
      {R"({"normalizer": {"type": "Nmt"}})", R"(normalizer.type = "Nmt" is not supported)"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Novel"}]}})",
       "normalizers[0].type = \"Novel\""},
      {R"({"normalizer": {"type": "NFC", "novel": 1}})", "normalizer.novel = 1 is not supported"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "////"}})", "charsmap is damaged"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "?"}})", "is not base64"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "UnicodeScripts"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "ab"}})", "must be one character"},
      {split(R"({"String": ""})"), "an empty pattern"},
      {split(R"({"Regex": "a"})", "Novel"), "behavior = \"Novel\""},
      {split(R"({"Regex": "\\h+"})"), R"(uses "\h")"},
      {split(R"({"Regex": "a*"})"), "can match empty text"},
      {split(R"({"Regex": "(a"})"), "is not valid"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout = 0.1"},
      {R"({"model": {"type": "Unigram"}})", "must be a list of tokens with their scores"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", -1.5], ["b"]]}})",
       "entry 1: it must be a token and its score"},
      {R"({"model": {"type": "Novel"}})", "model.type = \"Novel\""},
      {R"({"post_processor": {"type": "BertProcessing", "cls": ["a", 9999]}})", "start token 9999"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
      {R"({"post_processor": {"type": "Novel"}})", "Novel"},
      {R"({"version": "2.0"})", "version"},
      {R"({"novel": true})", "novel = true"},
      {R"({"added_tokens": [{"id": 5000, "content": "<x>"}]})", "claims the id 5000"}};
  for (const auto& each : cases) {
    EXPECT_THAT(refusal_of_json(variant_json("llama3", each[0])),
                AllOf(HasSubstr("t.json: "), HasSubstr(each[1])));
  }
}

TEST_F(Files, TruncationAndPaddingChangeNoIds) {
  const char* leftovers = R"({"truncation": {"max_length": 1}, "padding": {"strategy": {"Fixed": 99}}})";
  const Loaded plain(folder_.write("plain.json", variant_json("llama3", "{}")));
  const Loaded saved(folder_.write("saved.json", variant_json("llama3", leftovers)));
  EXPECT_GT(plain.encode("one two three").size(), 1U);
  EXPECT_EQ(saved.encode("one two three"), plain.encode("one two three"));
}

TEST_F(Files, DamageIsReportedWithItsPlace) {
  EXPECT_THAT(refusal(pair(vocabulary, "a b\nb c\n")),
              HasSubstr("merges.txt:2: \"c\" is not in the vocabulary"));
  EXPECT_THAT(refusal(pair(vocabulary, "a b\nab\n")), HasSubstr("merges.txt:2: a merge must be two tokens"));
  EXPECT_THAT(refusal(pair(vocabulary, "a b\n\xC3(")), HasSubstr("merges.txt:2"));
  EXPECT_THAT(refusal(pair("{\"a\": 0,\n\"b\"")), AllOf(HasSubstr("vocab.json"), HasSubstr("line 2")));
  EXPECT_THAT(refusal(pair(R"({"a": 0, "b": 0})")), HasSubstr("both have the id 0"));
  EXPECT_THAT(refusal(pair(R"({"Ġ": 0, "a": 1, "a": 2})")), HasSubstr("\"a\" comes twice"));
  EXPECT_THAT(refusal(pair(R"({"a": -1})")), HasSubstr("the id of \"a\" must be a whole number"));
  EXPECT_THAT(refusal(pair(R"({"a": 0})", "#version: 0.2")), HasSubstr("not a byte-level vocabulary"));
  EXPECT_THAT(refusal(folder_.write("a.txt", "[UNK]\n\nword\n")), HasSubstr("a.txt:2: the line is blank"));
  EXPECT_THAT(refusal(folder_.write("a.txt", "word\n")), HasSubstr("needs the token \"[UNK]\""));
  EXPECT_THAT(refusal(folder_.write("a.txt", "")), HasSubstr("a.txt: the file is empty"));
  EXPECT_THAT(refusal(folder_.write("a.model", "nonsense")), HasSubstr("not a SentencePiece model"));
  for (const char* name : {"a.json", "a.model"}) {
    EXPECT_THAT(refusal(folder_.write(name, "version https://git-lfs.github.com/spec/v1\n")),
                HasSubstr("git lfs pull"));
  }
}

TEST_F(Files, MergesThatWereCutShortGetAWarning) {
  M3D_NEEDS_TEST_DATA();
  const std::string all = read_file(data_file("tokenizers/gpt2/merges.txt"));
  const std::string tokens = read_file(data_file("tokenizers/gpt2/vocab.json"));
  EXPECT_EQ(Loaded(pair(tokens, all)).notes(), "");
  EXPECT_THAT(Loaded(pair(tokens, all.substr(0, all.find('\n', 400000)))).notes(), HasSubstr("cut short"));
}

TEST_F(Files, LimitsAreStated) {
  EXPECT_THAT(refusal_of_json(std::string(1000000, '[')), HasSubstr("deeper than 32 levels"));
  EXPECT_THAT(refusal(pair(R"({"a": 4000000000})")), HasSubstr("below 2097151"));
  EXPECT_THAT(refusal(folder_.write("a.txt", std::string(5000, 'a'))), HasSubstr("the limit is 4096"));
  std::filesystem::resize_file(folder_.write("huge.json", "{"), 200 << 20);
  EXPECT_THAT(refusal(folder_ / "huge.json"), HasSubstr("128 MiB"));
}

TEST_F(Files, AMistypedPathIsALocalError) {
  for (const std::filesystem::path& path : {folder_ / "gtp2", {"./gtp2"}, {"a/b/gtp2"}, {"vocab.txt"}}) {
    EXPECT_THAT(refusal(path), AllOf(HasSubstr("no such file or folder"), Not(HasSubstr("Hugging Face"))));
  }
  EXPECT_THAT(refusal(folder_.path()), HasSubstr("holds no tokenizer"));
  EXPECT_THAT(refusal(folder_.write("a-vocab.json", vocabulary)), HasSubstr("a-merges.txt does not exist"));
  folder_.write("b-vocab.txt", words);
  EXPECT_THAT(refusal(folder_.path()), HasSubstr("several tokenizers"));
}

TEST_F(Files, ATypeOrOptionThatDoesNotFitIsRefused) {
  EXPECT_THAT(refusal(folder_.write("a.txt", words), "type = 'bpe'"), HasSubstr("of type \"wordpiece\""));
  EXPECT_THAT(refusal(pair(), "lowercase = true"), HasSubstr("tokenizer.lowercase"));
  EXPECT_THAT(refusal(folder_.write("b.json", variant_json("bert_cased")), "lowercase = true"),
              HasSubstr("only to a vocab.txt"));
}

TEST_F(Files, ARandomlyDamagedFileIsRefusedOrGivesIdsInRange) {
  std::minstd_rand random(7);
  int refused = 0;
  const int rounds = exhaustive() ? 2000 : 100;
  const std::array clean{variant_json("added_tokens"), variant_json("bert_cased"), variant_json("llama2"),
                         variant_json("unigram")};
  for (int round = 0; round < rounds; ++round) {
    std::string text = clean[round % clean.size()];
    const std::size_t from = random() % text.size();
    text.replace(random() % text.size(), random() % 3, text.substr(from, random() % 3));
    if (refusal_of_json(text) != "accepted") {
      ++refused;
      continue;
    }
    const Loaded tokenizer(folder_ / "t.json");
    for (const int32_t id : tokenizer.encode("The words <left> 日本語 café")) {
      EXPECT_TRUE(id >= 0 && id < tokenizer->vocabulary().count);
    }
  }
  EXPECT_GT(refused, rounds / 4);
  EXPECT_LT(refused, rounds);
}

}  // namespace
}  // namespace m3d::test
