// model.from and m3d export, as a user meets them.
#include "tests/plugins/fetch/server.hpp"
#include "tests/plugins/importer/support.hpp"
#include "tests/program/project.hpp"
#include "tests/support/files.hpp"
#include "tests/support/program.hpp"
#include "tests/support/run.hpp"

namespace m3d::test {
namespace {

namespace fs = std::filesystem;
using Shapes = std::map<std::string, std::vector<int>>;
using Values = std::vector<double>;

const char* const sizes = R"("vocab_size":256,"hidden_size":4,"num_hidden_layers":1,"num_attention_heads":2,
                             "max_position_embeddings":16)";

/// Adds a weight and a bias for each module.
Shapes with_modules(Shapes shapes, const std::string& prefix, const Shapes& modules,
                    bool transposed = false) {
  for (const auto& [name, shape] : modules) {
    shapes[concat(prefix, name, ".weight")] = shape;
    shapes[concat(prefix, name, ".bias")] = {transposed ? shape.back() : shape.front()};
  }
  return shapes;
}

/// As first published: no prefix, and the causal mask among the weights.
Shapes gpt2_shapes() {
  return with_modules({{"wte.weight", {256, 4}}, {"wpe.weight", {16, 4}}, {"h.0.attn.bias", {16, 16}}}, "",
                      {{"h.0.ln_1", {4}},
                       {"h.0.attn.c_attn", {4, 12}},
                       {"h.0.attn.c_proj", {4, 4}},
                       {"h.0.ln_2", {4}},
                       {"h.0.mlp.c_fc", {4, 16}},
                       {"h.0.mlp.c_proj", {16, 4}},
                       {"ln_f", {4}}},
                      true);
}

class HuggingFace : public testing::Test {
 protected:
  HuggingFace() {
    std::string text;
    for (int i = 0; i < 200; ++i) text += i % 3 == 0 ? "One two. " : "Two one two. ";
    folder.write("text.txt", text);
    folder.write("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\none\ntwo\n.\n");
    write_model("gpt2", "", gpt2_shapes());
  }

  void write_model(const std::string& type, const std::string& keys, const Shapes& shapes) const {
    folder.write("model/config.json", concat(R"({"model_type":")", type, "\",", keys, sizes, "}"));
    folder.write("model/model.safetensors", counting_tensors(shapes));
  }

  static std::string config(const std::string& model) {
    return concat(
        "train = {steps = 2, batch = 2}\ndata = {path = 'text.txt', seq_len = 16, split = [1, 0, "
        "0]}\n[model]\n",
        model, "\n");
  }
  Tensors weights(const std::string& model) const { return TestRun(config(model), folder.path()).weights(); }
  std::string refusal_of(const std::string& model) const {
    return refusal([&] { weights(model); });
  }

  Outcome m3d(const std::vector<std::string>& arguments, const std::string& hub = "") const {
    return run_m3d(
        {arguments, folder.path(), {{hub.empty() ? "M3D_OFFLINE" : "HF_ENDPOINT", hub.empty() ? "1" : hub}}});
  }
  /// Trains a new model in runs/new.
  void train(const std::string& keys) const {
    fs::remove_all(folder / "runs");
    folder.write("new.toml", config("layers = 2\nhidden = 8\nheads = 2\n" + keys));
    const Outcome outcome = m3d({"run", "new.toml"});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }
  /// The message with which an export to "out" is refused.
  std::string export_refusal() const {
    const Outcome outcome = m3d({"export", "runs/new", "out"});
    EXPECT_EQ(outcome.status, 2);
    return outcome.err;
  }

  TempDir folder;
};

TEST_F(HuggingFace, Gpt2IsTransposedAndSplitByMatrix) {
  Tensors all = weights("from = 'model'");
  EXPECT_EQ(all["blocks.0.attention.key.weight"],
            (Values{5, 17, 29, 41, 6, 18, 30, 42, 7, 19, 31, 43, 8, 20, 32, 44}));
  EXPECT_EQ(all["blocks.0.attention.value.bias"], (Values{9, 10, 11, 12}));
  EXPECT_EQ(all["blocks.0.mlp.up.weight"].at(4 * 2 + 1), 1 + 16 * 1 + 2);
}

