// Sources, prepared tokens and indexed datasets that change behind a run's back.

#include <fstream>
#include <thread>

#include "tests/plugins/dataset/support.hpp"

namespace m3d::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

/// Changes a byte in place, and leaves the file's size and time as they were.
void overwrite(const fs::path& file, int64_t offset, char byte) {
  const fs::file_time_type time = fs::last_write_time(file);
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(offset).put(byte);
  fs::last_write_time(file, time);
}

class ChangedData : public DataTest {
 protected:
  static constexpr const char* in_order =
      "seq_len = 8\nshuffle = false\nsplit = [1]\nreset_positions = true\n";

  /// One document of zeros, which is too long for the digest to cover all of it.
  void write_large(const std::string& prefix) const {
    IndexedFiles files({{Ids{}}}, 8, 2);
    poke(files.idx, 34, large_tokens, 4);
    write(prefix, files);
    fs::resize_file(folder / (prefix + ".bin"), 2 * large_tokens);
  }

  static constexpr int64_t large_tokens = int64_t{1} << 26;
  static constexpr int64_t byte_outside_the_digest = 300'000;
};

TEST_F(ChangedData, ALargeSourceIsPreparedAgainWhateverItsSizeAndTime) {
  // The reader passes over the white space, so that there is little to tokenize.
  const std::string padding(17 << 20, ' ');
  const auto records = [&](const char* text) { return concat("{\"text\": \"", text, "\"}", padding, "\n"); };
  const fs::path source = folder.write("a.jsonl", records("_one one."));
  const fs::file_time_type time = fs::last_write_time(source);
  const auto open = [&] { return data(concat("path = 'a.jsonl'\n", in_order)); };
  const auto first_target = [&] { return open().targets(M3D_SPLIT_TRAIN).at(0); };
  EXPECT_EQ(first_target(), 'o');

  fs::last_write_time(folder.write("new", records("_two two.")), time);
  fs::rename(folder / "new", source);
  EXPECT_EQ(first_target(), 't');
  overwrite(source, 11, 'T');
  EXPECT_EQ(first_target(), 'T');

  fs::last_write_time(source, time + std::chrono::hours(1));
  EXPECT_THAT(open().host.notes(), Not(HasSubstr("tokenizing into")));
}

TEST_F(ChangedData, PreparedTokensAreVerifiedAsTheyAreReadAndThenMadeAgain) {
  folder.write("a.txt", std::string(100'000, 'x'));
  const std::string table = concat("path = 'a.txt'\n", in_order);
  const Data running = data(table);
  const int64_t last = running.open() - 1;
  overwrite(fs::directory_iterator(folder / "cache/prepared")->path() / "tokens.bin", 199'980, 'y');
  EXPECT_EQ(running.read(0).at("targets"), Ids(8, 'x'));
  EXPECT_THAT(error_of([&] { running.read(last); }),
              AllOf(StartsWith("bad input"), HasSubstr("tokens.bin: bytes 196608 to 200000 have changed"),
                    HasSubstr("cached tokens are damaged")));
  const Data again = data(table);
  EXPECT_EQ(again.read(again.open() - 1).at("targets"), Ids(8, 'x'));
}

TEST_F(ChangedData, AnIndexedDatasetThatChangesUnderARunStopsItWithThatCause) {
  const IndexedFiles files(counting_documents(std::vector<int32_t>(600, 8)));
  const std::map<std::string, std::function<void()>> changes{
      {"a.bin: the file has changed from 19200 to 100 bytes",
       [&] { fs::resize_file(folder / "a.bin", 100); }},
      {"a.idx: the file has changed from 12042 to 0 bytes", [&] { fs::resize_file(folder / "a.idx", 0); }},
      {"a.bin: bytes 0 to 19200 have changed", [&] { overwrite(folder / "a.bin", 19'000, 1); }},
      {"a.idx: the file has changed since", [&] { overwrite(folder / "a.idx", 12'000, 1); }}};
  for (const auto& [message, change] : changes) {
    write("a", files);
    // Some file systems' clocks tick only every few milliseconds.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const Data running = data(concat("type = 'indexed'\npath = 'a'\n", in_order));
    const int64_t last = running.open() - 1;
    change();
    EXPECT_THAT(error_of([&] { running.read(last); }), AllOf(StartsWith("bad input"), HasSubstr(message)));
  }

  write("a", files);
  const Data running = data(concat("type = 'indexed'\npath = 'a'\n", in_order));
  running.open();
  for (const char* name : {"a.bin", "a.idx"})
    fs::last_write_time(folder / name, fs::file_time_type::clock::now() + std::chrono::hours(1));
  EXPECT_EQ(running.read(1).at("tokens"), counting(8, 8));
}

TEST_F(ChangedData, OneTokenOfALargeBinThatChangesBetweenResumesStopsTheRun) {
  write_large("a");
  folder.write("train.toml",
               "model = { layers = 1, hidden = 4, heads = 1, vocab = 4 }\n"
               "data = { type = 'indexed', path = 'a', seq_len = 4, split = [1] }\n"
               "train = { steps = 9, batch = 1 }");
  ASSERT_EQ(m3d({"run", "train.toml", "--until", "1"}).status, 0);
  overwrite(folder / "a.bin", byte_outside_the_digest, 1);
  const Outcome refused = m3d({"run", "train.toml", "--until", "2"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("a: its tokens have changed since the run last read them"));

  overwrite(folder / "a.bin", byte_outside_the_digest, 0);
  EXPECT_THAT(m3d({"run", "train.toml", "--until", "2"}).err, HasSubstr("resuming after step 1"));
}

TEST_F(ChangedData, AHeldOutPairIsNeverTrainedOn) {
  write("a", IndexedFiles({{Ids(40, 1)}}));
  for (const char* name : {"b", "copy"}) write(name, IndexedFiles({{Ids(40, 2)}}));
  const auto refused = HasSubstr("holds only validation and test files, which are never trained on");
  EXPECT_THAT(refusal("type = 'indexed'\nseq_len = 4\npath = 'copy'\nvalid = 'b'"), refused);
  EXPECT_THAT(
      refusal("type = 'blend'\nseq_len = 4\nsources = [{ type = 'indexed', path = 'a', test = 'b.bin' },"
              " { type = 'indexed', path = './b' }]"),
      refused);
}

TEST_F(ChangedData, AChangedBinIsNoticedBesideAChangedKey) {
  write("a", IndexedFiles({{Ids(40, 1)}}));
  folder.write("train.toml",
               "model = { layers = 1, hidden = 4, heads = 1, vocab = 4, max_positions = 8 }\n"
               "data = { type = 'indexed', path = 'a', seq_len = 4, split = [1] }\n"
               "train = { steps = 9, batch = 1 }");
  ASSERT_EQ(m3d({"run", "train.toml", "--until", "1"}).status, 0);
  write("a", IndexedFiles({{Ids(40, 2)}}));
  const Outcome refused = m3d({"run", "train.toml", "--set", "data.seq_len=8"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("a: its tokens have changed since the run last read them"));
}

}  // namespace
}  // namespace m3d::test
