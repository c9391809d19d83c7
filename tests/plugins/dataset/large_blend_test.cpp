// Blends of more sources than can be listed, kept open or mapped.

#include <sys/resource.h>

#include <deque>
#include <fstream>
#include <m3d/data/indexed/reader.hpp>
#include <numeric>
#include <random>

#include "core/registry/host.hpp"
#include "tests/plugins/dataset/support.hpp"

namespace m3d::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

/// The documented order, by a look at every source in every turn.
Ids plain_order(const std::vector<int64_t>& weights) {
  const int64_t period = std::accumulate(weights.begin(), weights.end(), int64_t{0});
  std::vector<int64_t> taken(weights.size());
  Ids order;
  for (int64_t turn = 0; turn < period; ++turn) {
    const auto claim = [&](int32_t i) {
      return std::pair(weights[i] * turn - taken[i] * period, weights[i]);
    };
    int32_t best = 0;
    for (int32_t i = 1; i < std::ssize(weights); ++i) best = claim(i) > claim(best) ? i : best;
    ++taken[best];
    order.push_back(best);
  }
  return order;
}

/// Lowers the soft limit of open files while it lives.
class FewFiles {
 public:
  FewFiles() {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit lower{64, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lower);
  }
  ~FewFiles() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

/// Source i has the ids from 1000 * i on, and sample k of a share starts with its k-th id.
class LargeBlend : public DataTest {
 protected:
  std::string source(int32_t i, int32_t tokens, int64_t weight = 1) const {
    write(concat("s", i), IndexedFiles({{counting(1000 * i, tokens)}}));
    return concat("{ type = 'indexed', path = 's", i, "', weight = ", weight, " },\n");
  }
  static std::string blend(const std::string& sources, const std::string& split = "[1]") {
    return concat("type = 'blend'\nseq_len = 1\nshuffle = false\nsplit = ", split, "\nsources = [", sources,
                  "]\n");
  }
};

TEST_F(LargeBlend, TrainingAndValidationKeepTheDocumentedOrder) {
  std::mt19937 random(1);
  // The sources, and their largest weight. Small weights tie often, and large ones make a period of several
  // thousand turns.
  for (const auto& [count, heaviest] : {std::pair{1, 1}, {2, 9}, {7, 900}, {64, 3}, {101, 80}}) {
    std::vector<int64_t> weights;
    Ids sizes;
    std::string sources;
    for (int32_t i = 0; i < count; ++i) {
      weights.push_back(i == 0 ? 1 : 1 + static_cast<int64_t>(random() % heaviest));
      sizes.push_back(1 + static_cast<int32_t>(random() % std::min(4 * heaviest, 999)));
      sources += source(i, sizes[i] + 1, weights[i]);
    }
    const Ids order = plain_order(weights);
    const Data training = data(blend(sources));
    training.open();
    for (int64_t turn = 0; turn < std::ssize(order); ++turn)
      ASSERT_EQ(training.read(turn).at("tokens")[0] / 1000, order[turn])
          << count << " sources, turn " << turn;

    const Data validation = data(blend(sources, "[0, 1]"));
    const int64_t total = validation.open(M3D_SPLIT_VALID);
    ASSERT_EQ(total, std::accumulate(sizes.begin(), sizes.end(), 0));
    Ids taken(count);
    for (int64_t turn = 0, index = 0; index < total; ++turn) {
      const int32_t next = order[turn % std::ssize(order)];
      if (taken[next] == sizes[next]) continue;
      ASSERT_EQ(validation.read(index++, M3D_SPLIT_VALID).at("tokens")[0], 1000 * next + taken[next]++)
          << count;
    }
  }
}

TEST_F(LargeBlend, ItsNotesAreFewAndHideNoKindOfWarning) {
  write("unmarked", IndexedFiles(counting_documents({5, 6})));
  std::string flat;
  std::string nested;
  for (int32_t group = 0; group < 20; ++group) {
    std::string some;
    for (int32_t i = 10 * group; i < 10 * group + 10; ++i) some += source(i, i == 77 ? 2 : 11);
    flat += some;
    nested += concat("{ type = 'blend', weight = 10, sources = [", some, "] },\n");
  }
  for (const std::string& sources : {flat, nested}) {
    const Data many = data(blend(sources + "{ type = 'indexed', path = 'unmarked' }"));
    many.open();
    many.dataset.announce(2010);
    const std::string notes = many.host.notes();
    EXPECT_LE(std::ranges::count(notes, '\n'), 10) << notes;
    EXPECT_THAT(notes,
                AllOf(HasSubstr("201 sources"), HasSubstr("warning: unmarked: no token marks the end")));
    if (sources != flat) continue;
    EXPECT_THAT(
        notes,
        HasSubstr("the most epochs: data.sources[77] (s77): 0.5% of the blend, 10 samples, 10.00 epochs"));
    EXPECT_THAT(error_of([&] { many.open(M3D_SPLIT_VALID); }), HasSubstr("and likewise 198 more sources"));
  }
}

TEST_F(LargeBlend, TextSourcesPrintFewNotesToo) {
  std::string sources;
  for (int32_t i = 0; i < 40; ++i) {
    folder.write(concat(i, ".txt"), concat("text number ", i));
    sources += concat("{ path = '", i, ".txt' },");
  }
  const std::string notes = data(blend(sources)).host.notes();
  EXPECT_EQ(std::ranges::count(notes, '\n'), 8) << notes;  // Three and a remark, on tokenizing and on sizes.
}

TEST_F(LargeBlend, FiveThousandSourcesNeedNoHigherLimitOfOpenFiles_Plain) {
  const std::string one = source(0, 3);
  std::string sources;
  for (int32_t i = 0; i < 4999; ++i) sources += one;
  const FewFiles limit;
  const Data many = data(blend(sources + source(1, 3)));
  EXPECT_EQ(many.open(), 10'000);
  EXPECT_EQ(many.read(4999).at("tokens"), Ids{1000});
}

TEST_F(LargeBlend, PairsPastTheLimitsOfFilesAndMappingsAreReadAndChecked_Plain) {
  int64_t mappings = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> mappings;
  write("a", IndexedFiles(counting_documents({3, 4})));
  const FewFiles limit;
  std::deque<indexed::Reader> readers;
  // Some systems allow a million mappings, which would take too long.
  while (std::ssize(readers) <= std::min<int64_t>(mappings, 65'530)) readers.emplace_back(folder / "a");
  const indexed::Reader& last = readers.back();
  Ids ids(4);
  last.require_unchanged();
  last.read(last.index().document_start(1), ids);
  EXPECT_EQ(ids, counting(3, 4));
  std::filesystem::resize_file(folder / "a.bin", 8);
  EXPECT_THAT(error_of([&] { last.require_unchanged(); }),
              HasSubstr("a.bin: the file has changed from 28 to 8"));
}

TEST_F(LargeBlend, AnInnerBlendDoesNotTrainOnWhatAnOuterOneHoldsOut) {
  write("a", IndexedFiles({{Ids(9, 1)}}));
  EXPECT_THAT(refusal(blend("{ type = 'indexed', path = 'a', valid = 's0' }, { type = 'blend', sources = [" +
                            source(0, 9) + "] }")),
              HasSubstr("never trained on"));
}

TEST_F(LargeBlend, ItsSourcesShareOneCopyOfASettingUntilThatChanges) {
  const TestHost host("[data]\nseq_len = 4");
  const Option first = host.context().setting("data");
  EXPECT_EQ(&host.context().setting("data").raw(), &first.raw());
  host.core().show({.seq_len = 5});
  EXPECT_EQ(host.context().setting("data")["seq_len"].integer(), 5);
  EXPECT_EQ(first["seq_len"].integer(), 4);
}

}  // namespace
}  // namespace m3d::test