TEST_F(HuggingFace, NeoxIsSplitByHead) {
  write_model(
      "gpt_neox", R"("intermediate_size":6,"rotary_pct":1,)",
      with_modules({{"gpt_neox.embed_in.weight", {256, 4}}, {"embed_out.weight", {256, 4}}}, "gpt_neox.",
                   {{"layers.0.input_layernorm", {4}},
                    {"layers.0.post_attention_layernorm", {4}},
                    {"layers.0.attention.query_key_value", {12, 4}},
                    {"layers.0.attention.dense", {4, 4}},
                    {"layers.0.mlp.dense_h_to_4h", {6, 4}},
                    {"layers.0.mlp.dense_4h_to_h", {4, 6}},
                    {"final_layer_norm", {4}}}));
  Tensors all = weights("from = 'model'");
  EXPECT_EQ(all["blocks.0.attention.key.bias"], (Values{3, 4, 9, 10}));
  EXPECT_EQ(all["blocks.0.attention.query.weight"],
            (Values{1, 2, 3, 4, 5, 6, 7, 8, 25, 26, 27, 28, 29, 30, 31, 32}));
}

TEST_F(HuggingFace, AnOldBertWithoutHeadsLoadsAndItsHeadsStartAfresh) {
  Shapes shapes = with_modules({{"embeddings.word_embeddings.weight", {256, 4}},
                                {"embeddings.position_embeddings.weight", {16, 4}},
                                {"embeddings.token_type_embeddings.weight", {2, 4}},
                                {"classifier.weight", {3, 4}}},
                               "encoder.layer.0.",
                               {{"attention.self.query", {4, 4}},
                                {"attention.self.key", {4, 4}},
                                {"attention.self.value", {4, 4}},
                                {"attention.output.dense", {4, 4}},
                                {"intermediate.dense", {6, 4}},
                                {"output.dense", {4, 6}}});
  for (const char* norm : {"embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"}) {
    shapes[concat(norm, ".LayerNorm.gamma")] = shapes[concat(norm, ".LayerNorm.beta")] = {4};
  }
  write_model("bert", R"("intermediate_size":6,)", shapes);
  fs::copy(folder / "words/vocab.txt", folder / "model");
  Tensors all = weights("from = 'model'");
  EXPECT_EQ(all["embedding_norm.gain"], (Values{1, 2, 3, 4}));
  EXPECT_EQ(all["head.norm.gain"], (Values{1, 1, 1, 1}));
}

TEST_F(HuggingFace, TheUserMayUntieTheEmbeddings) {
  Tensors all = weights("from = 'model'\ntie_embeddings = false");
  EXPECT_EQ(all.at("output_embedding"), all.at("token_embedding"));
}

