// Packed samples, splits and blends, on corpora in which each token's id is its place.

#include <random>
#include <set>
#include <thread>

#include "tests/plugins/dataset/support.hpp"

namespace m3d::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Packed : public DataTest {
 protected:
  /// Writes the corpus, and returns the keys that pick it followed by `more`.
  std::string corpus(const std::vector<int32_t>& lengths, const std::string& more) const {
    write("a", IndexedFiles(counting_documents(lengths)));
    return "type = 'indexed'\npath = 'a'\n" + more;
  }
};

/// The first token of each of `count` samples from `first` on.
Ids starts(const Data& data, int64_t first, int64_t count, m3d_split split = M3D_SPLIT_TRAIN) {
  data.open(split);
  Ids result;
  for (int64_t i = first; i < first + count; ++i) result.push_back(data.read(i, split).at("tokens").front());
  return result;
}

Ids sorted(Ids ids) {
  std::sort(ids.begin(), ids.end());
  return ids;
}

TEST_F(Packed, UnshuffledSamplesRunAcrossDocumentsInOrder) {
  const Data in_order = data(corpus({3, 0, 5, 6}, "seq_len = 4\nshuffle = false\nsplit = [1]"));
  ASSERT_EQ(in_order.open(), 3);
  for (int32_t i = 0; i < 7; ++i) {
    const Sample expected{{"tokens", counting(i % 3 * 4, 4)},
                          {"targets", counting(i % 3 * 4 + 1, 4)},
                          {"positions", {0, 1, 2, 3}}};
    EXPECT_EQ(in_order.read(i), expected);
  }
}

