// A folder's settings, start tokens and unknown bytes against Transformers, and what an export keeps of them.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "fixtures.hpp"
#include "tests/support/program.hpp"

namespace m3d::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* as_they_are = "settings = false";

Ids start_of(const Loaded& tokenizer) {
  const Vocabulary known = tokenizer->vocabulary();
  return {known.start_ids().begin(), known.start_ids().end()};
}

void expect_success(const Outcome& outcome) { EXPECT_EQ(outcome.status, 0) << outcome.err; }

/// Trains for one step with the tokenizer at `path`, and exports to `folder`/out.
void train_and_export(TempDir& folder, const std::filesystem::path& path, const std::string& option = "") {
  std::string text;
  while (text.size() < 2000) text += "the ";
  folder.write("text.txt", text);
  folder.write("train.toml",
               concat("model = { layers = 1, hidden = 8, heads = 1 }\n",
                      "data = { path = 'text.txt', seq_len = 4 }\ntrain = { steps = 1, batch = 1 }\n",
                      "run.threads = 1\n[tokenizer]\npath = '", path.string(), "'\n", option));
  expect_success(run_m3d({{"run", "train.toml"}, folder.path()}));
  expect_success(run_m3d({{"export", "runs/train", "out"}, folder.path()}));
}

nlohmann::json exported_config(const TempDir& folder) {
  return nlohmann::json::parse(read_file(folder / "out/tokenizer_config.json"));
}

void expect_facts(const Loaded& tokenizer, const FolderFacts& facts) {
  EXPECT_EQ(digest_of(encode_all(tokenizer, random_texts())), facts.ids);
  EXPECT_EQ(start_of(tokenizer), facts.start);
  EXPECT_EQ(tokenizer->vocabulary().count, facts.count);
  EXPECT_EQ(tokenizer->vocabulary().padding, facts.padding);
  if (facts.end >= 0) {
    EXPECT_EQ(tokenizer->vocabulary().end_of_document, facts.end);
  }
}

class Folder : public ::testing::TestWithParam<std::string> {};

TEST_P(Folder, IsReadAsTransformersReadsIt) {
  if (GetParam().starts_with("model_")) {
    M3D_NEEDS_TEST_DATA();
  }
  TempDir folder;
  const FolderFacts facts = write_folder(GetParam(), folder);
  expect_facts(Loaded(folder / "source"), facts);
}

INSTANTIATE_TEST_SUITE_P(Tokenizers, Folder, ::testing::ValuesIn(folder_names()),
                         [](const auto& each) { return each.param; });

TEST(TokenizerSettings, AClassThatCannotBeMatchedIsRefusedByName) {
  TempDir folder;
  folder.write("tokenizer.json", variant_json("unigram"));
  folder.write("config.json", R"({"model_type": "xlnet"})");
  EXPECT_THAT(refusal(folder.path()), HasSubstr("config.json: model_type = \"xlnet\" is not supported"));
  EXPECT_EQ(refusal(folder.path(), as_they_are), "accepted");
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  EXPECT_THAT(refusal(folder.path()), HasSubstr("LlamaTokenizer, which does not fit"));
}