TEST_F(HuggingFace, PlanningRefusesASizeThatTheSourceContradicts) {
  folder.write("other.toml", config("from = 'model'\nheads = 1"));
  const Outcome outcome = m3d({"plan", "other.toml"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_TRUE(mentions(outcome.err, "model.heads is 1, but"));
}

TEST_F(HuggingFace, AModelThatDisagreesWithItsSourceIsRefusedInTheUsersTerms) {
  EXPECT_TRUE(mentions(refusal_of("from = 'model'\nheads = 1"), "train.toml:5: model.heads is 1, but"));
  EXPECT_TRUE(mentions(refusal_of("from = 'model'\nvocab = 300"), "model.vocab is 300, but"));
  EXPECT_TRUE(
      mentions(refusal_of("from = 'model'\nactivation = 'swiglu'"), "no weights for blocks.0.mlp.gate"));
  EXPECT_TRUE(
      mentions(refusal_of("from = 'model'\nbias = false"), "no place for: transformer.h.0.attn.c_attn.bias"));
  EXPECT_TRUE(mentions(refusal_of("from = 'words'"), "neither a config.json nor an m3d checkpoint"));
  EXPECT_TRUE(mentions(refusal_of("from = './absent'"), "No such file"));
}

TEST_F(HuggingFace, WeightsThatDisagreeWithTheirConfigAreRefused) {
  Shapes shapes = gpt2_shapes();
  shapes["h.0.mlp.c_fc.weight"] = {16, 4};
  write_model("gpt2", "", shapes);
  EXPECT_TRUE(
      mentions(refusal_of("from = 'model'"), "c_fc.weight is [16, 4], but config.json makes it [4, 16]"));
  shapes = gpt2_shapes();
  shapes.erase("ln_f.bias");
  write_model("gpt2", "", shapes);
  EXPECT_TRUE(mentions(refusal_of("from = 'model'"), "lacks the tensor transformer.ln_f.bias"));
  shapes = gpt2_shapes();
  shapes["lm_head.weight"] = {4, 256};
  write_model("gpt2", "", shapes);
  EXPECT_TRUE(mentions(refusal_of("from = 'model'"), "lm_head.weight is [4, 256], but config.json makes it"));
}

TEST_F(HuggingFace, AModelThatWasSavedWithoutItsTokenizerDoesNotReadBytesUnasked) {
  Shapes shapes = gpt2_shapes();
  shapes["wte.weight"] = {300, 4};
  write_model("gpt2", "", shapes);
  std::string described = read_file(folder / "model/config.json");
  folder.write("model/config.json", described.replace(described.find("256"), 3, "300"));
  EXPECT_TRUE(mentions(refusal_of("from = 'model'"), "has no tokenizer for its 300 tokens"));
  EXPECT_FALSE(weights("from = 'model'\n[tokenizer]\ntype = 'bytes'").empty());
}

TEST_F(HuggingFace, TwoDropoutRatesNeedTheUsersChoice) {
  write_model("gpt2", R"("embd_pdrop":0,)", gpt2_shapes());
  EXPECT_TRUE(mentions(refusal_of("from = 'model'"), "embd_pdrop differs from resid_pdrop"));
  EXPECT_FALSE(weights("from = 'model'\nhidden_dropout = 0.1").empty());
}

TEST_F(HuggingFace, PlanningFetchesNoWeightsAndTrainingDoes) {
  const Server hub([&](const HttpRequest& request, std::size_t /*count*/) {
    const fs::path file = folder / "model" / fs::path(request.target).filename();
    return exists(file) ? serve(request, read_file(file)) : Reply{404};
  });
  folder.write("hub.toml", config("from = 'owner/tiny'"));
  const fs::path weights_file = folder / "cache/hub/owner--tiny@main/model.safetensors";
  const Outcome planned = m3d({"plan", "hub.toml"}, hub.url());
  EXPECT_EQ(planned.status, 0) << planned.err;
  EXPECT_FALSE(exists(weights_file));
  const Outcome trained = m3d({"run", "hub.toml"}, hub.url());
  EXPECT_EQ(trained.status, 0) << trained.err;
  EXPECT_TRUE(exists(weights_file));
}

TEST_F(HuggingFace, AnExportOfEachFamilyComputesWhatItsRunDoes) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"", "GPT2LMHeadModel"},
      {"bias = false\nposition = 'none'\ntie_embeddings = false", "GPT2LMHeadModel"},
      {"block = 'parallel'\nposition = {type = 'rope', fraction = 0.5}", "GPTNeoXForCausalLM"},
      {"position = 'rope'\nnormalizer = 'rmsnorm'\nactivation = 'swiglu'\nkv_heads = 1", "LlamaForCausalLM"},
      {"type = 'bert'\n[tokenizer]\npath = 'words'", "BertForPreTraining"}};
  for (const auto& [keys, architecture] : cases) {
    SCOPED_TRACE(keys);
    train(keys);
    const Outcome outcome = m3d({"export", "runs/new", "out"});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_TRUE(mentions(read_file(folder / "out/config.json"), architecture));
    TestRun saved(config("from = 'runs/new'"), folder.path());
    TestRun exported(config("from = 'out'"), folder.path(), {"run.dir=" + (folder / "second").string()});
    Tensors all = exported.weights();
    for (const auto& [path, values] : saved.weights()) EXPECT_EQ(all[path], values) << path;
    EXPECT_NEAR(exported.steps(1)[0], saved.steps(1)[0], 1e-6);
  }
}

