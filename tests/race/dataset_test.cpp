// The dataset `race`. Expected samples are written out from the published recipe.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <m3d/dataset.hpp>
#include <set>

#include "tests/plugins/fetch/server.hpp"
#include "tests/race/questions.hpp"
#include "tests/support/host.hpp"
#include "tests/support/program.hpp"

namespace m3d::test {
namespace {

using testing::HasSubstr;
using Ids = std::vector<int32_t>;
using Fields = std::map<std::string, Ids>;

/// A prepared dataset, for BERT with vocab.txt or else for GPT with bytes.
struct Questions {
  Questions(const std::string& keys, const TempDir& folder, bool bert = true, uint64_t seed = 1)
      : host(concat("data = { type = 'race', ", keys, " }\n",
                    bert ? "model.type = 'bert'\ntokenizer.path = 'vocab.txt'" : "tokenizer.type = 'bytes'"),
             folder.path()),
        data(host.context().create(M3D_DATASET_KIND, host.context()["data"])) {
    data.check();
    fingerprint =
        data.prepare({sizeof(m3d_data_request),
                      host.context().create(M3D_TOKENIZER_KIND, host.context()["tokenizer"]), 99999, seed});
  }

  Fields read(int64_t index, m3d_split split = M3D_SPLIT_TRAIN) const {
    data.open(split);
    Fields sample;
    std::vector<void*> fields;
    for (const m3d_field* each : std::span(data.layout().fields, data.layout().field_count)) {
      const int64_t size = each->shape[0] * (each->rank == 2 ? each->shape[1] : 1);
      fields.push_back((sample[each->name] = Ids(size, -77)).data());
    }
    data.read(split, index, fields.data());
    return sample;
  }
  std::vector<Fields> epoch(m3d_split split, int64_t number = 0) const {
    std::vector<Fields> all;
    for (int64_t i = 0, count = data.open(split); i < count; ++i)
      all.push_back(read(number * count + i, split));
    return all;
  }

  TestHost host;
  Dataset data;
  uint64_t fingerprint = 0;
};

class Race : public testing::Test {
 protected:
  Race() {
    write_vocabulary(folder);
    write_questions(folder);
  }

  std::string refusal(const std::string& keys, m3d_split split = M3D_SPLIT_TRAIN) const {
    try {
      Questions("seq_len = 16, " + keys, folder).data.open(split);
    } catch (const Error& error) {
      return error.what();
    }
    return "none";
  }