TEST_F(Packed, EachEpochIsItsOwnShuffleOfAllSamples) {
  const std::string table = corpus({201}, "seq_len = 1\nsplit = [1]");
  const Data shuffled = data(table);
  const Ids first = starts(shuffled, 0, 200);
  const Ids later = starts(shuffled, 200'000'000'000, 200);
  EXPECT_EQ(sorted(first), counting(0, 200));
  EXPECT_EQ(sorted(later), counting(0, 200));
  EXPECT_NE(first, counting(0, 200));
  EXPECT_NE(first, later);
  EXPECT_EQ(first, starts(data(table), 0, 200));
  EXPECT_NE(first, starts(data(table, 2), 0, 200));
}

TEST_F(Packed, HeldOutEpochsCoverEachTargetOnceWhateverTheSeed) {
  const std::string table = corpus({10000}, "seq_len = 16\nsplit = [50, 40, 10]");
  const Data one = data(table, 1);
  EXPECT_EQ(sorted(one.targets(M3D_SPLIT_VALID)), counting(5001, 3999));
  EXPECT_EQ(sorted(one.targets(M3D_SPLIT_TEST)), counting(9001, 999));
  EXPECT_EQ(one.open(M3D_SPLIT_VALID), 250);

  const Ids early = starts(one, 0, 20, M3D_SPLIT_VALID);
  EXPECT_EQ(early, starts(one, 250, 20, M3D_SPLIT_VALID));
  EXPECT_EQ(early, starts(data(table, 2), 0, 20, M3D_SPLIT_VALID));
  std::set<int32_t> quarters;
  for (const int32_t start : early) quarters.insert(start / 1000);
  EXPECT_EQ(quarters, (std::set{5, 6, 7, 8}));
}

TEST_F(Packed, ASplitMovesToADocumentsEndOnlyIfOneIsNear) {
  const std::string more = "seq_len = 1\nshuffle = false\nsplit = [80, 20]";
  EXPECT_EQ(starts(data(corpus({790, 210}, more)), 0, 1, M3D_SPLIT_VALID), Ids{790});
  EXPECT_EQ(starts(data(corpus({815, 185}, more)), 0, 1, M3D_SPLIT_VALID), Ids{815});
  EXPECT_EQ(starts(data(corpus({700, 300}, more)), 0, 1, M3D_SPLIT_VALID), Ids{800});
}

// The cuts are those that Megatron Core's dataset builder and GPT-NeoX's get_train_valid_test_split_ return.
TEST_F(Packed, ASplitByDocumentsCutsWhereMegatronDoes) {
  struct Case {
    const char* split;
    int32_t documents;
    std::array<int32_t, 2> core;
    std::array<int32_t, 2> legacy;
  };
  for (const Case& each : std::initializer_list<Case>{{"969, 30, 1", 1500, {1454, 1498}, {1453, 1498}},
                                                      {"949, 50, 1", 500, {474, 500}, {475, 500}},
                                                      {"949, 50, 1", 510, {484, 509}, {483, 509}},
                                                      {"1, 1, 1", 10, {3, 7}, {4, 7}},
                                                      {"1, 1", 5, {2, 5}, {3, 5}},
                                                      {"1, 1", 7, {4, 7}, {3, 7}},
                                                      {"0.7, 0.2, 0.1", 15, {11, 14}, {10, 13}},
                                                      {"8, 1, 1", 25, {20, 22}, {21, 23}}}) {
    std::vector<int32_t> lengths(each.documents, 3);
    lengths[0] = 1003;  // So that tokens and documents give other shares.
    const auto start_of = [](int32_t document) { return 1000 + 3 * document; };
    for (const auto& [rule, cuts] : {std::pair{"documents", each.core}, {"documents_legacy", each.legacy}}) {
      const Data cut = data(corpus(lengths, concat("seq_len = 1\nshuffle = false\nsplit = [", each.split,
                                                   "]\nsplit_by = '", rule, "'")));
      EXPECT_EQ(cut.open(), start_of(cuts[0]) - 1) << each.split << rule;
      EXPECT_EQ(cut.targets(M3D_SPLIT_VALID), counting(start_of(cuts[0]) + 1, 3 * (cuts[1] - cuts[0]) - 1));
      if (cuts[1] == each.documents) continue;
      EXPECT_EQ(starts(cut, 0, 1, M3D_SPLIT_TEST), Ids{start_of(cuts[1])});
    }
  }
}

TEST_F(Packed, ASplitByDocumentsCountsSequencesAsMegatronsGptDoesAndReachesABlendsSources) {
  write("a", IndexedFiles({{counting(0, 9), counting(9, 2), counting(11, 2)}, {counting(13, 2)}}));
  const Data blend = data(
      "type = 'blend'\nseq_len = 1\nshuffle = false\nsplit = [1, 1]\nsplit_by = 'documents'\n"
      "sources = [{ type = 'indexed', path = 'a' }]");
  EXPECT_EQ(blend.targets(M3D_SPLIT_VALID), counting(12, 3));
}

TEST_F(Packed, RandomSplitsShareOutEveryTokenOnce) {
  std::mt19937 random(3);
  for (int round = 0; round < 20; ++round) {
    std::vector<int32_t> lengths(1 + random() % 30);
    int32_t total = 0;
    for (int32_t& length : lengths) total += length = static_cast<int32_t>(100 + random() % 50);
    const std::array weights{1 + random() % 9, 1 + random() % 9, 1 + random() % 9};
    const Data cut = data(corpus(lengths, concat("seq_len = 1\nshuffle = false\nsplit = [", weights[0], ",",
                                                 weights[1], ",", weights[2], "]")));
    int32_t next = 0;
    for (m3d_split split = 0; split < 3; ++split) {
      const auto tokens = static_cast<int32_t>(cut.open(split) + 1);
      EXPECT_EQ(cut.targets(split), counting(next + 1, tokens - 1));
      const double exact = total * static_cast<double>(weights.at(split)) /
                           static_cast<double>(weights[0] + weights[1] + weights[2]);
      EXPECT_NEAR(tokens, exact, exact / 5 + 2);  // A tenth at each end.
      next += tokens;
    }
    EXPECT_EQ(next, total);
  }
}

TEST_F(Packed, HeldOutFilesTakeThePlaceOfShares) {
  write("v", IndexedFiles({{counting(5000, 10)}}));
  const Data own = data(corpus({2001}, "seq_len = 4\nvalid = 'v'"));
  EXPECT_EQ(own.open(), 500);
  EXPECT_EQ(sorted(own.targets(M3D_SPLIT_VALID)), counting(5001, 9));
  EXPECT_THAT(error_of([&] { own.open(M3D_SPLIT_TEST); }),
              AllOf(StartsWith("declined"), HasSubstr("data.test")));
}

TEST_F(Packed, AttentionAndPositionsCanStopAtDocumentEnds) {
  const std::string more = "seq_len = 6\nshuffle = false\nsplit = [0, 1]\n";
  const Data both = data(corpus({2, 0, 1, 5, 2}, more + "reset_attention = true\nreset_positions = true"));
  ASSERT_EQ(both.open(M3D_SPLIT_VALID), 2);
  EXPECT_EQ(both.read(0, M3D_SPLIT_VALID).at("segments"), (Ids{0, 0, 1, 2, 2, 2}));
  EXPECT_EQ(both.read(0, M3D_SPLIT_VALID).at("positions"), (Ids{0, 1, 0, 0, 1, 2}));
  const Sample last{{"tokens", {6, 7, 8, 0, 0, 0}},
                    {"targets", {7, 8, 9, -1, -1, -1}},
                    {"positions", {0, 1, 0, 0, 1, 2}},
                    {"segments", {0, 0, 1, 2, 2, 2}}};
  EXPECT_EQ(both.read(1, M3D_SPLIT_VALID), last);

  const Data attention = data(corpus({2, 8}, more + "reset_attention = true"));
  attention.open(M3D_SPLIT_VALID);
  EXPECT_EQ(attention.read(0, M3D_SPLIT_VALID).at("positions"), counting(0, 6));
}

TEST_F(Packed, TheFingerprintFollowsAllThatChangesASample) {
  std::set<uint64_t> seen{data(corpus({50, 50}, "seq_len = 4"), 2).fingerprint,
                          data(corpus({50, 51}, "seq_len = 4")).fingerprint};
  for (const char* more : {"seq_len = 4", "seq_len = 4", "seq_len = 5", "seq_len = 4\nshuffle = false",
                           "seq_len = 4\nsplit = [1, 1]", "seq_len = 4\nreset_positions = true"}) {
    seen.insert(data(corpus({50, 50}, more)).fingerprint);
  }
  EXPECT_EQ(seen.size(), 7);
}

TEST_F(Packed, ThreadsReadTheSameSamples) {
  const Data shared = data(corpus({300, 700}, "seq_len = 8\nreset_attention = true"));
  shared.open();
  std::array<std::vector<Sample>, 2> results;
  const auto read_all = [&](std::size_t slot) {
    for (int64_t i = 0; i < 500; ++i) results.at(slot).push_back(shared.read(i));
  };
  std::thread other(read_all, 0);
  read_all(1);
  other.join();
  EXPECT_TRUE(results[0] == results[1]);
}

TEST_F(Packed, UnusableSettingsAreExplained) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {refusal(corpus({100}, "seq_len = 128")),
       "declined: a: the training share has 97 of the 100 tokens, too few for one sample, which needs 129"},
      {refusal(corpus({20}, "seq_len = 4"), M3D_SPLIT_VALID),
       "declined: a: the validation share has 1 of the 20"},
      {refusal(corpus({}, "seq_len = 4")), "declined: a: the training share has 0 of the 0 tokens"},
      {refusal(corpus({20}, "seq_len = 4\nsplit = [0, 0]")),
       "bad input: train.toml:5: data.split needs a weight"},
      {refusal(corpus({20}, "seq_len = 4\nsplit = [1, 1, 1, 1]")),
       "bad input: train.toml:5: data.split needs up to"},
      {refusal(corpus({20}, "seq_len = 4\nmask_span = 2")),
       "bad input: train.toml:5: data.mask_span has no effect"},
      {refusal(corpus({20}, "seq_len = 4\nsamples = 'pairs'")),
       "bad input: train.toml:5: data.samples is \"pairs\""},
      {refusal("type = 'indexed'\nseq_len = 4"), "bad input: data.path is not set"}};
  for (const auto& [error, expected] : cases) EXPECT_THAT(error, StartsWith(expected));
}

