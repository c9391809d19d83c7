// An option that the user set and nothing reads is an error, and a manifest's lists of reads are checked.

#include "tests/program/project.hpp"

namespace m3d::test {
namespace {

class OptionReads : public Project {
 protected:
  /// With an MLP that has no width and no activation.
  Outcome with_outsider(const std::string& command, Words words) const {
    words.insert(words.end(),
                 {"plugins.paths=" + (build_dir() / "tests/outsider").string(), "model.mlp=doubling"});
    return m3d(command, words);
  }
};

TEST_F(OptionReads, OnesThatOnlyAReplacedPartWouldReadAreRefusedTogether) {
  for (const char* command : {"run", "plan"}) {
    EXPECT_TRUE(ends(
        with_outsider(command, {"model.ffn_hidden=48", "model.activation=relu"}), 2,
        {"--set: model.ffn_hidden would have no effect", "--set: model.activation would have no effect"}));
  }
  EXPECT_FALSE(exists(folder / "runs/train/metrics.jsonl"));
  EXPECT_TRUE(ends(with_outsider("run", {"model.kv_heads=1"}), 0));
  EXPECT_TRUE(ends(m3d("plan", {"model.ffn_hidden=48", "model.activation=relu"}), 0));
}

TEST_F(OptionReads, OneThatTheSamplesDoNotUseIsRefusedAtItsLine) {
  std::string text = config;
  folder.write("train.toml", text.insert(text.find("seq_len"), "separator = '.'\n"));
  folder.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nis\na\nsquare\n.\n");
  EXPECT_TRUE(ends(m3d("run", {"model.type=bert", "tokenizer.path=vocab.txt", "data.max_unknown=1"}), 2,
                   {"train.toml:8: data.separator would have no effect"}));
  EXPECT_TRUE(ends(m3d("run"), 0));
}

TEST_F(OptionReads, OneThatOnlyAnotherStageReadsCounts) {
  const Words words{R"(model.linear={type="lora",rank=2,targets=["blocks.1"]})", "parallel.pipeline=2",
                    "--ranks", "2"};
  const auto with = [&](Words more) {
    more.insert(more.end(), words.begin(), words.end());
    return m3d("run", more);
  };
  ASSERT_TRUE(ends(with({"optimizer.weight_decay=0.01", "--until", "2"}), 0));
  EXPECT_TRUE(ends(with({}), 0, {"changed: optimizer.weight_decay was 0.01 and is now 0.1"}));
}

TEST_F(OptionReads, ARunThatHadSuchAnOptionResumesWithoutIt) {
  ASSERT_TRUE(ends(with_outsider("run", {"run.dir=unbroken"}), 0));
  // A default puts the option into the checkpoint, as setting it did in a release that did not look.
  const std::filesystem::path lenient = folder / "lenient";
  std::filesystem::copy(build_dir() / "lib/m3d/plugins/layer/gpt", lenient);
  std::string manifest = read_file(lenient / "plugin.toml");
  const std::string_view option = "ffn_hidden = { ";
  folder.write("lenient/plugin.toml",
               manifest.insert(manifest.find(option) + option.size(), "default = 48, "));
  const std::filesystem::path tree = folder / "tree";
  create_directories(tree / "bin");
  create_directories(tree / "lib/m3d/plugins/layer");
  std::filesystem::copy(build_dir() / "bin/m3d", tree / "bin");
  for (const auto& plugin : std::filesystem::recursive_directory_iterator(build_dir() / "lib/m3d/plugins")) {
    if (plugin.path().filename() != "plugin.toml") continue;
    const std::filesystem::path own = plugin.path().parent_path();
    const std::string name = own.parent_path().filename().string() + "_" + own.filename().string();
    create_directory_symlink(name == "layer_gpt" ? lenient : own, tree / "lib/m3d/plugins" / name);
  }
  program = tree / "bin/m3d";
  ASSERT_TRUE(ends(with_outsider("run", {"--until", "3"}), 0));
  program.clear();
  ASSERT_TRUE(ends(with_outsider("run", {}), 0, {"resuming after step 3"}));
  EXPECT_EQ(metric("loss"), metric("loss", "unbroken"));
}

TEST_F(OptionReads, AManifestThatLacksOneFailsThePluginsCheck) {
  std::filesystem::copy(build_dir() / "lib/m3d/plugins/layer/dense", folder / "dense");
  const auto check = [&] {
    return run_m3d({.arguments = {"check", "plugin", "dense", "--only", "descent"}, .folder = folder.path()});
  };
  ASSERT_TRUE(ends(check(), 0));
  std::string manifest = read_file(folder / "dense/plugin.toml");
  const std::string_view key = "\"ffn_hidden\"";
  folder.write("dense/plugin.toml", manifest.replace(manifest.find(key), key.size(), "\"other\""));
  const Outcome outcome = check();
  EXPECT_NE(outcome.status, 0);
  EXPECT_TRUE(
      ends(outcome, outcome.status, {R"(the layer "dense" reads "ffn_hidden"; add that to its `reads`)"}));
}

}  // namespace
}  // namespace m3d::test
