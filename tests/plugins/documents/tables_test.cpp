// CSV and TSV through their plugin, and datasets inside archives. tests/huggingface/tables.py has the files
// that only pyarrow writes.
#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/reader.hpp>

#include "core/registry/host.hpp"
#include "reading.hpp"
#include "tests/support/host.hpp"

namespace m3d::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

class Tables : public testing::Test {
 protected:
  void SetUp() override {
    if (options.formats->named("csv") == nullptr) GTEST_SKIP() << "the plugin for Apache Arrow is not built";
  }
  Reading read(std::string_view bytes, const std::string& name = "a.csv") const {
    return read_bytes(bytes, options, name);
  }

  TestHost host;
  documents::ReadOptions options = documents::read_options(host.context());
};

TEST_F(Tables, GiveTheKeysColumnWithIdTitleAndLine) {
  const Reading reading = read("id,title,text\n7,T,\"One, \"\"two\"\"\nthree\"\n8,,\n\n9,U,5\" nails");
  ASSERT_EQ(reading.texts(), (Strings{"One, \"two\"\nthree", "5\" nails"}));
  EXPECT_EQ(reading.documents[0].id + reading.documents[0].title + reading.documents[1].id, "7T9");
  EXPECT_EQ(reading.documents[1].line, 6);
  EXPECT_EQ(reading.counts.empty, 1);
}

TEST_F(Tables, GiveTheCleanResultHoweverASpreadsheetSavedThem) {
  using namespace std::string_literals;
  const std::string clean = "id,text\n1,\"a, b\"\n2,NA\n";
  for (const std::string& saved :
       {clean, "\uFEFFid,text\r\n1,\"a, b\"\r\n2,NA"s, "id;text\n1;a, b\n2;NA\n"s,
        "sep=;\nid;text\n1;a, b\n2;NA\n"s, "id\ttext\n1\ta, b\n2\tNA\n"s,
        "\n,\nid,text\n\n1,\"a, b\"\n,\n2,NA\n,\n"s, "Reviews, 2024\n\nid; Text \n1;a, b\n2;NA\n"s,
        "Reviews,\n,\n" + clean, "By,me\n,\n" + clean, "Text,\r\n,\r\n" + clean,
        "id, \"text\"\n1, \"a, b\"\n2, NA\n"s, "Reviews\ntext\n\"a, b\"\nNA\n"s,
        ",\"TEXT\",,\n0,\"a, b\",,\n1,NA\n"s, "id,text\n1,\"a, b\"\n\uFEFFid,text\n2,NA\n"s,
        compressed("gzip", clean), pack("zip", nullptr, {{"b.csv", clean}})}) {
    EXPECT_EQ(read(saved).texts(), (Strings{"a, b", "NA"})) << saved;
  }
}

TEST_F(Tables, TabSeparatedQuotesAreKeptUnlessTheyEncloseCells) {
  const auto texts = [&](const std::string& rows) { return read("n\ttext\n" + rows, "a.tsv").texts(); };
  EXPECT_EQ(texts("1\t\"Hi\"\n2\t\"No,\" she said\n"), (Strings{"\"Hi\"", "\"No,\" she said"}));
  EXPECT_EQ(texts("1\t\"Open\n2\tand\n3\tclose\"\n"), (Strings{"\"Open", "and", "close\""}));
  EXPECT_EQ(texts("1\t\"Never closed\n2\tb\n"), (Strings{"\"Never closed", "b"}));
  EXPECT_EQ(texts("1\t\"Two\nlines\"\n2\t\"\"\"No,\"\" she said\"\n"),
            (Strings{"Two\nlines", "\"No,\" she said"}));
  EXPECT_EQ(texts("1\ta, text, b\n"), Strings{"a, text, b"});
  const std::string mixed = "1\t\"a \"\"b\"\"\"\n2\t\"c\" d\n";
  EXPECT_THAT(texts(mixed).back(), AllOf(StartsWith("a.tsv:3: "), HasSubstr("plain_tsv")));
  options.format = "plain_tsv";
  EXPECT_EQ(texts(mixed), (Strings{"\"a \"\"b\"\"\"", "\"c\" d"}));
}

