// The format's one reader and writer, on indexes that the test spells out.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <xxhash.h>

#include <m3d/support/checkpoint/index.hpp>
#include <m3d/support/checkpoint/reader.hpp>

#include "tests/support/files.hpp"

namespace m3d::test {
namespace {

using nlohmann::json;

std::string xxh3(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

/// A [3, 4] tensor of bytes that count from 0, each repeated to make an element, in three boxes.
class Boxes : public testing::Test {
 protected:
  Boxes() {
    add({0, 0}, {3, 1}, {0, 4, 8});
    add({0, 1}, {2, 3}, {1, 2, 3, 5, 6, 7});
    add({2, 1}, {1, 3}, {9, 10, 11});
  }

  static std::string elements(const std::vector<int>& values) {
    std::string bytes;
    for (const int value : values) bytes.append(4, static_cast<char>(value));
    return bytes;
  }

  void add(const std::vector<int>& origin, const std::vector<int>& shape, const std::vector<int>& values) {
    const std::string file = concat("rank-", boxes.size());
    folder.write(file, "header" + elements(values));
    shards[file] = {{"bytes", 6 + 4 * values.size()}, {"header_bytes", 6}, {"header_xxh3", xxh3("header")}};
    boxes.push_back({{"origin", origin},
                     {"shape", shape},
                     {"file", file},
                     {"offset", 6},
                     {"xxh3", {xxh3(elements(values))}}});
  }

  checkpoint::Index read_index(const json& listed) const {
    const json index{{"format", "m3d.checkpoint"},
                     {"version", 1},
                     {"shards", shards},
                     {"tensors", {{"w", {{"dtype", "F32"}, {"shape", {3, 4}}, {"boxes", listed}}}}}};
    const std::string rest = index.dump().substr(1);
    return checkpoint::read_index(
        folder.write("index.json", concat(R"({"xxh3":")", xxh3(rest), "\",\n", rest)),
        [](const auto&...) { return true; });
  }

  std::string refusal(const json& listed) const {
    try {
      checkpoint::Reader(folder.path(), read_index(listed).tensors).read("w", whole, 0);
    } catch (const Error& error) {
      return error.what();
    }
    return "none";
  }

  TempDir folder;
  json boxes = json::array();
  json shards;
  const checkpoint::Region whole = checkpoint::Region::whole({3, 4});
};

TEST_F(Boxes, AreAssembledForAnyRegionInChunks) {
  checkpoint::Reader reader(folder.path(), read_index(boxes).tensors);
  EXPECT_EQ(reader.read("w", whole, 0).bytes, elements({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  const checkpoint::Region corner{{1, 0}, {2, 2}};
  EXPECT_EQ(reader.read("w", corner, 0).bytes, elements({4, 5, 8, 9}));
  const checkpoint::Chunk second = reader.read("w", corner, 3, 1);
  EXPECT_EQ(second.first, 2);
  EXPECT_EQ(second.bytes, elements({8, 9}));
}

TEST_F(Boxes, AreRefusedUnlessTheyCoverTheTensorIntact) {
  const std::vector<std::pair<const char*, const char*>> changes{
      {R"({"origin":[1,1]})", "do not cover it exactly once"},
      {R"({"origin":[3,1]})", "do not cover it exactly once"},
      {R"({"origin":[2]})", "impossible"},
      {R"({"shape":[1e3,-3]})", "impossible"},
      {R"({"shape":[4294967296,4294967296]})", "impossible"},
      {R"({"offset":5})", "rank-2 is damaged: w does not match"},
      {R"({"offset":7})", "rank-2 is cut short"},
      {R"({"xxh3":[]})", "a checksum for each MiB"},
      {R"({"xxh3":["x"]})", "not hexadecimal"},
      {R"({"xxh3":["1"]})", "rank-2 is damaged: w does not match"},
      {R"({"file":"other"})", "'other' not found"},
      {R"({"file":"../x"})", "of the same folder"}};
  for (const auto& [change, message] : changes) {
    json changed = boxes;
    changed[2].update(json::parse(change));
    EXPECT_THAT(refusal(changed), testing::HasSubstr(message)) << change;
  }
  boxes.erase(2);
  EXPECT_THAT(refusal(boxes), testing::HasSubstr("do not cover"));
}

TEST_F(Boxes, AreWrittenAsTheyWereRead) {
  checkpoint::write_index(folder / "written.json", {{"note", "a \"quoted\" text"}},
                          read_index(boxes).tensors);
  const std::string text = read_file(folder / "written.json");
  const json written = json::parse(text);
  EXPECT_EQ(written.at("xxh3"), xxh3(text.substr(text.find('\n') + 1)));
  EXPECT_EQ(written.at("tensors").at("w").at("boxes"), boxes);
  EXPECT_EQ(written.at("shards"), shards);
  EXPECT_EQ(checkpoint::read_head(folder / "written.json").at("note"), "a \"quoted\" text");
  EXPECT_THROW(checkpoint::write_index(folder / "written.json", {}, {}), Error)
      << "files are made exclusively";
}

}  // namespace
}  // namespace m3d::test
