// Which files are trained on, and which are held out.
#include "tests/plugins/dataset/support.hpp"
#include "tests/plugins/fetch/server.hpp"

namespace m3d::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

/// Each file repeats one letter, so the letters of a split's samples tell its files.
class SplitFiles : public DataTest {
 protected:
  static std::string contents(const std::string& name, char letter) {
    const std::string text(400, letter);
    return name.ends_with(".jsonl") ? concat("{\"text\": \"", text, "\"}\n") : text;
  }
  /// The files get the letters from "a" on.
  void lay_out(const std::string& root, const std::vector<std::string>& names) const {
    for (size_t i = 0; i < names.size(); ++i)
      folder.write(root + "/" + names[i], contents(names[i], static_cast<char>('a' + i)));
  }
  static std::string letters(const Data& set, m3d_split split) {
    const Ids ids = set.targets(split);
    std::string found;
    for (char letter = 'a'; letter <= 'z'; ++letter) {
      if (std::ranges::count(ids, letter) > 0) found += letter;
    }
    return found;
  }
  /// Those of training, validation and test, as in "ab c d". A split that cannot be opened is "-".
  std::string splits(const std::string& table) const {
    const Data set = data("seq_len = 8\n" + table);
    std::string all;
    for (const m3d_split split : {M3D_SPLIT_TRAIN, M3D_SPLIT_VALID, M3D_SPLIT_TEST}) {
      const bool opens = error_of([&] { set.open(split); }) == "no error";
      all += concat(all.empty() ? "" : " ", opens ? letters(set, split) : "-");
    }
    return all;
  }
  std::string trained(const std::string& table) const {
    return letters(data("seq_len = 8\n" + table), M3D_SPLIT_TRAIN);
  }
};

TEST_F(SplitFiles, NamesGiveTheSplitsAndMetadataIsNoData) {
  const std::vector<std::vector<std::string>> layouts{
      {"data/train-00000-of-00001.jsonl", "data/validation-00000-of-00001.jsonl",
       "data/test-00000-of-00001.jsonl", "README.md"},
      {"train/x.txt", "dev/x.txt", "test/x.txt", "dataset_dict.json", "train/state.json", "LICENSE"},
      {"wiki.train.raw", "wiki.valid.raw", "wiki.test.raw", "README.txt", "all.txt"},
      {"corpus.jsonl", "my_val1.jsonl", "Eval.jsonl", "load.py"},
      {"training_data/train.jsonl", "training_data/valid.jsonl", "training_data/test.jsonl"},
      {"pre-training-train.jsonl", "pre-training-dev.jsonl", "pre-training-test.jsonl"},
      {"train_dev_docs.jsonl", "val_dev_docs.jsonl", "test_dev_docs.jsonl"},
      {"split=train/0.jsonl", "split=validation/0.jsonl", "split=test/0.jsonl"}};
  for (size_t i = 0; i < layouts.size(); ++i) {
    lay_out(concat("set", i), layouts[i]);
    EXPECT_EQ(splits(concat("path = 'set", i, "'")), "a b c") << i;
    EXPECT_EQ(splits(concat("path = 'set", i, "/**'")), "a b c") << i;
  }
  EXPECT_EQ(splits("valid = 'set0'\ntest = 'set1/'"), "- b c");
  EXPECT_EQ(splits("path = 'set0'\nvalid = 'set2/all.txt'"), "a e c");
  EXPECT_EQ(trained("path = 'set0/data/test-*'"), "c");
  lay_out("two", {"train.jsonl", "test.jsonl"});
  EXPECT_EQ(splits("path = 'two'"), "a a b");
}

TEST_F(SplitFiles, LooseDocumentsAreAllDataWhateverTheyAreCalled) {
  lay_out("docs", {"README.md", "evaluation.md", "test/main.cpp", "training.md", "z.txt"});
  EXPECT_EQ(trained("path = 'docs'"), "abcde");
  lay_out("books", {"a.txt", "the test of time.txt", "z.txt"});
  EXPECT_EQ(trained("path = 'books'"), "abc");
}

TEST_F(SplitFiles, AStrayNameNeverDiscardsMostOfACorpus) {
  lay_out("code", {"a.py", "b.py", "lib/c.py", "test.txt"});
  EXPECT_EQ(trained("path = 'code'"), "abcd");
  lay_out("words", {"apple.txt", "bus.txt", "car.txt", "test.txt", "train.txt"});
  EXPECT_THAT(
      refusal("seq_len = 8\npath = 'words'"),
      AllOf(StartsWith("bad input"), HasSubstr("apple.txt: the files beside it are named for training")));
}