/// Source i has the ids from 1000 * i on, so a sample's first token tells its source and its number.
class Blend : public DataTest {
 protected:
  std::string sources(const std::vector<double>& weights, const std::vector<int32_t>& lengths,
                      const std::string& more = "split = [1]") const {
    std::string table = concat("type = 'blend'\nseq_len = 1\nshuffle = false\n", more, "\nsources = [");
    for (std::size_t i = 0; i < weights.size(); ++i) {
      write(concat("s", i), IndexedFiles({{counting(static_cast<int32_t>(1000 * i), lengths[i])}}));
      table += concat("{ type = 'indexed', path = 's", i, "', weight = ", weights[i], " },");
    }
    return table + "]\n";
  }
};

TEST_F(Blend, EachSampleComesFromTheSourceFurthestBehind) {
  for (const std::vector<double>& weights :
       std::vector<std::vector<double>>{{0.7, 0.3}, {1, 5, 2, 0, 2}, {0.31415926, 0.27182818, 0.01414213}}) {
    const Ids firsts = starts(data(sources(weights, std::vector(weights.size(), 101))), 0, 1000);
    double sum = 0;
    for (const double weight : weights) sum += weight;
    std::vector<int32_t> taken(weights.size());
    for (int32_t turn = 0; turn < 1000; ++turn) {
      const auto behind = [&](std::size_t i) { return weights[i] / sum * turn - taken[i]; };
      const int32_t source = firsts[turn] / 1000;
      // Weights are kept to a millionth, which adds up to a thousandth of a sample here.
      for (std::size_t i = 0; i < weights.size(); ++i) ASSERT_GE(behind(source), behind(i) - 2e-3) << turn;
      ASSERT_GT(weights[source], 0);
      ASSERT_EQ(firsts[turn] % 1000, taken[source]++ % 100);
    }
  }
}

