// Atomic files, locks, and Megatron's format.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <m3d/data/indexed/reader.hpp>
#include <m3d/data/indexed/writer.hpp>
#include <m3d/support/io/cache.hpp>
#include <random>
#include <thread>

#include "tests/plugins/dataset/support.hpp"

namespace m3d::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

using Files = DataTest;

/// Runs `body` in a child process, and returns its wait status.
int in_child(const std::function<int()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST_F(Files, AnOldFileStaysUntilTheCommit) {
  const fs::path path = folder.write("a b/é.txt", "old");
  const std::string large(1'000'000, 'x');
  for (const bool commit : {false, true}) {
    io::AtomicFile file(path);
    file.write("new");
    file.write(large);
    EXPECT_EQ(read_file(path), "old");
    if (commit) file.commit();
  }
  EXPECT_TRUE(read_file(path) == "new" + large);
  EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), {}), 1);
}

TEST_F(Files, AFailedWriteIsReportedAndKeepsTheOldFile) {
  const fs::path path = folder.write("a.txt", "old");
  const int status = in_child([&] {
    const rlimit small{1000, 1000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const std::string error = error_of([&] { io::write_file(path, std::string(2000, 'x')); });
    return error == concat("failed: ", path.native(), ": cannot write the file: File too large") ? 0 : 1;
  });
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read_file(path), "old");
}

TEST_F(Files, ALockMakesASecondHolderWait) {
  auto first = std::make_unique<io::FileLock>(folder / "lock");
  std::atomic<int> stage = 0;
  std::thread second([&] {
    const io::FileLock lock(folder / "lock", [&] { stage = 1; });
    stage = 2;
  });
  while (stage == 0) std::this_thread::yield();
  EXPECT_EQ(stage, 1);
  first.reset();
  second.join();
  EXPECT_EQ(stage, 2);
}

TEST_F(Files, AKilledProcessHoldsNoLock) {
  const int status = in_child([&] {
    const io::FileLock lock(folder / "lock");
    return raise(SIGKILL);
  });
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_NO_THROW(io::FileLock(folder / "lock", [] { throw failure("the lock is held"); }));
}

TEST_F(Files, AnEntrysNameStaysInsideItsFolder) {
  EXPECT_EQ(io::entry_name("../my wiki/é.txt", 0xAB), "my-wiki-.txt-00000000000000ab");
  EXPECT_EQ(io::entry_name("..", 1), "0000000000000001");
}

TEST_F(Files, EveryIntegerTypeIsRead) {
  const std::vector<std::tuple<uint8_t, int, int32_t>> types{
      {1, 1, 255}, {2, 1, 127}, {3, 2, 32767}, {8, 2, 65535}, {4, 4, INT32_MAX}, {5, 8, INT32_MAX}};
  for (const auto& [code, width, largest] : types) {
    write("a", IndexedFiles({{{1, largest}, {3}}, {{0, 5}}}, code, width));
    Ids ids(5);
    indexed::Reader(folder / "a").read(0, ids);
    EXPECT_EQ(ids, (Ids{1, largest, 3, 0, 5})) << "type " << int{code};
  }
}

TEST_F(Files, MegatronsOwnSentencesHaveTheirKnownCounts) {
  M3D_NEEDS_TEST_DATA();
  const indexed::Reader reader(indexed::prefix_of(data_file("indexed/my-bert_text_sentence.idx")));
  EXPECT_EQ(reader.index().documents(), 35);
  EXPECT_EQ(reader.index().sequences(), 7860);
  EXPECT_EQ(reader.index().tokens(), 234432);
}