TEST_F(SplitFiles, ADeclaredSplitOfAnotherNameIsNotTrainedOn) {
  lay_out("dict", {"train/0.jsonl", "holdout/0.jsonl", "holdout/1.jsonl", "dataset_dict.json"});
  EXPECT_EQ(trained("path = 'dict'"), "a");
  lay_out("card", {"1.jsonl", "2.jsonl"});
  folder.write(
      "card/README.md",
      "---\nconfigs:\n- data_files: [{split: train, path: 1.jsonl}, {split: extra, path: 2.jsonl}]\n---\n");
  EXPECT_EQ(trained("path = 'card'"), "a");
}

TEST_F(SplitFiles, ShardsThatAnEarlierSaveLeftAreNotRead) {
  lay_out("set", {"rows.jsonl", "data-00000-of-00002.arrow"});  // The second is no Arrow file.
  folder.write("set/state.json", R"({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]})");
  EXPECT_EQ(trained("path = 'set'"), "a");
  folder.write("set/state.json", R"({"_data_files": [{"filename": "data-00000-of-00002.arrow"}]})");
  EXPECT_THAT(refusal("seq_len = 8\npath = 'set'"), HasSubstr("data-00000-of-00002.arrow: "));
}

TEST_F(SplitFiles, AHeldOutFileIsLeftOutOfAnArchiveAndUnderCompression) {
  lay_out("set", {"a.jsonl", "held.jsonl"});
  for (const std::vector<std::string>& command :
       {std::vector<std::string>{"tar", "czf", "set.tgz", "set"}, {"gzip", "-k", "set/held.jsonl"}})
    ASSERT_EQ(run_m3d({.arguments = command, .folder = folder.path(), .program = "env"}).status, 0);
  EXPECT_EQ(splits("path = 'set.tgz'\nvalid = 'set/held.jsonl'"), "a b -");
  EXPECT_EQ(splits("path = 'set'\nvalid = 'set/held.jsonl'"), "a b -");
  EXPECT_EQ(splits("path = 'set'\nvalid = 'set/held.jsonl.gz'"), "a b -");
}

TEST_F(SplitFiles, ACardPicksAConfigsFiles) {
  lay_out("set", {"en/1.jsonl", "en/2.jsonl", "fr/train.jsonl", "fr/x/test.jsonl"});
  const std::string card =
      "---\nconfigs:\n- config_name: en\n  data_files:\n  - split: train\n    path: en/1*\n  - split: "
      "validation\n"
      "    path: [en/2.jsonl]\n- config_name: fr\n  data_dir: fr\n";
  folder.write("set/README.md", card + "---\n# Card\n");
  EXPECT_THAT(refusal("seq_len = 8\npath = 'set'"),
              AllOf(StartsWith("bad input"), HasSubstr("It has en, fr")));
  EXPECT_THAT(refusal("seq_len = 8\npath = 'set:de'"), HasSubstr("no config \"de\"; it has en, fr"));
  EXPECT_EQ(splits("path = 'set:en'"), "a b -");
  folder.write("set/README.md", card + "  default: true\n---\n");
  EXPECT_EQ(splits("path = 'set'"), "c c d");
}

TEST_F(SplitFiles, AHeldOutFileIsLeftOutByAnySpelling) {
  lay_out("set", {"a.txt", "more/b.txt"});
  std::filesystem::create_symlink("set/more/b.txt", folder / "link.txt");
  std::filesystem::create_hard_link(folder / "set/more/b.txt", folder / "hard.txt");
  std::filesystem::copy_file(folder / "set/more/b.txt", folder / "copy.txt");
  for (const char* held :
       {"set/../set/more/b.txt", "set/more", "set/*/*.txt", "link.txt", "hard.txt", "copy.txt"}) {
    EXPECT_EQ(splits(concat("path = 'set'\nvalid = '", held, "'")), "a b -") << held;
    EXPECT_EQ(trained(concat("path = ['link.txt', 'set/**/*.txt']\ntest = '", held, "'")), "a") << held;
  }
  EXPECT_THAT(refusal("seq_len = 8\npath = 'link.txt'\nvalid = 'set/more'"),
              AllOf(StartsWith("bad input"), HasSubstr("holds only validation and test files")));
}

TEST_F(SplitFiles, NoSourceOfABlendTrainsOnAnothersHeldOutFile) {
  lay_out("set", {"one/a.txt", "one/b.txt", "c.txt"});
  const std::string other = "{ path = 'set/c.txt', valid = 'set/one/b.txt' }";
  EXPECT_EQ(trained("type = 'blend'\nsources = [{ path = 'set/one' }, " + other + "]"), "ac");
  EXPECT_EQ(trained("type = 'blend'\nsources = [{ type = 'blend', sources = [{ path = 'set/one' }] }, " +
                    other + "]"),
            "ac");
}