TEST_F(Blend, AFarSampleIsFoundWithoutWalkingThere) {
  // Of 10^12 turns, the sources have had 7 and 3 times 10^11. Their epochs are 9 and 7 samples.
  const Ids next_ten = starts(data(sources({0.7, 0.3}, {10, 8})), 1'000'000'000'000, 10);
  const int32_t first = 700'000'000'000 % 9;
  const int32_t second = 300'000'000'000 % 7;
  Ids expected;
  for (int32_t i = 0; i < 7; ++i) expected.push_back((first + i) % 9);
  for (int32_t i = 0; i < 3; ++i) expected.push_back(1000 + (second + i) % 7);
  EXPECT_EQ(sorted(next_ten), sorted(expected));
}

TEST_F(Blend, EachSourcesEpochsAreAnnounced) {
  const Data blend = data(sources({3, 1}, {101, 11}));
  EXPECT_EQ(blend.open(), 110);
  blend.dataset.announce(200);
  EXPECT_THAT(blend.host.notes(),
              AllOf(HasSubstr("data.sources[0] (s0): 75.0% of the blend, 150 samples, 1.50 epochs"),
                    HasSubstr("data.sources[1] (s1): 25.0% of the blend, 50 samples, 5.00 epochs")));
}

TEST_F(Blend, ValidationFollowsTheWeightsAndThenCoversEveryTargetOnce) {
  const Data blend = data(sources({3, 1, 1}, {62, 202, 2}, "split = [1, 1]"));
  Ids expected = counting(32, 30);
  for (const int32_t id : counting(1102, 100)) expected.push_back(id);
  EXPECT_EQ(sorted(blend.targets(M3D_SPLIT_VALID)), expected);
  const Ids early = starts(blend, 0, 20, M3D_SPLIT_VALID);
  EXPECT_EQ(std::count_if(early.begin(), early.end(), [](int32_t id) { return id < 1000; }), 15);
  EXPECT_THAT(blend.host.notes(), HasSubstr("s2: the validation share has 1 of the 2 tokens"));
  EXPECT_THAT(error_of([&] { blend.open(M3D_SPLIT_TRAIN); }), StartsWith("declined: s2: the training share"));
}

TEST_F(Blend, ASourcesOwnOptionOutranksTheBlends) {
  write("a", IndexedFiles(counting_documents({101})));
  folder.write("b.txt", std::string(101, 'x'));
  const Data blend = data(R"(type = 'blend'
      seq_len = 10
      split = [1, 1]
      sources = [{ type = 'indexed', path = 'a' }, { type = 'text', path = 'b.txt', split = [1] }])");
  EXPECT_EQ(blend.open(), 5 + 10);
}

// The host refuses train.tokens if a dataset has a `length` function, whatever that returns.
TEST_F(Blend, ARunOnFullSamplesCanBeMeasuredInTokens) {
  folder.write("train.toml", R"(model = { type = "gpt", layers = 1, hidden = 8, heads = 1, vocab = 2000 }
      train = { tokens = 12, batch = 4 }
      [data]
      )" + sources({3, 1}, {101, 11}));
  const Outcome run = m3d({"run", "train.toml"});
  ASSERT_EQ(run.status, 0) << run.err;
  const std::string metrics = read_file(folder / "runs/train/metrics.jsonl");
  EXPECT_THAT(metrics, HasSubstr("\"step\":3,"));
  EXPECT_THAT(metrics, ::testing::Not(HasSubstr("\"step\":4,")));
}

TEST_F(Blend, MistakesInSourcesAreExplained) {
  const std::string blend = "type = 'blend'\nseq_len = 4\nsources = ";
  EXPECT_THAT(refusal(blend + "[{ type = 'indexed', path = 'x' }, { type = 'indexed' }]"),
              AllOf(HasSubstr("x.idx: no such file"), HasSubstr("data.sources[1].path is not set")));
  EXPECT_THAT(
      refusal(blend + "[{ type = 'indexed' }, { type = 'indexed', reset_attention = true }]"),
      HasSubstr("data.sources[1] makes samples of tokens[4] targets[4] positions[4] segments[4], but"));
  EXPECT_THAT(refusal(blend + "[{ type = 'indexed', weight = 0 }]"),
              HasSubstr("needs a source with a weight"));
}

}  // namespace
}  // namespace m3d::test
