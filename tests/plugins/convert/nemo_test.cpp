// NeMo's YAML files, with their interpolations.

#include "tests/plugins/convert/convert.hpp"

namespace m3d::test {
namespace {

using testing::HasSubstr;

/// All that m3d cannot do of the two real files.
const auto its_time_limit_and_best_checkpoints = testing::MatchesRegex(
    "\n# CHANGES THE RESULT\n[^\n]*trainer.max_time[^\n]*\n[^\n]*not the best by val_loss");

TEST_F(Convert, RealNemoGpt) {
  M3D_NEEDS_TEST_DATA();
  convert({data_file("configs/nemo/gpt3-126m.yaml"), "--define", "data_dir=/pile"});
  expect(
      "run.precision=bf16 model.ffn_hidden=3072 model.hidden_dropout=0.2 model.init_std=0.023 "
      "data.type=blend "
      "tokenizer.merges=/pile/bpe/merges.txt data.split=[99990,8,2] train.batch=256 train.steps=600000 "
      "schedule.warmup_steps=636 schedule.decay_steps=500000 parallel.sharding=zero1 checkpoint.every=2000");
  EXPECT_THAT(result.out, HasSubstr(R"(weight = 0.0334, path = "/pile/my-gpt3_29_text_document")"));
  EXPECT_THAT(result.out, HasSubstr("run it on 64 ranks"));
  EXPECT_EQ(notes("UNKNOWN") + notes("CONFLICTS"), "");
  EXPECT_THAT(notes("CHANGES"), its_time_limit_and_best_checkpoints);
  EXPECT_EQ(planned_parameters("--ranks 64"), gpt_parameters(12, 768, 50304, 2048));
}

TEST_F(Convert, RealNemoBert) {
  M3D_NEEDS_TEST_DATA();
  convert(Words{data_file("configs/nemo/bert-110m.yaml")});
  expect(
      "model.type=bert model.block=pre_ln model.max_positions=512 model.attention_dropout=0.1 "
      "task.sentence_loss=false optimizer.betas=[0.9,0.98] schedule.decay_steps=11500000 "
      "data.mask_probability=0.15");
  EXPECT_THAT(notes("TO SUPPLY"), HasSubstr("${data_dir} is not defined"));
  EXPECT_EQ(notes("UNKNOWN") + notes("CONFLICTS"), "");
  EXPECT_THAT(notes("CHANGES"), its_time_limit_and_best_checkpoints);
  // BERT-base, with 70 rows of padding, and without the token types, the pooler and the sentence head.
  EXPECT_EQ(planned_parameters(), 110'106'428 + 70 * 769 - 2 * 768 - 769 * 768 - 2 * 769);
}

TEST_F(Convert, InterpolationsAndAliasesResolve) {
  folder.write("a.yaml", R"(run: &shared {num_layers: 6, hidden_size: 1}
trainer:
  max_steps: ${divide_ceil:${run.num_layers}0, 7}
  gradient_clip_val: ${oc.env:CLIP,0.25}
model:
  <<: *shared
  hidden_size: 96
  num_attention_heads: ${training.model.num_layers}
  ffn_hidden_size: ${multiply:${sum:1,2}, ${.hidden_size}}
  global_batch_size: ${batch}
  data:
    seq_length: ${..hidden_size}
    data_prefix: ${oc.env:ROOT}/\${kept}_${model.num_layers}
)");
  convert("a.yaml --define ROOT=/r");
  expect(
      "train.steps=9 train.clip_norm=0.25 model.layers=6 model.hidden=96 model.heads=6 model.ffn_hidden=288 "
      "data.seq_len=96 data.path=/r/${kept}_6 train.batch=absent");
  EXPECT_THAT(notes("TO SUPPLY"),
              HasSubstr("a.yaml:10: model.global_batch_size = ${batch}: ${batch} is not defined"));
}

}  // namespace
}  // namespace m3d::test