TEST_F(SplitFiles, RunsAndTheCacheAreNoData) {
  lay_out(".",
          {"a.txt", "mine/notes.txt", "runs/old/notes.txt", "runs/old/run_config.json", "cache/x/about.txt"});
  for (const char* path : {".", "**/*.txt"})
    EXPECT_EQ(trained(concat("path = '", path, "'\n[run]\ndir = 'mine'")), "a") << path;
  lay_out("both", {"a.txt", "metrics.jsonl", "checkpoints/step-1/notes.txt"});
  EXPECT_EQ(trained("path = 'both'\n[run]\ndir = 'both'"), "a");
}

TEST_F(SplitFiles, OneOfThemMustUseTheKey) {
  lay_out(".", {"a.txt", "b.txt"});
  folder.write("c.jsonl", "{\"body\": \"cccccccccccccccccccc\"}");
  EXPECT_EQ(splits("key = 'body'\npath = 'a.txt'\nvalid = 'c.jsonl'"), "a c -");
  EXPECT_EQ(splits("key = 'body'\npath = 'c.jsonl'\nvalid = 'a.txt'"), "c a -");
  EXPECT_THAT(refusal("seq_len = 8\nkey = 'body'\npath = 'a.txt'\nvalid = 'b.txt'"),
              HasSubstr("`key` is \"body\""));
  EXPECT_THAT(refusal("seq_len = 8\nformat = 'xls'\npath = 'a.txt'"),
              HasSubstr("data.format is \"xls\", which is unknown"));
}

TEST_F(SplitFiles, CommandsTakeOneSplit) {
  lay_out("set", {"train.jsonl", "test.jsonl"});
  const auto extracted = [&](const std::string& split) {
    return m3d({"data", "extract", "set", "--output", "out", "--split", split}).err;
  };
  EXPECT_THAT(m3d({"data", "extract", "set", "--output", "out"}).err,
              AllOf(HasSubstr("left out set/test.jsonl"), HasSubstr("wrote 1 ")));
  EXPECT_THAT(read_file(folder / "out"), HasSubstr("aaa"));
  EXPECT_THAT(extracted("test"), HasSubstr("wrote 1 "));
  EXPECT_THAT(read_file(folder / "out"), HasSubstr("bbb"));
  EXPECT_THAT(extracted("all"), HasSubstr("wrote 2 "));
  EXPECT_THAT(extracted("valid"), HasSubstr("no file is named as the valid split"));
}

TEST_F(SplitFiles, AHubDatasetIsListedAndFetchedOnce) {
  const std::string tree = "/api/datasets/own/set/tree/main";
  const std::string files = "/datasets/own/set/resolve/main/";
  const std::map<std::string, Reply> replies{
      {tree + "?recursive=true",
       {200,
        R"([{"type": "directory", "path": "en"}, {"type": "file", "path": "README.md"}, {"type": "file", "path": "../x.jsonl"},
            {"type": "file", "path": "en/train #1.jsonl"}, {"type": "file", "path": "fr/train.jsonl"}])",
        {{"Link", "</elsewhere?cursor=2>; rel=\"next\""}}}},
      {tree + "?cursor=2", {200, R"([{"type": "file", "path": "en/validation.jsonl"}])"}},
      {files + "README.md",
       {200, "---\nconfigs:\n- {config_name: en, data_dir: en}\n- {config_name: fr, data_dir: fr}\n---\n"}},
      {files + "en/train%20%231.jsonl", {200, contents(".jsonl", 'a')}},
      {files + "en/validation.jsonl", {200, contents(".jsonl", 'b')}}};
  const Server hub([&](const HttpRequest& request, std::size_t) {
    return replies.contains(request.target) ? replies.at(request.target) : Reply{404};
  });
  setenv("no_proxy", "*", 1);
  setenv("HF_ENDPOINT", hub.url().c_str(), 1);
  setenv("M3D_OFFLINE", "0", 1);
  EXPECT_EQ(splits("path = 'own/set:en'"), "a b -");
  EXPECT_EQ(hub.requests().size(), replies.size());
  EXPECT_THAT(
      refusal("seq_len = 8\npath = 'own/other'"),
      AllOf(StartsWith("bad input"), HasSubstr("own/other: No such file"), HasSubstr("no such dataset")));
  const std::size_t asked = hub.requests().size();
  for (const char* typo : {"corpus", "dta/a.jsonl", "cache/set"})
    EXPECT_THAT(refusal(concat("seq_len = 8\npath = '", typo, "'")), HasSubstr("No such file"));
  EXPECT_EQ(hub.requests().size(), asked);
  setenv("M3D_OFFLINE", "1", 1);
  EXPECT_EQ(splits("path = 'own/set:en'"), "a b -");
  EXPECT_THAT(m3d({"data", "fetch", "own/set:en", "--dataset"}).out, HasSubstr("datasets/own--set@main"));
  unsetenv("HF_ENDPOINT");
}

}  // namespace
}  // namespace m3d::test