  TempDir folder;
};

TEST_F(Race, AllOfTheRealArchiveLoads_Plain) {
  M3D_NEEDS_TEST_DATA();
  const Questions all(concat("seq_len = 8, path = '", data_file("race/RACE.tar.xz").string(), "'"), folder,
                      false);
  EXPECT_EQ(all.data.open(M3D_SPLIT_TRAIN) + all.data.open(M3D_SPLIT_VALID) + all.data.open(M3D_SPLIT_TEST),
            97'687);
  EXPECT_THAT(all.host.notes(), AllOf(HasSubstr("(25,421 middle, 62,445 high) for training"),
                                      HasSubstr("(1,436 middle, 3,451 high) for validation"),
                                      HasSubstr("(1,436 middle, 3,498 high) for test")));
}

TEST_F(Race, RealRowsAreTheTestQuestionsThatTheirNameSays) {
  M3D_NEEDS_TEST_DATA();
  const Questions rows(concat("seq_len = 8, level = 'middle', path = '",
                              data_file("race/test-middle-rows.jsonl").string(), "'"),
                       folder, false);
  EXPECT_EQ(rows.data.open(M3D_SPLIT_TEST), 1436);
}

TEST_F(Race, BertReadsTheFilledQuestionAndThenTheArticlesStart) {
  folder.write("one.json", R"({"article": "ant  bee\ncat dog", "answers": ["C", "A"],
    "questions": ["_ ran _", "who"],
    "options": [["fox", "", "eel eel", "ant ant ant ant"], ["ant", "bee", "cat", "dog"]]})");
  const Questions questions("path = 'one.json', seq_len = 10, shuffle = false", folder);
  const Fields blanks = questions.read(0);
  EXPECT_EQ(blanks.at("tokens"), (Ids{2, 10, 12, 10, 3, 5,  6, 7, 8, 3,      //
                                      2, 12, 3,  5,  6, 7,  8, 3, 0, 0,      //
                                      2, 9,  9,  12, 9, 9,  3, 5, 6, 3,      //
                                      2, 5,  5,  5,  5, 12, 5, 5, 3, 3}));   //
  EXPECT_EQ(blanks.at("token_types"), (Ids{0, 0, 0, 0, 0, 1, 1, 1, 1, 1,     //
                                           0, 0, 0, 1, 1, 1, 1, 1, 0, 0,     //
                                           0, 0, 0, 0, 0, 0, 0, 1, 1, 1,     //
                                           0, 0, 0, 0, 0, 0, 0, 0, 0, 1}));  //
  Ids padding(40);
  padding[18] = padding[19] = 1;
  EXPECT_EQ(blanks.at("segments"), padding);
  EXPECT_EQ(blanks.at("positions")[23], 3);
  EXPECT_EQ(blanks.at("answer"), Ids{2});
  const Ids appended = questions.read(1).at("tokens");
  EXPECT_EQ(Ids(appended.begin(), appended.begin() + 10), (Ids{2, 11, 5, 3, 5, 6, 7, 8, 3, 0}));
}

TEST_F(Race, ACausalModelReadsTheSameEndOfTheArticleBeforeEachOption) {
  folder.write(
      "one.jsonl",
      R"({"article": "0123456789", "question": "Q", "options": ["a", "bcd", "", "e"], "answer": "b"})");
  const auto shown = [&](int seq_len, const char* field, int option) {
    const Questions questions(concat("path = 'one.jsonl', seq_len = ", seq_len), folder, false);
    const Fields sample = questions.read(0);
    std::string text;
    for (int i = option * seq_len; i < (option + 1) * seq_len && sample.at("segments")[i] == 0; ++i)
      text += sample.at(field)[i] < 0 ? '.' : static_cast<char>(sample.at(field)[i]);
    return text;
  };
  EXPECT_EQ(shown(64, "tokens", 1), "Article: 0123456789\n\nQuestion: Q\nAnswer: bc");
  EXPECT_EQ(shown(27, "tokens", 1), "789\n\nQuestion: Q\nAnswer: bc");
  EXPECT_EQ(shown(27, "tokens", 0), "789\n\nQuestion: Q\nAnswer: ");
  EXPECT_EQ(shown(6, "tokens", 1), "er: bc");
  EXPECT_EQ(shown(6, "targets", 1), ".. bcd");
  EXPECT_EQ(shown(6, "targets", 0), ".. a");
  EXPECT_EQ(shown(6, "targets", 2), ".. ");
}

TEST_F(Race, AFolderItsRowsAndItsDownloadedArchiveGiveTheSameSamples) {
  folder.write("RACE/README.md", "These are questions.");
  folder.write("rows/dataset_info.json", R"({"description": "rows"})");
  ASSERT_EQ(
      run_m3d({.arguments = {"czf", "RACE.tar.gz", "RACE"}, .folder = folder.path(), .program = "/bin/tar"})
          .status,
      0);
  const std::string archive = read_file(folder / "RACE.tar.gz");
  const Server server([&](const HttpRequest& request, std::size_t) { return serve(request, archive); });
  setenv("M3D_CACHE", (folder / "cache").c_str(), 1);
  setenv("M3D_RACE_URL", server.url("/RACE.tar.gz").c_str(), 1);
  const Questions files("path = 'RACE', seq_len = 16", folder);
  for (const char* keys :
       {"path = 'rows', seq_len = 16", "seq_len = 16",
        "path = 'RACE/train', valid = 'RACE.tar.gz', test = 'RACE/test/*', seq_len = 16"}) {
    const Questions other(keys, folder);
    EXPECT_EQ(other.fingerprint, files.fingerprint) << keys;
    for (const m3d_split split : {M3D_SPLIT_TRAIN, M3D_SPLIT_VALID, M3D_SPLIT_TEST})
      EXPECT_TRUE(other.epoch(split) == files.epoch(split)) << keys;
  }
  unsetenv("M3D_CACHE");
  unsetenv("M3D_RACE_URL");
  EXPECT_EQ(files.data.open(M3D_SPLIT_TEST), 14);
  EXPECT_EQ(Questions("path = 'rows', seq_len = 16, level = 'high'", folder).data.open(M3D_SPLIT_TEST), 6);
}

TEST_F(Race, EachEpochHasEveryQuestionOnceInAnOrderOfItsOwn) {
  const Questions questions("path = 'RACE', seq_len = 32", folder);
  const std::vector<Fields> ordered =
      Questions("path = 'RACE', seq_len = 32, shuffle = false", folder).epoch(M3D_SPLIT_TRAIN);
  const Questions reseeded("path = 'RACE', seq_len = 32", folder, true, 2);
  std::set<std::vector<Fields>> orders{ordered};
  for (const auto& epoch : {questions.epoch(M3D_SPLIT_TRAIN), questions.epoch(M3D_SPLIT_TRAIN, 1),
                            reseeded.epoch(M3D_SPLIT_TRAIN)}) {
    EXPECT_TRUE(std::ranges::is_permutation(epoch, ordered));
    EXPECT_TRUE(orders.insert(epoch).second);
  }
  EXPECT_TRUE(questions.epoch(M3D_SPLIT_VALID) == reseeded.epoch(M3D_SPLIT_VALID, 1));
}

TEST_F(Race, ABadQuestionIsReportedByFileAndNumber) {
  const std::string four = R"(["a", "b", "c", "d"])";
  const auto passage = [&](const std::string& options, const std::string& answers) {
    return concat(R"({"article": "x", "questions": ["q", "r"], "options": [)", four, options,
                  R"(], "answers": ["A")", answers, "]}");
  };
  const std::string row = concat(R"({"example_id": "7", "article": "x", "question": "q", "options": )", four);
  const std::vector<std::pair<std::string, std::string>> cases{
      {passage("," + four, ""), ":1: question 2: the answer is missing"},
      {passage("," + four, ", null"), ":1: question 2: the answer is missing"},
      {passage("," + four, R"(, "")"), ":1: question 2: the answer is missing"},
      {passage("," + four, R"(, "E")"), R"(:1: question 2: the answer must be A, B, C or D, not "E")"},
      {passage("," + four, ", 1"), ":1: question 2: the answer must be A, B, C or D, not 1"},
      {passage("," + four, R"(, "B", "C")"), ":1: question 3: the question is missing"},
      {passage(R"(, ["a", "b", "c"])", R"(, "B")"), ":1: question 2: it has 3 options, but needs 4"},
      {passage(R"(, ["a", "b", "c", "d", "e"])", R"(, "B")"),
       ":1: question 2: it has 5 options, but needs 4"},
      {passage(R"(, ["a", "b", null, "d"])", R"(, "B")"), ":1: question 2: option C is missing"},
      {passage("", R"(, "B")"), ":1: question 2: the list of options is missing"},
      {concat(row, R"(, "answer": "A"})", "\n", row, "}"), ":2: question 2: the answer is missing"},
      {R"({"questions": []})", R"(:1: "article" is missing)"},
      {row, ":1: "},
      {"", ": the file is empty"}};
  for (const auto& [contents, message] : cases) {
    folder.write("RACE/dev/high/7.txt", contents);
    EXPECT_THAT(refusal("path = 'RACE'"), HasSubstr("RACE/dev/high/7.txt" + message)) << contents;
  }
}

TEST_F(Race, WhatIsLackingIsSaid) {
  folder.write("mine.jsonl", passage_and_rows("1", 1)[1]);
  folder.write("train.parquet", "PAR1");
  EXPECT_THAT(
      refusal("path = 'mine.jsonl'", M3D_SPLIT_TEST),
      HasSubstr("no test questions; they come from a folder or file named \"test\", or from data.test"));
  EXPECT_EQ(refusal("test = 'mine.jsonl'", M3D_SPLIT_TEST), "none");
  EXPECT_THAT(refusal("test = 'mine.jsonl'"), HasSubstr("no training questions; set data.path"));
  EXPECT_THAT(refusal("path = 'mine.jsonl', level = 'high'"), HasSubstr("neither the id nor the path"));
  EXPECT_THAT(refusal("path = 'train.parquet'"), HasSubstr("save the rows as JSON lines"));
}

}  // namespace
}  // namespace m3d::test