TEST_F(Tables, RowsMayCrossAndOutgrowBlocks) {
  const std::string cell = repeated("A \"line\".\n", 250000);
  const std::string row = concat("1,\"", repeated("A \"\"line\"\".\n", 250000), "\"\n");
  EXPECT_TRUE(read("n,text\n" + row + row + "2,end\n").texts() == (Strings{cell, cell, "end"}));
  EXPECT_THAT(read("n,text\n" + row + "2\n").error, StartsWith("a.csv:250003: "));
}

TEST_F(Tables, BrokenOnesNameTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"id,text\n1,a, b\n", "a.csv:2: the row has 3 cells, but the header has 2"},
      {"id,text\n1,a\n2\n", "a.csv:3: the row has 1 cell,"},
      {"id,text\n1,\"cut\n2,b\n", "a.csv:2: a quoted cell of this row is never closed"},
      {"id,text\n1,\"No,\" she said\n", "a.csv:2: a quoted cell of this row goes on after"},
      {"id;body\n1;text\n", "a.csv: the table has no column \"text\", only \"id\", \"body\""},
      {"text,text\na,b\n", "a.csv: two columns are called \"text\""},
      {"text\ncaf\xE9\n", "a.csv:2:4: invalid UTF-8"},
      {"<!DOCTYPE html><title>Sign in</title>", "a.csv: this is a web page"}};
  for (const auto& [table, message] : cases) EXPECT_THAT(read(table).error, StartsWith(message));
  EXPECT_THAT(read("n\tbody\n1\ta, b, c\n", "a.tsv").error, HasSubstr("only \"n\", \"body\""));
  EXPECT_THAT(read("", "a.parquet").error, StartsWith("a.parquet: the Parquet file is damaged"));
  const TempDir folder;
  documents::Reader without_plugins(documents::list_inputs({folder.write("a.csv", "text\na\n")}));
  documents::Document document;
  EXPECT_THAT([&] { without_plugins.next(document); },
              testing::ThrowsMessage<Error>(HasSubstr("tools/install-deps")));
}

TEST_F(Tables, TheirLibraryIsLoadedAtTheFirstOne) {
  EXPECT_EQ(read("text\na\n", "a.txt").texts(), Strings{"text\na\n"});
  EXPECT_TRUE(host.core().library_hashes().empty());
  EXPECT_EQ(read("text\na\n").texts(), Strings{"a"});
  EXPECT_EQ(host.core().library_hashes().size(), 1U);
  EXPECT_THAT(documents::describe(options), HasSubstr("csv 1"));
}

TEST_F(Tables, RealOnesGiveTheRowsThatTheirSourceLists) {
  M3D_NEEDS_TEST_DATA();
  options.key = "text_a";
  const Strings texts = read_paths({data_file("tuning/sst2-dev.tsv")}, options).texts();
  EXPECT_EQ(texts.size(), 872U);
  EXPECT_EQ(texts.at(1), "unflinchingly bleak and desperate ");
}

TEST(Reader, RefusesAKeyThatNothingUses) {
  for (const char* file : {"Prose.", "[\"a\", \"b\"]", "<doc id=\"1\">\nA\n</doc>\n"})
    EXPECT_THAT(read_bytes(file, {.key = "body"}).error, StartsWith("in: `key` is \"body\", but no"));
  const std::string mixed = pack("pax", nullptr, {{"a", "Prose."}, {"b", "{\"body\": \"b\"}"}});
  EXPECT_EQ(read_bytes(mixed, {.key = "body"}).texts(), (Strings{"Prose.", "b"}));
}

TEST(Archives, OfADatasetGiveOneSplitAndNoCard) {
  const auto train = [](const std::vector<Member>& members) {
    return read_bytes(pack("zip", nullptr, members), {.split = M3D_SPLIT_TRAIN}).texts();
  };
  const Member card{"set/README.md", "Card."};
  EXPECT_EQ(train({card, {"set/a.jsonl", "{\"text\": \"a\"}"}, {"set/dev-0.jsonl", "{\"text\": \"b\"}"}}),
            Strings{"a"});
  EXPECT_EQ(train({{"w/wiki.test.raw", "a"}, card, {"w/wiki.train.raw", "b"}, {"w/wiki.valid.raw", "c"}}),
            Strings{"b"});
  EXPECT_EQ(train({{"test/1.txt", "a"}, {"train/1.txt", "b"}}), Strings{"b"});
  EXPECT_EQ(train({card, {"test_set/a.md", "a"}, {"test_set/evaluation.md", "b"}}),
            (Strings{"Card.", "a", "b"}));
}

}  // namespace
}  // namespace m3d::test