TEST_F(Files, ATrillionTokensAreReadInPlace) {
  constexpr int64_t documents = 1000;
  constexpr int64_t length = 1'000'000'000;
  IndexedFiles files(Documents(documents, {Ids{}}), 8, 2);
  for (int64_t i = 0; i < documents; ++i) {
    poke(files.idx, 34 + 4 * i, length, 4);
    poke(files.idx, 34 + 4 * documents + 8 * i, 2 * length * i, 8);
  }
  write("a", files);
  std::error_code too_large;  // The file is one hole, and then the ids 7 and 9.
  fs::resize_file(folder / "a.bin", 2 * (documents * length - 2), too_large);
  if (too_large) GTEST_SKIP() << "this file system holds no sparse file of 2 TB";
  std::ofstream(folder / "a.bin", std::ios::binary | std::ios::app).write("\7\0\11\0", 4);

  const Data huge = data("type = 'indexed'\npath = 'a'\nseq_len = 3\nshuffle = false\nsplit = [1]");
  ASSERT_EQ(huge.open(), 333'333'333'333);
  EXPECT_EQ(huge.read(333'333'333'332).at("targets"), (Ids{0, 7, 9}));
}

TEST_F(Files, ModesAndAnIndexWithoutDocumentsAreAccepted) {
  IndexedFiles files({{{1, 2}, {3}, {4}}});
  EXPECT_TRUE(indexed::Index(files.idx + std::string(3, '\0'), 16, "a").has_modes());
  files.idx.resize(files.idx.size() - 8);
  poke(files.idx, 26, 1, 8);
  EXPECT_EQ(indexed::Index(files.idx, 16, "a").document_start(2), 3);
}

TEST_F(Files, DamageIsReportedWithItsFilePlaceAndCause) {
  const IndexedFiles good({{{1, 2}, {3}}, {{4, 5, 6}}});  // Lengths at 34, offsets at 46, boundaries at 70.
  const auto parse = [](const std::string& idx, uint64_t bin_bytes = 24) {
    return error_of([&] { static_cast<void>(indexed::Index(idx, bin_bytes, "a")); });
  };
  const auto poked = [&](std::size_t offset, int64_t value, int width) {
    std::string idx = good.idx;
    poke(idx, offset, value, width);
    return parse(idx);
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {parse(""), "a.idx: the file is empty"},
      {parse("{\"text\": 1}"), "a.idx: byte 0: this is not a Megatron index"},
      {parse("version https://git-lfs.github.com/spec/v1"), "a.idx: this is a Git LFS pointer"},
      {parse(good.idx.substr(0, 20)), "a.idx: the file ends at byte 20, inside its 34-byte header"},
      {parse(good.idx.substr(0, 90)), "a.idx: the file ends at byte 90, too soon for the 3 sequences"},
      {parse(good.idx + "x"), "a.idx: byte 94: 1 bytes follow"},
      {poked(9, 2, 8), "a.idx: byte 9: the version is 2"},
      {poked(17, 7, 1), "a.idx: byte 17: the type code 7 means floating point"},
      {poked(18, INT64_MIN, 8), "a.idx: the file ends at byte 94, too soon for the 9223372036854775808"},
      {poked(38, -1, 4), "a.idx: byte 38: sequence 1 has the impossible length -1"},
      {poked(54, 12, 8),
       "a.idx: byte 54: sequence 1 has the offset 12, but the lengths before it add up to 8"},
      {poked(70, 1, 8), "a.idx: byte 70: document boundary 0 is sequence 1, but must be 0"},
      {poked(78, 4, 8), "a.idx: byte 78: document boundary 1 is sequence 4, but must be from 0 to 3"},
      {poked(86, 2, 8), "a.idx: byte 86: document boundary 2 is sequence 2, but must be 3"},
      {parse(good.idx, 28), "a.bin: the file has 28 bytes, but a.idx describes 24"},
      {parse(good.idx, 10),
       "a.bin: the file has 10 bytes, but a.idx describes 24 (6 tokens of int32); it is cut short in "
       "sequence 1"}};
  for (const auto& [error, expected] : cases) EXPECT_THAT(error, StartsWith("bad input: " + expected));
}

TEST_F(Files, AnIdOutsideTheVocabularyIsReportedWithItsPlace) {
  write("a", IndexedFiles({{{1, 2}}, {{3}, {4, 1000}}}));
  write("b", IndexedFiles({{{1, -3}}}, 3, 2));
  EXPECT_THAT(
      refusal("type = 'indexed'\npath = 'a'\nseq_len = 1"),
      AllOf(StartsWith("bad input"),
            HasSubstr("a.bin: byte 16 (document 1, token 2): the id 1000 is beyond the vocabulary of 1000")));
  EXPECT_THAT(refusal("type = 'indexed'\npath = 'b.bin'\nseq_len = 1"),
              HasSubstr("b.bin: byte 2 (document 0, token 1): the id -3 is negative"));
}

TEST_F(Files, AMissingPairSuggestsMegatronsSuffix) {
  write("web_text_document", IndexedFiles({{{1, 2}}}));
  EXPECT_THAT(
      refusal("type = 'indexed'\npath = 'web'\nseq_len = 1"),
      AllOf(StartsWith("bad input"), HasSubstr("web.idx: no such file"), HasSubstr("web_text_document?")));
}

Documents random_documents(std::mt19937& random) {
  Documents documents(random() % 6);
  for (std::vector<Ids>& document : documents) {
    document.resize(random() % 4);
    for (Ids& sequence : document) {
      sequence.resize(random() % 5);
      for (int32_t& id : sequence) id = static_cast<int32_t>(random() % 65499);
    }
  }
  return documents;
}

TEST_F(Files, TheWriterGivesTheFormatsBytesForRandomDocuments) {
  std::mt19937 random(1);
  for (int round = 0; round < 10; ++round) {
    const Documents documents = random_documents(random);
    const bool wide = round % 2 == 1;
    indexed::Writer writer(folder / "a", indexed::TokenType::for_vocabulary(wide ? 65500 : 65499));
    for (const std::vector<Ids>& document : documents) {
      for (const Ids& sequence : document) {
        writer.append(sequence);
        writer.end_sequence();
      }
      writer.end_document();
    }
    writer.commit();
    const IndexedFiles expected(documents, wide ? 4 : 8, wide ? 4 : 2);
    EXPECT_EQ(read_file(folder / "a.bin"), expected.bin);
    EXPECT_EQ(read_file(folder / "a.idx"), expected.idx);
  }
}

TEST_F(Files, ARandomlyDamagedIndexIsRefusedOrStaysInBounds) {
  std::mt19937 random(2);
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    IndexedFiles files(random_documents(random));
    const std::size_t place = random() % files.idx.size();
    poke(files.idx, place, static_cast<int64_t>(random() % 8) - 1, 1);
    if (round % 8 == 0) files.idx.resize(random() % files.idx.size());
    const std::string error = error_of([&] {
      const indexed::Index index(files.idx, files.bin.size(), "a");
      for (int64_t i = 0; i < index.documents(); ++i)
        ASSERT_LE(index.document_start(i), index.document_start(i + 1));
      ASSERT_EQ(index.document_start(index.documents()) * index.type().width, std::ssize(files.bin));
    });
    if (error == "no error") continue;
    ASSERT_THAT(error, StartsWith("bad input: a."));
    ++refused;
  }
  EXPECT_GT(refused, 4000);
}

}  // namespace
}  // namespace m3d::test
