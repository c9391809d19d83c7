// A converted run saves, keeps and holds out what its source would, or the difference is reported.

#include "tests/plugins/convert/convert.hpp"

namespace m3d::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class SameRun : public Convert {
 protected:
  void neox(const std::string& more) {
    folder.write("a.yml", small_neox + more);
    convert("a.yml --ranks 1");
  }
  void megatron(const std::string& more) { convert("--" + small_gpt + "--train-iters 1000 " + more); }
  /// `more` has dotted keys.
  void nemo(const std::string& more) {
    folder.write("a.yaml",
                 "trainer.max_steps: 100\nmodel.num_layers: 2\nmodel.data.data_prefix: [corpus]\n" + more);
    convert("a.yaml");
  }
  void deepspeed(const std::string& more) {
    folder.write("a.yaml", "train_batch_size: 8\n" + more);
    convert("a.yaml");
  }
};

// The steps are those for which GPT-NeoX's is_save_iter() returns true.
TEST_F(SameRun, NeoxSavesAtPowersAndAtListedSteps) {
  neox("checkpoint_scale: log\ncheckpoint_factor: 2\n");
  expect("checkpoint.every=0 checkpoint.at=[1,2,4,8,16,32,64,128,256,512] checkpoint.keep=1000000");
  EXPECT_GT(planned_parameters(), 0);
  neox("checkpoint-factor: 1.5\ncheckpoint-scale: log\nkeep-last-n-checkpoints: 4\n");
  expect("checkpoint.at=[1,2,3,5,7,11,17,25,38,57,86,129,194,291,437,656,985] checkpoint.keep=4");
  neox("checkpoint_scale: log\ncheckpoint_factor: 10\nextra_save_iters: [5, 100, 7]\n");
  expect("checkpoint.every=0 checkpoint.at=[1,5,7,10,100,1000]");
  neox("extra_save_iters: [30]\n");
  expect("checkpoint.every=0 checkpoint.at=[30] checkpoint.keep=1000000");
  EXPECT_EQ(notes("CHANGES"), "");

  neox("checkpoint_scale: linear\ncheckpoint_factor: 100\nextra_save_iters: [0, 1, 2]\n");
  expect("checkpoint.every=100 checkpoint.at=[1,2]");
  EXPECT_THAT(notes("CHANGES"), HasSubstr("saves no step 0"));
  neox("extra_save_iters: [0]\n");
  expect("checkpoint.every=0 checkpoint.at=[1000]");
}

TEST_F(SameRun, AFactorThatGivesNoScaleIsRefused) {
  for (const char* factor : {"1", "0.5", "1.0000001"})
    expect_file_refused(small_neox + "checkpoint_scale: log\ncheckpoint_factor: " + factor,
                        "must be above 1");
  expect_file_refused(small_neox + "checkpoint_factor: 2.5",
                      "f:8: checkpoint_factor = 2.5: makes checkpoint.every");
}

TEST_F(SameRun, MegatronKeepsTheNewestAndItsRetainedCheckpoints) {
  megatron("--save-interval 50 --save-retain-interval 200");
  expect("checkpoint.every=50 checkpoint.keep=1 checkpoint.keep_every=200");
  EXPECT_GT(planned_parameters(), 0);
  megatron("--save-interval 100 --non-persistent-save-interval 20 --non-persistent-ckpt-type global");
  expect("checkpoint.every=20 checkpoint.keep=1 checkpoint.keep_every=100");
  EXPECT_EQ(notes("CHANGES"), "");
  megatron("--save-interval 100 --non-persistent-save-interval 30");
  expect("checkpoint.every=100 checkpoint.keep=1000000");
  EXPECT_THAT(notes("CHANGES"), HasSubstr("--non-persistent-save-interval"));
}

TEST_F(SameRun, NemoSavesByItsCallback) {
  const std::string callback = "trainer.val_check_interval: 10\nexp_manager.checkpoint_callback_params: ";
  nemo(callback + "{every_n_train_steps: 25, save_top_k: 5, monitor: step, mode: max}");
  expect("eval.every=10 checkpoint.every=25 checkpoint.keep=5");
  EXPECT_EQ(notes("CHANGES") + notes("CONFLICTS"), "");
  nemo(callback + "{save_top_k: 5}");
  expect("checkpoint.every=10 checkpoint.keep=5");
  EXPECT_THAT(notes("CHANGES"), HasSubstr("not the best by val_loss"));
  nemo(callback + "{save_top_k: 0}");
  expect("checkpoint.keep=1");
  nemo(callback + "{every_n_train_steps: 25}\nexp_manager.create_checkpoint_callback: false");
  expect("checkpoint.every=0");
}

