// train.toml and the command line, as users get them right and wrong.

#include "tests/program/project.hpp"

namespace m3d::test {
namespace {

using Config = Project;

TEST_F(Config, AllErrorsAreReportedAtOnceInOrderBeforeAnyWork) {
  folder.write("train.toml", R"([model]
layers = 2
hidden = 100
heads = 12
activation = "swigul"
position = { type = "rope", fracton = 0.5 }
[data]
path = "absent.txt"
seq_len = 12
[train]
steps = 3
batch = 4
lr = 0.1
clip_norm = -1
[optimiser]
)");
  const Outcome outcome = m3d("run");
  std::size_t last = 0;
  for (const char* line :
       {"train.toml:3: model.hidden (100) must be divisible by model.heads (12); try heads = 4, 5 or 10",
        "train.toml:5: unknown activation \"swigul\"; did you mean \"swiglu\"?",
        "train.toml:6: unknown key \"model.position.fracton\"; did you mean \"fraction\"?",
        "train.toml:8: absent.txt: cannot read",
        "train.toml:13: unknown key \"train.lr\"; did you mean optimizer.lr?",
        "train.toml:14: train.clip_norm must be a number that is at least 0, not -1",
        "train.toml:15: unknown section \"optimiser\"; did you mean \"optimizer\"?"}) {
    EXPECT_TRUE(ends(outcome, 2, {line}));
    EXPECT_GE(outcome.err.find(line), last) << line;
    last = outcome.err.find(line);
  }
  EXPECT_FALSE(exists(folder / "runs") || exists(folder / "cache"));
}

TEST_F(Config, EachMistakeNamesItsCause) {
  folder.write("empty.txt", "");
  folder.write("short.txt", "hello");
  const std::map<std::string, std::string> causes{
      {"data.path=absent.txt", "absent.txt"},
      {"data.path=empty.txt", "empty"},
      {"data.path=short.txt", "tokens"},
      {"model.heads=3", "must be divisible by model.heads (3)"},
      {"model.layers=two", "--set: model.layers must be a whole number"},
      {"model.layers=1.5", "not 1.5"},
      {"model.vocab=10", "smaller than the tokenizer's 256"},
      {"model.block=gpt", "unknown block \"gpt\""},
      {"model.bias={qvk=true}", "did you mean \"qkv\"?"},
      {"model.hidden=1048576", "too large for memory"},
      {"optimizer.betas=[0.9]", "a list of 2"},
      {"optimizer.lr=nan", "not nan"},
      {"run.precision=fp23", "did you mean \"fp32\"?"},
      {"train.batch_size=3", "did you mean \"batch\"?"},
      {"train={batch=2}", "train.steps is required"},
      {"train={batch=2, steps=1, epochs=1}", "only one of steps, tokens and epochs"},
      {"kernels.ops.atention=cpu", "did you mean \"attention\"?"},
      {"plugins.paths=nowhere", "which is not a folder"},
      {"run.dir=corpus.txt", "cannot create corpus.txt"},
      {"run.loggers=[console,jsonl]", "needs quotes"},
      {"run.loggers=['jsonl','jsonl']", "names \"jsonl\" twice"},
      {"=3", "write it as section.key=value"}};
  for (const auto& [assignment, cause] : causes)
    EXPECT_TRUE(ends(m3d("run", {assignment}), 2, {cause})) << assignment;
}

TEST_F(Config, EveryMissingKeyIsReportedAtOnce) {
  folder.write("train.toml", "");
  EXPECT_TRUE(
      ends(m3d("run"), 2, {"model.layers", "data.path", "data.seq_len", "train.steps", "train.batch"}));
}

TEST_F(Config, ASyntaxErrorGivesItsLineAndAHint) {
  folder.write("train.toml", "[model]\nactivation = gelu\n");
  EXPECT_TRUE(ends(m3d("run"), 2, {"train.toml:2: ", "text needs \"quotes\""}));
  std::string deep;
  for (int i = 0; i < 100000; ++i) deep += "a.";
  folder.write("train.toml", deep + "a = 1");
  EXPECT_TRUE(ends(m3d("run"), 2, {"train.toml:1: a key has over 64 parts"}));
  folder.write("train.toml", std::string(9U << 20U, '\n'));
  EXPECT_TRUE(ends(m3d("run"), 2, {"larger than the limit of 8 MiB"}));
}

TEST_F(Config, AFileMeansTheSameHoweverItWasSaved) {
  const std::string clean = m3d("plan", {"--json"}).out;
  const std::string text = std::string(config) + "# end";
  std::string windows;
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : text) {
    windows += c == '\n' ? "\r\n\r\n" : std::string(1, c);
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& saved : {"\xEF\xBB\xBF" + text, windows, little, big}) {
    folder.write("train.toml", saved);
    const Outcome outcome = m3d("plan", {"--json"});
    EXPECT_TRUE(ends(outcome, 0));
    EXPECT_EQ(outcome.out, clean);
  }
  folder.write("train.toml", little.substr(2));
  EXPECT_TRUE(ends(m3d("plan"), 2, {"train.toml:1:2: ", "UTF-16 without a byte-order mark"}));
}

TEST_F(Config, PathsFollowTheFileOrTheWorkingDirectory) {
  folder.write("mes données/train.toml", config);
  const auto run = [&](Words more) {
    more.insert(more.begin(), {"run", "mes données/train.toml"});
    return run_m3d({more, folder.path()});
  };
  EXPECT_TRUE(ends(run({}), 2, {"mes données/corpus.txt"}));
  EXPECT_TRUE(ends(run({"--set", "data.path=corpus.txt", "--set", "run.dir=7"}), 0));
  EXPECT_EQ(metric("step", "7").size(), 6U);
  std::filesystem::rename(folder / "corpus.txt", folder / "mes données/corpus.txt");
  EXPECT_TRUE(ends(run({}), 0));
  EXPECT_EQ(metric("loss"), metric("loss", "7"));
}

TEST_F(Config, ALengthInTokensOrEpochsBecomesSteps) {
  EXPECT_TRUE(ends(m3d("run", {"train.tokens=1e2", "run.dir=tokens"}), 0));
  EXPECT_EQ(metric("tokens", "tokens"), (Words{"48", "96", "144"}));
  folder.write("corpus.txt", std::string(8 * 12 + 1, 'a'));  // Eight samples.
  EXPECT_TRUE(ends(m3d("run", {"train.epochs=2.5", "data.split=[1,0,0]"}), 0, {"no validation"}));
  EXPECT_EQ(metric("step").size(), 5U);
  EXPECT_TRUE(
      ends(m3d("run", {"data.split=[1,0,0]", "eval.every=2"}), 2, {"eval.every asks for validation"}));
}

TEST_F(Config, HelpHasExamplesAndAWrongCommandGetsASuggestion) {
  const auto run = [&](const Words& arguments) { return run_m3d({arguments, folder.path()}); };
  EXPECT_TRUE(ends(run({"--help"}), 0, {"Examples:", "m3d run train.toml"}));
  EXPECT_TRUE(ends(run({"run", "--help"}), 0, {"--set", "Examples:"}));
  EXPECT_TRUE(ends(run({"--version"}), 0, {"m3d 1.", "ABI 1"}));
  EXPECT_TRUE(ends(run({"rnu", "train.toml"}), 2, {"did you mean \"run\"?"}));
  EXPECT_TRUE(ends(run({}), 2, {"Usage"}));
  EXPECT_TRUE(ends(run({"run", "absent.toml"}), 2, {"absent.toml: cannot be read: No such file"}));
  EXPECT_TRUE(ends(run({"plugins", "rope"}), 0, {"fraction = 1", "base = 10000"}));
}

}  // namespace
}  // namespace m3d::test