// Transformers lists these repositories, whose settings name the wrong class.
TEST(TokenizerSettings, TheClassOfSomeRepositoriesIsPassedOver) {
  TempDir folder;
  const auto refusal_in = [&](const std::string& name) {
    folder.write(name + "/tokenizer.json", variant_json("unigram"));
    folder.write(name + "/tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
    return refusal(folder.write(name + "/config.json", "{}").parent_path());
  };
  EXPECT_EQ(refusal_in("deepseek-ai--DeepSeek-Coder-1.3b-base@main"), "accepted");
  EXPECT_THAT(refusal_in("another--deepseek-coder-1.3b-base@main"),
              HasSubstr("LlamaTokenizer, which does not fit"));
}

TEST(TokenizerSettings, ASentencePieceFileIsRefusedIfItsIdsAreUnsureOrItIsCutShort) {
  M3D_NEEDS_TEST_DATA();
  TempDir folder;
  const std::string model = read_file(data_file("tokenizers/small-sentencepiece/tokenizer.model"));
  EXPECT_THAT(refusal(folder.write("sentencepiece.bpe.model", model)), HasSubstr("shift its ids"));
  for (std::size_t size = 1000; size < 1020; ++size) {
    EXPECT_THAT(refusal(folder.write("a.model", model.substr(0, size))), HasSubstr("damaged"));
  }
}

// Release 1.0 wrote these into its checkpoints.
TEST(TokenizerSettings, FingerprintsStayWhereTheIdsDo) {
  M3D_NEEDS_TEST_DATA();
  const auto fingerprint = [](const std::string& name, const char* option) {
    return Loaded(data_file("tokenizers/" + name), option)->vocabulary().fingerprint;
  };
  for (const char* option : {"", as_they_are}) {
    EXPECT_EQ(fingerprint("gpt-neox", option), 0x1287d4b8da7e0cd6U);
    EXPECT_EQ(fingerprint("bert-uncased", option), 0xb9c559d5470238dfU);
    EXPECT_EQ(fingerprint("bert-cased", option), 0x4b59e1e73b42d665U);
  }
  for (const auto& [name, value] : {std::pair<const char*, uint64_t>{"gpt2", 0x781c1f43a9c9c120U},
                                    {"t5", 0xdb91f43781ef0f0dU},
                                    {"small-sentencepiece", 0x655816a9e5114088U}}) {
    EXPECT_EQ(fingerprint(name, as_they_are), value) << name;
    EXPECT_NE(fingerprint(name, ""), value) << name;
  }
}

TEST(TokenizerSettings, BareFilesFindTheirSpecialTokensAndKnowTheirStart) {
  M3D_NEEDS_TEST_DATA();
  const auto load = [](const std::string& name, const char* option = "") {
    return Loaded(data_file("tokenizers/" + name), option);
  };
  EXPECT_THAT(load("gpt2").encode("<|endoftext|>"), ElementsAre(50256));
  EXPECT_THAT(load("gpt2", as_they_are).encode("<|endoftext|>"),
              ElementsAre(27, 91, 437, 1659, 5239, 91, 29));
  EXPECT_THAT(load("small-sentencepiece/tokenizer.model").encode("</s>"), ElementsAre(2));
  EXPECT_THAT(start_of(load("llama2")), ElementsAre(1));
  EXPECT_THAT(start_of(load("bert-cased")), ElementsAre(101));
  EXPECT_THAT(start_of(load("t5")), ElementsAre());
}

TEST(UnknownBytes, AreCountedEachTimeButNotTheUnknownTokensOwnText) {
  TempDir folder;
  const auto count = [&](const char* variant, std::string_view text) {
    Ids ids;
    return Loaded(folder.write("a.json", variant_json(variant)))->encode(text, ids);
  };
  // No small vocabulary has the euro sign, whose UTF-8 has three bytes.
  for (const char* variant : {"metaspace_never", "dropped_characters", "unigram", "bert_cased", "words"}) {
    EXPECT_EQ(count(variant, "a €€ €€ a"), 12U) << variant;
  }
  for (const char* variant : {"gpt2", "mistral", "unigram_fallback"})
    EXPECT_EQ(count(variant, "a €"), 0U) << variant;
  EXPECT_EQ(count("unigram", "<unk>"), 0U);
  EXPECT_EQ(count("bert_uncased", "[UNK]"), 0U);
  const Outcome outcome = run_m3d(
      {.arguments = {"data", "encode", "--tokenizer", "a.json"}, .folder = folder.path(), .input = "a €"});
  EXPECT_THAT(outcome.err, HasSubstr("cannot spell 3 of the input's 5 bytes"));
}

TEST(UnknownBytes, AreCountedByTheSentencePieceLibraryToo) {
  M3D_NEEDS_TEST_DATA();
  Ids ids;
  EXPECT_EQ(Loaded(data_file("tokenizers/t5"), as_they_are)->encode("to 東京 and 東", ids), 9U);
}

TEST(Detokenizing, UndoesEachDesign) {
  TempDir folder;
  const auto round_trip = [&](const char* variant, const char* decoder, std::string_view text) {
    const Loaded tokenizer(
        folder.write("a.json", variant_json(variant, concat(R"({"decoder":)", decoder, "}"))));
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text) << variant;
  };
  round_trip("llama2", R"({"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})",
             " the  € word\n");
  round_trip("unigram", R"({"type": "Metaspace", "replacement": "▁"})", "the word ate");
  round_trip("unigram", "null", "the word ate");
  round_trip("suffix_only", R"({"type": "BPEDecoder", "suffix": "</w>"})", "the word");
  round_trip("words", "null", "the word");
}

TEST(ExportedTokenizer, NeedsNoClassToGiveTransformersIds) {
  for (const char* name :
       {"llama_legacy", "gpt2_drops_digits", "xlm_roberta", "generic", "mpnet", "mistral_takes_the_file"}) {
    SCOPED_TRACE(name);
    TempDir folder;
    const FolderFacts facts = write_folder(name, folder);
    train_and_export(folder, "source");
    EXPECT_EQ(exported_config(folder)["tokenizer_class"], "PreTrainedTokenizerFast");
    expect_facts(Loaded(folder / "out"), facts);
  }
}

TEST(ExportedTokenizer, GivesTheTrainingIdsOfBareFiles) {
  M3D_NEEDS_TEST_DATA();
  for (const auto& [name, option] :
       {std::pair{"t5/spiece.model", ""}, {"small-sentencepiece", as_they_are}, {"gpt2", as_they_are}}) {
    TempDir folder;
    const std::filesystem::path path = data_file(concat("tokenizers/", name));
    train_and_export(folder, path, option);
    const std::string text = " The river  runs 1000 past</s> the mill<|endoftext|>";
    EXPECT_EQ(Loaded(folder / "out").encode(text), Loaded(path, option).encode(text)) << name;
  }
}

TEST(ExportedTokenizer, KeepsChatTemplatesAndInventsNoToken) {
  TempDir one;
  one.write("source/tokenizer.json", variant_json("mistral"));  // Its vocabulary has <pad> and <s>.
  one.write("source/tokenizer_config.json", R"({"chat_template": "old"})");
  one.write("source/chat_template.jinja", "new");
  train_and_export(one, "source", as_they_are);
  EXPECT_EQ(read_file(one / "out/chat_template.jinja"), "new");
  for (const char* key : {"pad_token", "cls_token", "chat_template"})
    EXPECT_FALSE(exported_config(one).contains(key)) << key;

  one.write("source/additional_chat_templates/tools.jinja", "tools");
  expect_success(run_m3d({{"export", "runs/train", "out"}, one.path()}));
  EXPECT_EQ(exported_config(one)["chat_template"].dump(),
            R"([{"name":"default","template":"new"},{"name":"tools","template":"tools"}])");
}

}  // namespace
}  // namespace m3d::test
