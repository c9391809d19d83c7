// Finding, loading and choosing plugins, sound and faulty.

#include "tests/program/project.hpp"

namespace m3d::test {
namespace {

namespace fs = std::filesystem;

class Plugins : public Project {
 protected:
  Outcome with_schedule(const std::string& variant) const {
    return m3d("run", {"plugins.paths=" + (build_dir() / "tests/faulty" / variant).string(),
                       "schedule=halving", "optimizer.lr=0.5"});
  }
  static std::string usurper() { return "plugins.paths=" + (build_dir() / "tests/usurper").string(); }
  static std::string outsider() { return "plugins.paths=" + (build_dir() / "tests/outsider").string(); }
};

TEST_F(Plugins, OneInPlainCWorks) {
  EXPECT_TRUE(ends(with_schedule("SOUND"), 0));
  EXPECT_EQ(metric("lr").at(2), "0.0625");
}

TEST_F(Plugins, OneWithALaterReleasesTableWorks) {
  EXPECT_TRUE(ends(with_schedule("LONG_TABLE"), 0));
  EXPECT_EQ(metric("lr").at(2), "0.0625");
}

TEST_F(Plugins, AFaultyLibraryIsNamedWithItsFault) {
  EXPECT_TRUE(ends(with_schedule("NO_ENTRY"), 2,
                   {"NO_ENTRY/plugin.so", "does not export the symbol m3d_plugin_entry"}));
  EXPECT_TRUE(
      ends(with_schedule("UNDEFINED_SYMBOL"), 2, {"undefined symbol: a_function_that_nothing_defines"}));
  EXPECT_TRUE(ends(with_schedule("NEWER_ABI"), 2, {"NEWER_ABI needs ABI 2, and this m3d has ABI 1"}));
  EXPECT_TRUE(ends(with_schedule("SHORT_TABLE"), 2, {"table of \"halving\" is incomplete"}));
  EXPECT_TRUE(ends(with_schedule("NO_FUNCTION"), 2, {"is incomplete: it has no `rate`"}));
  EXPECT_TRUE(ends(with_schedule(""), 2, {"two plugins offer the schedule \"halving\""}));
  EXPECT_TRUE(ends(with_schedule("FAILING"), 1,
                   {"schedule \"halving\" failed: the gauge broke; its plugin is in ", "faulty/FAILING"}));
  EXPECT_TRUE(ends(with_schedule("NEGATIVE"), 1, {"the schedule \"halving\" gave the learning rate -0.5"}));
}

TEST_F(Plugins, OneThatCrashesIsNamed) {
  const Outcome outcome = with_schedule("CRASHING");
  EXPECT_NE(outcome.status, 0);
  EXPECT_TRUE(ends(outcome, outcome.status, {"m3d crashed (", "faulty/CRASHING; `m3d check plugin`"}));
}

TEST_F(Plugins, AnActivationGetsItsOptions) {
  ASSERT_TRUE(ends(m3d("run", {"model.activation=silu"}), 0));
  ASSERT_TRUE(ends(m3d("run", {usurper(), "run.dir=one"}), 0));
  ASSERT_TRUE(ends(m3d("run", {usurper(), "model.activation={type='gelu', beta=9}", "run.dir=nine"}), 0));
  for (const char* key : {"loss", "grad_norm"}) {
    EXPECT_EQ(metric(key, "one"), metric(key));
    EXPECT_NE(metric(key, "nine").back(), metric(key).back());
  }
}

TEST_F(Plugins, ACheckpointRemembersThatABuiltInWasHidden) {
  ASSERT_TRUE(ends(m3d("run", {usurper(), "--until", "3"}), 0, {"usurper hides the one in"}));
  EXPECT_TRUE(ends(m3d("run"), 2, {"model.activation.replaces_built_in was true and is now absent"}));
  EXPECT_TRUE(ends(m3d("eval"), 2, {"model.activation was a plugin's \"gelu\", not m3d's own"}));
  EXPECT_TRUE(
      ends(run_m3d({{"export", "runs/train", "out"}, folder.path()}), 2, {"model.activation is a plugin's"}));
  EXPECT_TRUE(ends(m3d("eval", {usurper()}), 0));
  EXPECT_TRUE(ends(m3d("run", {usurper()}), 0, {"resuming after step 3"}));
}

TEST_F(Plugins, AProviderForAnotherDeviceIsNotLoaded) {
  folder.write("more/remote/plugin.toml", "abi = 1\n[kernels.remote]\nprovides.device = 'tpu'");
  const std::string reason = "remote: it is for the device \"tpu\"";
  EXPECT_TRUE(ends(m3d("plan", {"plugins.paths=more", "kernels.prefer=remote"}), 0, {reason}));
  EXPECT_TRUE(ends(m3d("run", {"plugins.paths=more", "kernels.ops.linear=remote"}), 2, {reason}));
}

TEST_F(Plugins, AFaultyManifestSpoilsOnlyItsOwnPlugin) {
  folder.write("more/newer/plugin.toml", "abi = 9\n[activation.newer]\nkey_of_the_future = 1");
  folder.write("more/garbled/plugin.toml", "abi = ");
  folder.write("more/unbuilt/plugin.toml", "abi = 1\n[activation.unbuilt]");
  EXPECT_TRUE(ends(m3d("plan", {"plugins.paths=more"}), 0, {"warning", "garbled/plugin.toml:1"}));
  EXPECT_TRUE(ends(m3d("plan", {"plugins.paths=more", "model.activation=newer"}), 2, {"needs ABI 9"}));
  EXPECT_TRUE(ends(m3d("plan", {"plugins.paths=more", "model.activation=unbuilt"}), 2,
                   {"unbuilt/plugin.so", "No such file"}));
}

TEST_F(Plugins, TheWorkingDirectoryIsNeverSearched) {
  fs::copy(build_dir() / "tests/faulty/SOUND", folder / "halving");
  const auto plan = [&](const std::string& path) {
    return run_m3d(
        {{"plan", "train.toml", "--set", "schedule=halving"}, folder.path(), {{"M3D_PLUGIN_PATH", path}}});
  };
  EXPECT_TRUE(ends(plan(":"), 2, {"unknown schedule \"halving\""}));
  EXPECT_TRUE(ends(plan(folder / "halving"), 0));
}

TEST_F(Plugins, AnInstalledTreeWorksWhenMovedAndWithoutAPluginThatItDoesNotUse) {
  ASSERT_TRUE(ends(
      run_m3d({{"--install", build_dir(), "--prefix", folder / "first"}, folder.path(), {}, "", "cmake"}),
      0));
  fs::rename(folder / "first", folder / "moved");
  program = folder / "moved/bin/m3d";
  EXPECT_TRUE(exists(folder / "moved/include/m3d/plugin.h") &&
              exists(folder / "moved/include/m3d/activation.hpp"));

  const Words llama{"model.activation=swiglu", "model.normalizer=rmsnorm", "model.position=rope",
                    "run.dir=llama"};
  EXPECT_TRUE(ends(m3d("run", llama), 0));
  fs::remove_all(folder / "moved/lib/m3d/plugins/position/rope");
  EXPECT_TRUE(ends(m3d("run"), 0));
  EXPECT_NE(metric("loss"), metric("loss", "llama"));
  EXPECT_TRUE(ends(m3d("run", llama), 2, {"unknown position \"rope\"", "its plugin is missing"}));
  fs::create_directory(folder / "moved/lib/m3d/site-plugins");
  fs::copy(build_dir() / "tests/faulty/SOUND", folder / "moved/lib/m3d/site-plugins/halving");
  EXPECT_TRUE(ends(m3d("plan", {"schedule=halving"}), 0));
  fs::remove_all(folder / "moved/lib/m3d/plugins/logger/console");
  EXPECT_TRUE(ends(m3d("run"), 2, {"unknown logger \"console\""}));
  EXPECT_TRUE(ends(m3d("run", {"run.loggers=jsonl"}), 0));
  fs::remove_all(folder / "moved/lib");
  EXPECT_TRUE(ends(m3d("run"), 2, {"there are no plugins in"}));
}

TEST_F(Plugins, AnOpWithNoKernelIsExpanded) {
  EXPECT_TRUE(ends(m3d("run", {outsider(), "model.mlp=doubling", "run.dir=fused"}), 0));
  EXPECT_TRUE(ends(m3d("run", {outsider(), "model.mlp=doubling", "model.mlp.fused=false"}), 0));
  EXPECT_EQ(metric("loss", "fused"), metric("loss"));
}

TEST_F(Plugins, AKernelThatLacksAnAttributeIsPassedOver) {
  const std::string reason = "dated: it does not know the attribute \"causal\"";
  EXPECT_TRUE(ends(m3d("plan", {outsider(), "kernels.prefer=dated"}), 0, {reason}));
  EXPECT_TRUE(ends(m3d("run", {outsider(), "kernels.prefer=dated"}), 0));
  EXPECT_TRUE(ends(m3d("run", {outsider(), "kernels.ops.attention=dated"}), 2,
                   {"kernels.ops.attention asks for \"dated\"", reason}));
}

}  // namespace
}  // namespace m3d::test
