// What stands around each document, what a tokenizer cannot spell, and `m3d data samples`.
// tests/huggingface/framing.py compares the same with Transformers on published tokenizers.

#include "tests/plugins/dataset/support.hpp"

namespace m3d::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

/// Its tokenizer has the ids 0 for <s>, 1 to 4 for a to d and 5 for a space, and starts a text with <s>.
class Framing : public DataTest {
 protected:
  Framing() {
    folder.write("start/tokenizer.json", with_start_);
    std::string both = with_start_;
    folder.write("both/tokenizer.json", both.insert(both.find("\"a\": 1"), "\"</s>\": 6, "));
    folder.write("two.jsonl", "{\"text\": \"ab\"}\n{\"text\": \"c d\"}\n");
  }

  static std::string keys(const std::string& path, const std::string& tokenizer,
                          const std::string& more = "") {
    return concat("seq_len = 100\nshuffle = false\nsplit = [0, 1]\npath = '", path, "'\n", more,
                  tokenizer.empty() ? "" : concat("\n[tokenizer]\npath = '", tokenizer, "'"));
  }
  Ids all_ids(const std::string& table) const {
    const Data text = data(table);
    Ids ids = text.targets(M3D_SPLIT_VALID);
    ids.insert(ids.begin(), text.read(0, M3D_SPLIT_VALID).at("tokens")[0]);
    return ids;
  }
  Outcome samples(const std::string& sections, std::vector<std::string> arguments) const {
    folder.write(
        "train.toml",
        "model = { layers = 1, hidden = 8, heads = 2 }\ntrain = { steps = 4, batch = 1 }\n" + sections);
    arguments.insert(arguments.begin(), {"data", "samples", "train.toml"});
    return m3d(arguments);
  }

 private:
  std::string with_start_ = read_file(source_dir() / "tests/checkpoint/text_of_1.0/tokenizer/tokenizer.json");
};

TEST_F(Framing, EachDocumentGetsTheStartTokenOnce) {
  EXPECT_EQ(all_ids(keys("two.jsonl", "start")), (Ids{0, 1, 2, 0, 3, 5, 4}));
  EXPECT_EQ(all_ids(keys("two.jsonl", "both")), (Ids{0, 1, 2, 6, 0, 3, 5, 4, 6}));
  EXPECT_EQ(all_ids(keys("two.jsonl", "both", "start_token = false")), (Ids{1, 2, 6, 3, 5, 4, 6}));
  folder.write("framed.txt", "<s>ab");
  EXPECT_EQ(all_ids(keys("framed.txt", "start")), (Ids{0, 1, 2}));
}

TEST_F(Framing, DocumentsWithNoTokenBetweenThemGetASeparator) {
  EXPECT_EQ(all_ids(keys("two.jsonl", "")), (Ids{'a', 'b', '\n', '\n', 'c', ' ', 'd'}));
  EXPECT_EQ(all_ids(keys("two.jsonl", "", "separator = '|'")), (Ids{'a', 'b', '|', 'c', ' ', 'd'}));
  EXPECT_EQ(all_ids(keys("two.jsonl", "", "separator = ''")), (Ids{'a', 'b', 'c', ' ', 'd'}));
  EXPECT_THAT(refusal(keys("two.jsonl", "start", "start_token = false"), M3D_SPLIT_VALID),
              HasSubstr("data.separator is text that the tokenizer cannot spell"));
}

TEST_F(Framing, IndexedDocumentsThatRunIntoEachOtherAreAnnounced) {
  const auto notes = [&](const Documents& documents, const std::string& more) {
    write("a", IndexedFiles(documents));
    return data("type = 'indexed'\npath = 'a'\nseq_len = 2\n" + more).host.notes();
  };
  const auto warned = HasSubstr("no token marks the end of a document");
  EXPECT_THAT(notes({{{1, 2}}, {{3, 4}}}, ""), warned);
  EXPECT_THAT(notes({{{1, 2}}, {{3, 4}}}, "reset_attention = true"), Not(warned));
  EXPECT_THAT(notes({{{1, 9}}, {{3, 9}}}, ""), Not(warned));
  EXPECT_THAT(notes({{{9, 2}}, {{9, 4}}}, ""), Not(warned));
}

TEST_F(Framing, TokenizeFramesDocumentsAsTrainingDoes) {
  const auto first_document = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(),
                 {"data", "tokenize", "two.jsonl", "--tokenizer", "./both", "--output", "out"});
    const Outcome made = m3d(flags);
    EXPECT_EQ(made.status, 0) << made.err;
    return m3d({"data", "show", "out", "--document", "0"}).out;
  };
  EXPECT_EQ(first_document({"--append-eod"}), "0 1 2 6\n");
  EXPECT_EQ(first_document({"--append-eod", "--no-start-token"}), "1 2 6\n");
  EXPECT_EQ(first_document({}), "1 2\n");
}

