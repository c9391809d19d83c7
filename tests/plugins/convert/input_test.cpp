// Files in any encoding, damaged ones and hostile ones.

#include <cmath>
#include <numbers>

#include "tests/plugins/convert/convert.hpp"

namespace m3d::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST_F(Convert, TheResultTrainsAndUsersTextStaysText) {
  const std::string prefix = "a\"b\\c\n[x] # \xC3\xA9";
  folder.write("text.txt", std::string(4000, 'x'));
  const Outcome tokenized = m3d({"data", "tokenize", "text.txt", "--tokenizer", "bytes", "--output", prefix});
  ASSERT_EQ(tokenized.status, 0) << tokenized.err;
  folder.write("ds\n[run].json",
               R"({"gradient_clipping": 1, "a\nb = \u001b[": "c\n[d]", "e": "\ud83d\ude00"})");
  Words line = words(small_gpt +
                         "--train-iters 4 --lr-decay-style cosine --lr-warmup-iters 1 --min-lr 0.001 "
                         "--vocab-size 256 --split 1",
                     {"ds\n[run].json", "--"});
  line.insert(line.end(), {"--data-path", prefix});
  convert(line);
  EXPECT_THAT(result.out + result.err, Not(HasSubstr("\x1b")));
  EXPECT_THAT(result.out, HasSubstr("e = \xF0\x9F\x98\x80"));
  expect("eval.every=0");

  const Outcome run = m3d({"run", "train.toml"});
  ASSERT_EQ(run.status, 0) << run.err;
  const std::string metrics = read_file(folder / "runs/train/metrics.jsonl");
  // Megatron's rate once 3 steps are done.
  EXPECT_NEAR(std::stod(metrics.substr(metrics.rfind("\"lr\":") + 5)),
              0.001 + 0.009 * (1 + std::cos(std::numbers::pi * 2 / 3)) / 2, 1e-12);
}

TEST_F(Convert, AFileJustWorksHoweverItWasSaved) {
  const std::string plain = "{\n\"train_batch_size\": 1000,\n\"bf16\": {\"enabled\": true}\n}\n";
  std::string wide = "\xFF\xFE";
  for (const char c : plain) wide += std::string{c, '\0'};
  folder.write("config", plain);
  convert("config");
  expect("train.batch=1000 run.precision=bf16");
  const std::string expected = result.out;
  for (const std::string& text :
       {wide, "\xEF\xBB\xBF" + plain,
        std::string("{\r\n\t\"train_batch_size\":1e3,\r\n\t\"bf16\":{\"enabled\":true}}"),
        std::string(
            "// it's\n{\"train_batch_size\": \"1000\", /* \"a\" */ \"bf16\": {\"enabled\": True,}, // b\n}"),
        std::string("---\ntrain_batch_size: 1_000\nbf16:\n  enabled: yes\n")}) {
    folder.write("config", text);
    convert("config");
    EXPECT_EQ(result.out, expected) << text;
  }
}

TEST_F(Convert, BadInputNamesTheFileTheLineAndTheCause) {
  expect_file_refused("seq_length: 8\nnum_layers: 1.5\n", "f:2: num_layers = 1.5: must be a whole number");
  expect_file_refused("{\"fp16\":\n{\"enabled\": 7}}", "f:2: fp16.enabled = 7: must be true or false");
  expect_file_refused("num_layers: 1\noptimizer: Adam\n", "f:2: optimizer = Adam: must be a table");
  expect_file_refused("optimizer: {params: {betas: 0.9}}",
                      "f:1: optimizer.params.betas = 0.9: must be a list of 2");
  expect_file_refused("{\"train_batch_size\": 1,\n\"fp16\": {",
                      "f:2: not valid YAML or JSON: a comma or a closing }");
  expect_file_refused("model:\n\tnum_layers: 1\n",
                      "f:2: not valid YAML or JSON: YAML is indented with spaces");
  expect_file_refused("num_layers: 1\n---\nnum_layers: 2\n", "f:3: a second document");
  expect_file_refused("model:\n  num_layers: ${a\n", "f:2: model.num_layers = ${a: a ${ is not closed");
  expect_file_refused("model:\n  num_layers: ${int_div:1,0}\n", "divides by zero");
  expect_file_refused("", "f:1: is empty");
  expect_file_refused(",", "f:1:");
  expect_file_refused("colour: red\n", "f:1: colour = red: neither this key nor any other");
  expect_file_refused("#!/bin/bash\n", "f:1: is a script");
  expect_file_refused(R"({"model_type": "gpt2", "hidden_size": 8})", "model.from");
  expect_refusal("missing.yml", "missing.yml: cannot be read");
  expect_refusal("", "give a config");
  expect_refusal("-- --lr fast", "flags: --lr = fast: must be a number");
  expect_refusal("-- --data-path 0.5 a 0.5", "must be pairs of a weight and a path");
  expect_refusal("--set model.layer=2 -- --lr 1", "did you mean \"model.layers\"?");
}

TEST_F(Convert, InputPastTheLimitsIsRefused) {
  std::string aliases = "a0: &a0 [x, x]\n";
  std::string doubling = "model: {num_layers: 1}\na0: xx\n";
  std::string chain = "model: {num_layers: 1}\n";
  for (int i = 1; i < 100; ++i) {
    const std::string name = "a" + std::to_string(i);
    const std::string last = "a" + std::to_string(i - 1);
    aliases.append(name).append(": &").append(name).append(" [*").append(last).append(", *").append(last) +=
        "]\n";
    doubling.append(name).append(": ${").append(last).append("}${").append(last) += "}\n";
    chain.append(last).append(": ${").append(name) += "}\n";
  }
  expect_file_refused(aliases, "with its aliases expanded, the file has over 100000 values");
  expect_file_refused(doubling, "expands to over 4 MiB");
  expect_file_refused(chain, "nested over 64 deep");
  expect_file_refused("a: &a [*a]\n", "f:1: an alias refers to the value that holds it");
  expect_file_refused("a: " + std::string(100'000, '['), "f:1: values are nested more than 32 deep");
  expect_file_refused("model:\n  num_layers: ${.seed}\n  seed: ${model.num_layers}\n",
                      "f:2: model.num_layers = ${.seed}: its ${...} leads back to itself");
  expect_file_refused(std::string((1 << 20) + 1, ' '), "f: the file is larger than the limit of 1 MiB");
}

}  // namespace
}  // namespace m3d::test