TEST_F(HuggingFace, ABertKeepsItsSentenceTaskThroughRunsAndExports) {
  std::string documents;
  for (int i = 0; i < 40; ++i)
    documents +=
        i % 2 == 0 ? "{\"text\": \"One. One one. One. One.\"}\n" : "{\"text\": \"Two. Two. Two two.\"}\n";
  folder.write("documents.jsonl", documents);
  const auto run = [&](std::vector<std::string> words, const std::string& model, const char* task) {
    folder.write("bert.toml", config(model));
    words.insert(words.end(), {"bert.toml", "--set", "data.path=documents.jsonl"});
    if (task != nullptr) words.insert(words.end(), {"--set", concat("data.sentence_task=", task)});
    const Outcome outcome = m3d(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  };
  const std::string fresh =
      "type = 'bert'\nlayers = 1\nhidden = 4\nheads = 2\n[tokenizer]\npath = 'words'\n[run]\ndir = 'runs/";
  for (const auto& [task, other] : {std::pair{"next", "order"}, std::pair{"order", "next"}}) {
    SCOPED_TRACE(task);
    run({"run"}, concat(fresh, task, "'"), task);
    ASSERT_EQ(m3d({"export", concat("runs/", task), task}).status, 0);
    // The export of a run that predicts the next sentence is as Google's BERT, which has no such key.
    EXPECT_EQ(static_cast<bool>(mentions(read_file(folder / task / "config.json"), "sentence_task")),
              task == std::string("order"));
    for (const std::string& from : {concat("from = '", task, "'"), concat("from = 'runs/", task, "'")}) {
      const std::string samples = run({"data", "samples"}, from, nullptr);
      EXPECT_EQ(samples, run({"data", "samples"}, from, task));
      EXPECT_NE(samples, run({"data", "samples"}, from, other));
    }
  }
}

TEST_F(HuggingFace, ABertWithoutBiasesOrTheSentenceTaskKeepsItsMaskedLmHead) {
  train("type = 'bert'\nbias = false\n[tokenizer]\npath = 'words'\n[task]\nsentence_loss = false");
  EXPECT_TRUE(mentions(m3d({"export", "runs/new", "out"}).err, "as BertForMaskedLM"));
}

TEST_F(HuggingFace, AnExportKeepsTheTokenThatBeginsAText) {
  for (const char* token : {R"("[CLS]")", R"({"content":"[CLS]"})"}) {
    folder.write("words/tokenizer_config.json", concat(R"({"eos_token":"[SEP]","bos_token":)", token, "}"));
    train("[tokenizer]\npath = 'words'");
    ASSERT_EQ(m3d({"export", "runs/new", "out"}).status, 0);
    EXPECT_TRUE(mentions(read_file(folder / "out/config.json"), R"("bos_token_id": 2,)"));
    EXPECT_TRUE(mentions(read_file(folder / "out/config.json"), R"("eos_token_id": 3,)"));
  }
}

TEST_F(HuggingFace, TheReadmesModelCanBeExported) {
  const std::string readme = read_file(source_dir() / "README.md");
  const std::size_t start = readme.find("[model]");
  folder.write("new.toml", readme.substr(start, readme.find("```", start) - start));
  const Outcome trained = m3d({"run", "new.toml", "--until", "1", "--set", "model.hidden=16", "--set",
                               "data.path=text.txt", "--set", "data.seq_len=16"});
  ASSERT_EQ(trained.status, 0) << trained.err;
  const Outcome exported = m3d({"export", "runs/new", "out"});
  EXPECT_EQ(exported.status, 0) << exported.err;
}

TEST_F(HuggingFace, AModelWithNoHuggingFaceFormIsRefusedByOption) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"block = 'normformer'", "model.block = \"normformer\""},
      {"position = 'alibi'", "model.position = \"alibi\""},
      {"position = {type = 'rope', interleaved = true}", "model.position.interleaved = true"},
      {"headscale = true", "model.headscale = true"},
      {"kv_heads = 1", "model.kv_heads = 1"},
      {"activation = 'swiglu'", "model.activation = \"swiglu\""},
      {"type = 'bert'\nblock = 'pre_ln'\n[tokenizer]\npath = 'words'", "model.block = \"pre_ln\""}};
  for (const auto& [keys, named] : cases) {
    train(keys);
    EXPECT_TRUE(mentions(export_refusal(), named));
    EXPECT_FALSE(exists(folder / "out"));
  }
}

