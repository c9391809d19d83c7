// `m3d data extract`, and the checks that rest on an independent JSON parser.
#include <regex.h>

#include <nlohmann/json.hpp>
#include <random>
#include <sstream>

#include "reading.hpp"
#include "tests/support/program.hpp"

namespace m3d::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

Strings lines_of(const std::string& text) {
  Strings lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TEST(Json, IsAcceptedAndReadAsAnotherParserDoes) {
  const json record = {{"a", {1, -2.5e-3, nullptr, true, {{"text", "no"}}}}, {"text", "é\"\\/\b\n😀\x01 a"}};
  const std::string alphabet = "{}[]\",:\\u0d-.e1 t";
  std::mt19937 random(4);
  int accepted = 0;
  for (int trial = 0; trial < 600; ++trial) {
    std::string line = record.dump(-1, ' ', trial % 2 == 0);
    line.replace(1 + random() % (line.size() - 1), random() % 2, random() % 2,
                 alphabet[random() % alphabet.size()]);
    const json parsed = json::parse(line, nullptr, false);
    const Reading reading = read_bytes(line, {.format = "json"});
    if (parsed.is_object() && parsed.contains("text")) {
      ASSERT_EQ(reading.texts(), Strings{parsed["text"]}) << line;
      ++accepted;
    } else {
      ASSERT_NE(reading.error, "") << line;
    }
  }
  EXPECT_TRUE(accepted > 150 && accepted < 450) << accepted;
}

class Extract : public testing::Test {
 protected:
  Outcome run(Strings arguments) const {
    arguments.insert(arguments.begin(), {"data", "extract", "--output", "out.jsonl"});
    return run_m3d({.arguments = arguments, .folder = folder.path()});
  }
  std::vector<json> output() const {
    std::vector<json> records;
    for (const std::string& line : lines_of(read_file(folder / "out.jsonl")))
      records.push_back(json::parse(line));
    return records;
  }

  TempDir folder;
};

TEST_F(Extract, WritesIdTitleAndTextAndSaysWhatItSkipped) {
  folder.write("my dump.xml", page(7, "\"É\"", "Dr. A\\B came. He left.") + page(8, "B", "#REDIRECT [[É]]"));
  folder.write("b.txt", "Tab\tand \x02.\n");
  const Outcome outcome = run({"my dump.xml", "b.txt"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr("wrote 2 documents to out.jsonl; skipped 1 redirect"));
  EXPECT_EQ(json(output()), json::parse(R"([{"id": "7", "title": "\"É\"", "text": "Dr. A\\B came. He left."},
                                            {"id": "1", "title": "", "text": "Tab\tand \u0002.\n"}])"));
  ASSERT_EQ(run({"--sentences", "*.xml"}).status, 0);
  EXPECT_EQ(output().at(0)["text"], "Dr. A\\B came.\nHe left.");
}

TEST_F(Extract, JoinsThePiecesOfALongText) {
  const std::string text = repeated("Here are some words. ", 120000);
  folder.write("long.txt", text);
  ASSERT_EQ(run({"long.txt"}).status, 0);
  EXPECT_TRUE(output().at(0)["text"] == text);
  ASSERT_EQ(run({"long.txt", "--sentences"}).status, 0);
  EXPECT_TRUE(lines_of(output().at(0)["text"]) == Strings(120000, "Here are some words."));
}

TEST_F(Extract, GivesTheSameOrderAndTheSameFirstErrorOnAnyThreads) {
  std::string dump;
  for (int id = 0; id < 3000; ++id) dump += page(id, "A", repeated("Some [[a|text]]. ", id % 200 + 1));
  folder.write("good.xml", dump);
  folder.write("bad.xml", dump + repeated(page(0, "A", "&"), 50) + "<page>");
  for (const char* threads : {"1", "3"}) {
    ASSERT_EQ(run({"good.xml", "--threads", threads}).status, 0);
    const std::vector<json> records = output();
    ASSERT_EQ(records.size(), 3000U);
    for (size_t id = 0; id < records.size(); ++id) ASSERT_EQ(records[id]["id"], concat(id));
    EXPECT_THAT(run({"bad.xml", "--threads", threads}).err, HasSubstr("bad.xml:12003: broken XML"));
  }
}

TEST_F(Extract, LeavesTheOldOutputWhenItRefuses) {
  folder.write("out.jsonl", "{\"text\": \"old\"}\n");
  folder.write("cut.xml", page(1, "A", "Text.") + "<page>");
  folder.write("redirect.xml", page(1, "A", "#REDIRECT [[B]]"));
  const std::pair<const char*, const char*> cases[] = {
      {"cut.xml", "cut.xml:5: the dump is truncated"},
      {"redirect.xml", "no document with text; skipped 1 redirect"},
      {"missing.xml", "No such file"},
      {"out.jsonl", "the output is also an input"}};
  for (const auto& [input, message] : cases) {
    const Outcome outcome = run({input});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(read_file(folder / "out.jsonl"), "{\"text\": \"old\"}\n");
  }
}

/// The share of lines with anything that looks like markup. It shares no code with the cleaner.
double share_with_markup(const Strings& lines) {
  regex_t markup;
  EXPECT_EQ(
      regcomp(&markup,
              R"(\[\[|]]|\{\{|}}|\{\||\|}|\|\||''|<!--|-->|</?[a-z]+( [^<>]*)?/?>|&#?[a-z0-9]+;|__[a-z]+__|)"
              R"(\[(https?:)?//|^[*#:;|!=]|==|\| *[a-z-]+ *=|(style|class|colspan)=|thumb\||[0-9]px|)"
              R"((file|image|category):[^ ]| \( *[,;]? *\)|\( *[,;])",
              REG_EXTENDED | REG_ICASE | REG_NOSUB),
      0);
  const auto count = std::count_if(lines.begin(), lines.end(), [&](const std::string& line) {
    return regexec(&markup, line.c_str(), 0, nullptr, 0) == 0;
  });
  regfree(&markup);
  return static_cast<double>(count) / static_cast<double>(lines.size());
}

TEST_F(Extract, RendersTemplatesInTheDumpsLanguageAndCountsDroppedSentences) {
  const std::string article = page(1, "A", "Il {{data|4|5|1931}}. Ha {{odd|5}} case. Fine.");
  folder.write("in.xml", concat("<mediawiki xml:lang='it'>", article, "</mediawiki>\n<mediawiki><siteinfo>",
                                "<dbname>ptwiki</dbname></siteinfo>", article, "</mediawiki>"));
  EXPECT_THAT(run({"in.xml"}).err,
              HasSubstr("skipped 2 sentences with words that cannot be rendered ({{odd}} 2)"));
  EXPECT_EQ(output().at(0)["text"], "Il 4 maggio 1931. Fine.");
  EXPECT_EQ(output().at(1)["text"], "Il 4 de maio de 1931. Fine.");

  folder.write("mine.toml", "[templates.it]\nodd = '{1}'");
  EXPECT_THAT(run({"in.xml", "--templates", "mine.toml"}).err, HasSubstr("skipped 1 sentence with"));
  EXPECT_EQ(output().at(0)["text"], "Il 4 maggio 1931. Ha 5 case. Fine.");

  folder.write("mine.toml", "[templates.it]\nodd = '{1'");
  const Outcome refused = run({"in.xml", "--templates", "mine.toml"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("mine.toml:2: "));
}

TEST_F(Extract, GivesTheArticlesOfARealDumpWithHardlyAnyMarkup) {
  M3D_NEEDS_TEST_DATA();
  const Outcome outcome = run({data_file("wikipedia/enwiki-2016.xml.bz2")});
  EXPECT_THAT(outcome.err, HasSubstr("wrote 106 documents to out.jsonl; skipped 100 redirects and "));
  Strings lines;
  for (const json& article : output()) {
    for (std::string& line : lines_of(article["text"])) lines.push_back(std::move(line));
  }
  EXPECT_GT(lines.size(), 5000U);
  const double share = share_with_markup(lines);
  EXPECT_LT(share, 0.001);
  RecordProperty("lines", static_cast<int>(lines.size()));
  RecordProperty("share_with_markup", concat(share));
  EXPECT_EQ(
      share_with_markup({"a [[b]]", "{{a", "a<ref name=b>", "a&nbsp;b", "A () b", "== A ==", "|-", "Prose."}),
      0.875);
}

}  // namespace
}  // namespace m3d::test