TEST_F(SameRun, EachToolsSplitCountsDocumentsWithItsRounding) {
  megatron("");
  expect("data.split_by=documents");
  for (const char* older :
       {"--data-impl mmap", "--deepspeed", "--DDP-impl local", "--model-parallel-size 1"}) {
    megatron(older);
    expect("data.split_by=documents_legacy");
  }
  neox("");
  expect("data.split_by=documents_legacy");
  nemo("model.data.data_impl: mmap");
  expect("data.split_by=documents");
  for (const char* older : {"model.data.legacy_dataset: true", "model.bert_binary_head: true"}) {
    nemo(older);
    expect("data.split_by=documents_legacy");
  }
  megatron("--train-data-path a --valid-data-path b");
  expect("data.split_by=absent");
}

TEST_F(SameRun, HeldOutCorporaCarryOverOrAreReported) {
  const std::string two = "train_data_paths: [a, b]\nvalid_data_paths: [c, d]\n";
  for (const char* alike : {"", "train_data_weights: [3, 1]\nvalid_data_weights: [0.75, 0.25]"}) {
    neox(two + alike);
    EXPECT_EQ(notes("CHANGES"), "");
  }
  for (const char* unlike : {"valid_data_weights: [3, 1]", "train_data_weights: [3, 1]"}) {
    neox(two + unlike);
    EXPECT_THAT(notes("CHANGES"), HasSubstr("the weight of the training corpus"));
  }
  megatron("--train-data-path 3 a 1 b --valid-data-path 1 c 1 d");
  EXPECT_THAT(notes("CHANGES"), HasSubstr("the weight of the training corpus"));
  megatron("--train-data-path 3 a 1 b --valid-data-path c");
  EXPECT_THAT(result.out, AllOf(HasSubstr(R"(path = "a", valid = "c" })"), HasSubstr(R"(path = "b" })")));
  EXPECT_EQ(notes("CHANGES"), "");
  neox("train_data_paths: [a]\nvalid_data_paths: [a]\n");
  expect("data.path=a data.valid=absent eval.every=0");
  EXPECT_THAT(notes("CHANGES"), HasSubstr("never scores a corpus that it trains on"));
}

TEST_F(SameRun, NemosOwnPrecisionClassAndShareOfValidationCarryOver) {
  nemo(
      "model.precision: bf16\ntrainer.limit_val_batches: 1.0\n"
      "model.target: nemo.collections.nlp.models.language_modeling.megatron_bert_model.MegatronBertModel");
  expect("run.precision=bf16 eval.batches=1000000000 model.type=bert");
  nemo("trainer.limit_val_batches: 1\nmodel.name: ''\nmodel.optim.grad_sync_dtype: fp32");
  expect("eval.batches=1");
  EXPECT_EQ(notes("CHANGES"), "");
}

TEST_F(SameRun, KeysWithAnEffectThatM3dLacksAreReported) {
  const auto expect_reported = [&](const Words& settings) {
    for (const std::string& setting : settings)
      EXPECT_THAT(notes("CHANGES"), HasSubstr(setting.substr(0, setting.find_first_of(": "))));
  };
  const auto joined = [](const Words& settings) {
    std::string text;
    for (const std::string& setting : settings) text += setting + "\n";
    return text;
  };
  const Words flags{
      "--no-save-optim",         "--no-load-rng",         "--ckpt-step 5",
      "--exit-interval 7",       "--fp8-hybrid",          "--use-checkpoint-opt-param-scheduler",
      "--fp16-lm-cross-entropy", "--grad-reduce-in-bf16", "--muon-scalar-optimizer lion",
      "--muon-no-split-qkv",     "--moe-token-dropping",  "--dataloader-type external"};
  megatron(joined(flags));
  expect_reported(flags);
  const Words of_neox{"iteration: 5", "no_load_optim: true", "exit_interval: 7", "s3_path: bucket",
                      "fp16_lm_cross_entropy: true"};
  neox(joined(of_neox));
  expect_reported(of_neox);
  const Words of_nemo{
      "exp_manager.ema.enable: true",          "exp_manager.create_early_stopping_callback: true",
      "exp_manager.resume_from_checkpoint: a", "exp_manager.checkpoint_callback_params.save_last: false",
      "trainer.val_check_interval: 0.5",       "trainer.limit_val_batches: 0.1",
      "model.name: megatron_falcon_gpt",       "model.target: T5",
      "model.optim.grad_sync_dtype: bf16"};
  nemo(joined(of_nemo));
  expect_reported(of_nemo);
  const Words of_deepspeed{"data_types.grad_accum_dtype: bf16", "communication_data_type: fp16",
                           "autotuning.enabled: true",          "dataloader_drop_last: true",
                           "bf16.check_grad_overflow: true",    "nebula.enabled: true"};
  deepspeed(joined(of_deepspeed));
  expect_reported(of_deepspeed);
}

}  // namespace
}  // namespace m3d::test