TEST_F(HuggingFace, AnExportReplacesOnlyAnEarlierExport) {
  train("");
  folder.write("out/README.md", "mine");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(m3d({"export", "runs/new", "out"}).status, 0);
  EXPECT_EQ(read_file(folder / "out/README.md"), "mine");
  folder.write("out/config.json", "edited");
  EXPECT_TRUE(mentions(export_refusal(), "config.json: m3d export did not write this file"));
  fs::remove(folder / "out/.m3d-export");
  EXPECT_TRUE(mentions(export_refusal(), "config.json: m3d export did not write this file"));
  EXPECT_EQ(read_file(folder / "out/config.json"), "edited");
}

TEST_F(HuggingFace, AnExportInARunsFolderDoesNotHideNewerCheckpoints) {
  train("");
  EXPECT_TRUE(mentions(m3d({"export", "new.toml", "out"}).err, "new.toml: this is a file"));
  ASSERT_EQ(m3d({"export", "runs/new", "runs/new"}).status, 0);
  ASSERT_EQ(m3d({"run", "new.toml", "--set", "train.steps=4"}).status, 0);
  EXPECT_TRUE(weights("from = 'runs/new'") == weights("from = 'runs/new/checkpoints/step-4'"));
}

TEST_F(HuggingFace, ARunOnIndexedDataExportsNoTokenizer) {
  train("");
  ASSERT_EQ(m3d({"export", "runs/new", "out"}).status, 0);
  ASSERT_EQ(m3d({"data", "tokenize", "text.txt", "--tokenizer", "bytes", "--output", "ids"}).status, 0);
  ASSERT_EQ(m3d({"run", "new.toml", "--set", "run.dir=runs/ids", "--set", "data.type=indexed", "--set",
                 "data.path=ids", "--set", "model.vocab=256"})
                .status,
            0);
  EXPECT_TRUE(exists(folder / "out/tokenizer.json"));
  EXPECT_TRUE(mentions(m3d({"export", "runs/ids", "out"}).err, "without a tokenizer"));
  EXPECT_FALSE(exists(folder / "out/tokenizer.json"));
}

TEST_F(HuggingFace, AThirdPartysTokenizerIsExportedIfItWritesItsFiles) {
  const auto export_with = [&](const std::string& tokenizer) {
    const std::string plugins = build_dir() / "tests/plugins/importer/plugins";
    train(concat("[plugins]\npaths = ['", plugins, "']\n[tokenizer]\n", tokenizer));
    return run_m3d({{"export", "runs/new", "out"}, folder.path(), {{"M3D_PLUGIN_PATH", plugins}}});
  };
  EXPECT_TRUE(
      ends(export_with("type = 'letters'"), 2, {"tokenizer.type = \"letters\"", "no Hugging Face form"}));
  EXPECT_TRUE(
      ends(export_with("type = 'exported_letters'\nfile = '../config.json'"), 1, {"\"../config.json\""}));
  EXPECT_FALSE(exists(folder / "out"));
  ASSERT_TRUE(ends(export_with("type = 'exported_letters'"), 0));
  EXPECT_EQ(read_file(folder / "out/vocab.txt"), "letters");
  EXPECT_TRUE(mentions(read_file(folder / "out/config.json"), R"("bos_token_id": 5,)"));
  EXPECT_TRUE(mentions(read_file(folder / "out/config.json"), R"("pad_token_id": 7,)"));
  EXPECT_TRUE(mentions(export_refusal(), "M3D_PLUGIN_PATH"));
}

TEST_F(HuggingFace, AChangedTokenizerIsNotExported) {
  train("[tokenizer]\npath = 'words'");
  folder.write("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ntwo\none\n.\n");
  EXPECT_TRUE(mentions(export_refusal(), "the tokenizer has changed since the run"));
}

TEST_F(HuggingFace, ARunIsNotContinuedWithOtherTokenIdsInSilence) {
  train("[tokenizer]\npath = 'words'");
  folder.write("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ntwo\none\n.\n");
  EXPECT_TRUE(mentions(refusal_of("from = 'runs/new'"), "words, which has changed since"));
  folder.write("own.toml", config("from = 'runs/new'\n[tokenizer]\npath = 'words/vocab.txt'"));
  const Outcome outcome = m3d({"run", "own.toml"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(mentions(outcome.err, "this is not the tokenizer that runs/new was trained with"));
}

}  // namespace
}  // namespace m3d::test