TEST_F(Framing, AModelIsServedScoredAndExportedAsItWasTrained) {
  write("bare", IndexedFiles({{{1, 2, 6}}, {{3, 5, 4, 6}}}));
  write("framed", IndexedFiles({{{0, 1, 2, 6}}, {{0, 3, 5, 4, 6}}}));
  const std::map<std::string, bool> starts{{"path = 'two.jsonl'", true},
                                           {"path = 'two.jsonl', start_token = false", false},
                                           {"type = 'indexed', path = 'framed'", true},
                                           {"type = 'indexed', path = 'bare'", false}};
  folder.write("score.toml", "model.from = 'runs/train'\ndata.valid = 'two.jsonl'");
  for (const auto& [source, starts_text] : starts) {
    SCOPED_TRACE(source);
    for (const char* old : {"runs", "out"}) remove_all(folder / old);
    folder.write("train.toml",
                 concat("model = { layers = 1, hidden = 8, heads = 2 }\ntrain = { steps = 1, batch = 1 }\n"
                        "tokenizer.path = 'both'\ndata = { seq_len = 4, split = [1], ",
                        source, " }"));
    ASSERT_EQ(m3d({"run", "train.toml"}).status, 0);
    EXPECT_THAT(m3d({"eval", "score.toml"}).out,
                HasSubstr(starts_text ? "8 tokens predicted" : "6 tokens predicted"));
    EXPECT_THAT(m3d({"generate", "runs/train", "--prompt", "abcda", "--tokens", "1"}).err,
                HasSubstr(starts_text ? "the prompt has 6 tokens" : "the prompt has 5 tokens"));
    ASSERT_EQ(m3d({"export", "runs/train", "out"}).status, 0);
    EXPECT_EQ(all_ids(keys("two.jsonl", "out")).front(), starts_text ? 0 : 1);
  }
}

TEST_F(Framing, APassageAndAQuestionKeepTheStartTokenWhenTheyLoseTheirBeginning) {
  folder.write("passages.txt", "ab c\nabcd abcd d\n");
  const Data lambada =
      data("type = 'lambada'\npath = 'passages.txt'\nseq_len = 6\n[tokenizer]\npath = 'start'");
  ASSERT_EQ(lambada.open(M3D_SPLIT_VALID), 2);
  EXPECT_EQ(lambada.read(0, M3D_SPLIT_VALID).at("tokens"), (Ids{0, 1, 2, 5, 0, 0}));
  EXPECT_EQ(lambada.read(1, M3D_SPLIT_VALID).at("tokens"), (Ids{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(lambada.read(1, M3D_SPLIT_VALID).at("targets"), (Ids{-1, -1, -1, -1, 5, 4}));

  folder.write("train.jsonl", R"({"example_id": "high1.txt", "article": "abcd abcd", "question": "d", )"
                              R"("options": ["a", "b", "c", "d"], "answer": "C"})");
  const Outcome shown = samples(
      "tokenizer.path = 'start'\ndata = { type = 'race', path = 'train.jsonl', seq_len = 6, max_unknown = 1 "
      "}",
      {"--count", "1", "--json"});
  // Of "Question: d\nAnswer: a", this vocabulary spells " d a".
  EXPECT_THAT(shown.out, AllOf(StartsWith(R"({"tokens": [[0, 3, 4, 5, 4, 5], [0, 3, 4, 5, 4, 5], )"),
                               HasSubstr(R"("targets": [[-1, -1, -1, -1, 5, 1], [-1, -1, -1, -1, 5, 2], )"),
                               HasSubstr(R"("answer": 2})")))
      << shown.err;
}

TEST_F(Framing, BytesThatCannotBeSpelledAreCountedAndTooManyStopTheRun) {
  folder.write("few.txt", std::string(1999, 'a') + "é");
  folder.write("many.txt", std::string(1997, 'a') + "é");
  for (int time = 0; time < 2; ++time) {  // The second comes from the cache.
    EXPECT_THAT(data(keys("few.txt", "start")).host.notes(),
                HasSubstr("cannot spell 2 of 2,001 bytes (0.100%)"));
    EXPECT_THAT(refusal(keys("many.txt", "start"), M3D_SPLIT_VALID),
                AllOf(StartsWith("bad input: many.txt: the tokenizer cannot spell 2 of 1,999"),
                      HasSubstr("data.max_unknown")));
    EXPECT_EQ(all_ids(keys("many.txt", "start", "max_unknown = 0.01")).size(), 1998);
  }
  const Outcome refused = m3d({"data", "tokenize", "many.txt", "--tokenizer", "./start", "--output", "out"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("--max-unknown"));
  EXPECT_FALSE(exists(folder / "out.bin"));
  folder.write("passages.txt", "ab é c\n");
  EXPECT_THAT(refusal("type = 'lambada'\npath = 'passages.txt'\nseq_len = 6\n[tokenizer]\npath = 'start'",
                      M3D_SPLIT_VALID),
              HasSubstr("cannot spell 2 of 7 bytes"));
}

TEST_F(Framing, SamplesAreShownWithoutPaddingAndWithWhatTakesLoss) {
  const std::string text =
      "tokenizer.path = 'both'\nparallel.tensor = 2\n"
      "data = { path = 'two.jsonl', valid = 'held.txt', seq_len = 4, shuffle = false }\n";
  folder.write("held.txt", "dcba");
  EXPECT_EQ(samples(text, {"--count", "2", "--json"}).out,
            "{\"tokens\": [0, 1, 2, 6], \"targets\": [1, 2, 6, 0]}\n"
            "{\"tokens\": [0, 3, 5, 4], \"targets\": [3, 5, 4, 6]}\n");
  EXPECT_EQ(samples(text, {"--split", "valid", "--json"}).out,
            "{\"tokens\": [0, 4, 3, 2], \"targets\": [4, 3, 2, 1]}\n{\"tokens\": [1], \"targets\": [6]}\n");
  EXPECT_EQ(samples(text, {"--count", "1"}).out, "--- sample 0: 4 tokens, 4 targets\n<s>⟦ab</s><s>⟧\n\n");
  EXPECT_FALSE(exists(folder / "runs"));

  folder.write("escape.txt", "a\x1b[2Jbcdefghij");
  const std::string bytes = "data = { path = 'escape.txt', seq_len = 8, shuffle = false, split = [1] }\n";
  EXPECT_THAT(samples(bytes, {"--count", "1"}).out, HasSubstr("a⟦\\x1B[2Jbcde⟧"));
}

}  // namespace
}  // namespace m3d::test
