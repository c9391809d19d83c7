// Plain text, JSON, wikiextractor's output and MediaWiki XML.
#include <m3d/support/text/utf8.hpp>
#include <random>

#include "reading.hpp"

namespace m3d::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

TEST(PlainText, IsOneDocumentEvenIfItStartsLikeAnotherFormat) {
  for (const char* text : {"  Two\n\nparagraphs.\n",
                           "[run]\nseed = 1\n",
                           "[[nodiscard]] int f();\n",
                           "[1] A footnote.\n",
                           "[1, 2, 3]\n",
                           "[![badge](a.svg)](b)\n",
                           "[\"Hi,\" she said.]\n",
                           "[\"a\"] is a list.\n",
                           "{\n  int x = 1;\n}\n",
                           "{{ template }}\n",
                           "{\"a\": 1} is JSON.\n",
                           "{\"text\": \"a\"} is a record.\nMore.\n",
                           "{} is empty.\n",
                           "\"Quoted.\"\n",
                           "<html><body>Hi</body></html>\n",
                           "<?xml version=\"1.0\"?>\n<a/>\n",
                           "<doc> is a tag.\n",
                           "<page> is one too.\n",
                           "<mediawiki> starts a dump.\n",
                           "<!-- open\n",
                           "Say:\n{\"text\": \"a\"}\nDone.\n"}) {
    EXPECT_EQ(read_bytes(text).texts(), Strings{text});
  }
}

TEST(PlainText, CanBeAskedForByName) {
  EXPECT_EQ(read_bytes("{\"text\": \"a\"}", {.format = "text"}).texts(), Strings{"{\"text\": \"a\"}"});
  EXPECT_EQ(read_bytes("\"a\"\n\"b\"\n", {.format = "json"}).texts(), (Strings{"a", "b"}));
  EXPECT_THAT(read_bytes("Prose.", {.format = "mediawiki"}).error, StartsWith("in:1: expected <page>"));
  EXPECT_EQ(read_bytes("text\na\n", {.format = "text"}, "a.csv").texts(), Strings{"text\na\n"});
}

TEST(PlainText, IsCutAtALineElseAWordElseACharacter) {
  EXPECT_EQ(read_bytes("ab\ncd \n\nef gh", {.piece_bytes = 10}).texts(), (Strings{"ab\n", "cd \n\nef gh"}));
  EXPECT_EQ(read_bytes("ab cd  ef gh", {.piece_bytes = 8}).texts(), (Strings{"ab", " cd  ef", " gh"}));
  EXPECT_EQ(read_bytes("日本語", {.piece_bytes = 8}).texts(), (Strings{"日本", "語"}));
}

TEST(PlainText, ComesInPiecesThatJoinToTheFile) {
  const Strings parts = {"word", " ", "\n", "é", "日本", "\u3000", "😀"};
  std::mt19937 random(2);
  for (const size_t piece_bytes : {5, 64, 4000, 200000}) {
    std::string text = "a";
    while (text.size() < 5 * piece_bytes + 1000) text += parts[random() % parts.size()];
    const Reading reading = read_bytes(text, {.piece_bytes = piece_bytes});
    std::string joined;
    for (const documents::Document& piece : reading.documents) {
      ASSERT_TRUE(piece.text.size() <= piece_bytes && text::is_utf8(piece.text));
      ASSERT_EQ(piece.line, 1 + std::count(joined.begin(), joined.end(), '\n'));
      joined += piece.text;
      ASSERT_EQ(piece.continues, joined.size() < text.size());
    }
    EXPECT_TRUE(joined == text);
    EXPECT_EQ(reading.counts.documents, 1);
  }
}

TEST(Json, GivesTheKeysTextWithIdAndTitle) {
  const Reading reading =
      read_bytes(R"({"id": 7, "meta": {"body": "no", "x": NaN}, "title": "T", "body": "a\n\u00e9"}

{"body": ""}
{"body": null}
{"id": "x", "title": null, "body": ["One\ntwo.", "", " Three. "]})",
                 {.key = "body"});
  ASSERT_EQ(reading.texts(), (Strings{"a\né", "One two.\nThree."}));
  EXPECT_EQ(reading.documents[0].id + reading.documents[0].title + reading.documents[1].id, "7Tx");
  EXPECT_EQ(reading.documents[1].line, 5);
  EXPECT_TRUE(reading.documents[1].sentence_per_line && !reading.documents[0].sentence_per_line);
  EXPECT_EQ(reading.counts.empty, 2);
}

TEST(Json, MayBeAnArrayOrIndented) {
  for (const char* text : {R"([{"text":"a"},{"text":"b"}])", R"(["a", "b"])", R"([["a"], ["b"]])",
                           "{\n \"text\": \"a\"\n}\n{\n \"text\": \"b\"\n}"}) {
    EXPECT_EQ(read_bytes(text).texts(), (Strings{"a", "b"})) << text;
  }
  EXPECT_EQ(read_bytes("[]\n").texts(), Strings{});
  EXPECT_EQ(read_bytes("[" + repeated("\"One of many.\",", 30000) + "\"\"]").counts.documents, 30000);
}

TEST(Json, NamesTheLineAndCauseOfABrokenRecord) {
  const std::string good = "{\"text\": \"a\"}\n";
  const std::pair<const char*, const char*> cases[] = {
      {R"({"text": "b)", "the line ends inside a string (column 12)"},
      {R"({"text": "b")", "expected \",\" or \"}\", but found `{"},
      {R"({"text": "b",})", "expected a key in double quotes"},
      {R"({'text': 'b'})", "expected a key in double quotes"},
      {R"({"text": "b\q"})", "no valid escape"},
      {R"({"text": "\u12"})", "four hexadecimal digits"},
      {R"({"text": "\ud83d"})", "half of a surrogate pair"},
      {"{\"text\": \"a\tb\"}", "not escaped"},
      {R"({"n": 01, "text": "b"})", "expected a value, but found `01"},
      {R"(xt": "b"})", "expected a record"},
      {R"({"text": 5})", "the value of \"text\" is not a string"},
      {R"({"id": 1, "body": "b"})", "no key \"text\", only \"id\", \"body\""}};
  for (const auto& [line, cause] : cases) {
    EXPECT_THAT(read_bytes(concat(good, "\n", line, "\n", good)).error,
                AllOf(StartsWith("in:3: "), HasSubstr(cause)));
    EXPECT_THAT(read_bytes(concat(line, "\n", good, good)).error,
                AllOf(StartsWith("in:1: "), HasSubstr(cause)));
  }
  EXPECT_THAT(read_bytes(repeated(good, 50000) + "{\"te").error,
              StartsWith("in:50001: broken JSON: the file ends"));
  EXPECT_THAT(read_bytes("[" + good + "," + good).error,
              StartsWith("in:2: broken JSON: expected \",\" or \"]\""));
  EXPECT_THAT(read_bytes(repeated("{\"body\": \"a\"}\n", 9000)).error, HasSubstr("no key \"text\""));
  EXPECT_THAT(read_bytes("{'text': 'a'}\n", {}, "in.jsonl").error, StartsWith("in.jsonl:1: broken JSON"));
  for (const std::string& wrapped : {"```json\n" + good + "```\n", "// Exported.\n[\n" + good + "]\n"}) {
    EXPECT_THAT(read_bytes(wrapped, {}, "in.json").error, StartsWith("in.json:1: broken JSON"));
  }
}

TEST(Json, WithAnotherKeyAndABrokenLineIsStillNotProse) {
  const std::string lines = "{\"body\": \"a\"}\n{\"body\": \"b\n{\"body\": \"c\"}\n";
  EXPECT_THAT(read_bytes(lines).error, StartsWith("in:1: the record has no key \"text\""));
}

TEST(Limits, RefuseDeepNesting) {
  const auto nested = [](size_t depth) {
    return "{\"text\": \"a\", \"b\": " + repeated("[", depth - 1) + repeated("]", depth - 1) + "}";
  };
  EXPECT_EQ(read_bytes(nested(256)).texts(), Strings{"a"});
  EXPECT_THAT(read_bytes(nested(257)).error,
              StartsWith("in:1: the record is nested deeper than the limit of 256"));
  EXPECT_THAT(read_bytes("<mediawiki>\n" + page(1, "A", repeated("<a>", 100000))).error,
              StartsWith("in:4: elements are nested deeper than the limit of 256"));
}

TEST(Limits, RefuseARecordThatNeverEnds) {
  const std::string endless = repeated(compressed("zstd", std::string(1 << 20, 'a')), 4000);
  Strings starts = {"{\"text\": \"a\"}\n{\"other\": \""};
  if (exhaustive()) starts.insert(starts.end(), {"\n<doc id=\"1\">\n", "<mediawiki>\n<page><text>"});
  for (const std::string& start : starts) {
    EXPECT_THAT(read_bytes(compressed("zstd", start) + endless).error,
                StartsWith("in:2: the record that starts here is larger than the limit of 256 MiB"));
  }
}

TEST(Wikiextractor, OldAndNewOutputGiveTheSameText) {
  for (
      const char* output :
      {"<doc id=\"5\" url=\"u?curid=5\" title=\"\"R\" & B\">\n\"R\" & B\n\nR & B < </doc> pop.\n\n\n</doc>\n",
       "<doc id=\"5\" url=\"u\" title=\"&quot;R&quot; &amp; B\">\n\"R\" & B\n\nR &amp; B &lt; &lt;/doc&gt; "
       "pop.\n</doc>",
       R"({"id": "5", "url": "u?curid=5", "title": "\"R\" & B", "text": "R & B < </doc> pop."})",
       R"({"id": "5", "revid": "9", "url": "u?curid=5", "title": "\"R\" & B", "text": "R &amp; B &lt; &lt;/doc&gt; pop."})"}) {
    const Reading reading = read_bytes(output);
    ASSERT_EQ(reading.texts(), Strings{"R & B < </doc> pop."}) << output;
    EXPECT_EQ(reading.documents[0].id + reading.documents[0].title, "5\"R\" & B");
  }
  EXPECT_EQ(read_bytes(R"({"text": "&amp;"})").texts(), Strings{"&amp;"});
}

TEST(Wikiextractor, EmptyDocumentsAreCountedAndCutOnesRefused) {
  const std::string empty = "<doc id=\"1\" title=\"A\">\nA\n\n\n</doc>\n";
  EXPECT_EQ(read_bytes(empty).counts.empty, 1);
  EXPECT_THAT(read_bytes(empty + "<doc id=\"2\">\nCut").error, StartsWith("in:6: this <doc> has no </doc>"));
  EXPECT_THAT(read_bytes("<doc id=\"2\">\nCut\n" + empty).error,
              StartsWith("in:1: this <doc> has no </doc>"));
  EXPECT_THAT(read_bytes(empty + "Stray").error, StartsWith("in:6: expected <doc"));
}

TEST(MediaWiki, KeepsArticlesAndCountsTheRest) {
  const Reading reading = read_bytes(concat(
      "<?xml version=\"1.0\"?>\n<!-- a comment --><mediawiki version=\"0.3\"><siteinfo><namespaces>",
      R"(<namespace key="0"/><namespace key="1">Pogovor</namespace><namespace key="14">Kategorija</namespace>)",
      "</namespaces></siteinfo>", page(1, "R &amp; B: Live", "A &amp;amp; [[b]].[[kategorija:C]]", ""),
      page(2, "Pogovor:A", "Old schema.", ""), page(3, "B", "New schema.", "<ns>4</ns>"),
      page(4, "C", "Moved.", "<ns>0</ns><redirect title=\"A\"/>"), page(5, "D", "#PREUSMERITEV [[A]]", ""),
      page(6, "E", "{{stub}}"),
      page(7, "F", "Old.</text></revision><revision><text><![CDATA[New </page>.]]>"),
      "<logitem><id>1</id></logitem></mediawiki>"));
  ASSERT_EQ(reading.texts(), (Strings{"A & b.", "New </page>."}));
  EXPECT_EQ(reading.documents[0].id + reading.documents[0].title, "1R & B: Live");
  EXPECT_EQ(reading.counts.skipped(),
            "skipped 2 redirects, 2 pages in other namespaces and 1 article with no prose");
}

TEST(MediaWiki, CountsDroppedSentencesOverAllPagesAndNamesTheCommonestCauses) {
  const std::string article = page(1, "A", "It {{y}} is. It {{z}} is. It {{z}} {{y}} is. It {{x}} is. Kept.");
  EXPECT_EQ(
      read_bytes(article + page(2, "B", "b", "<ns>4</ns>") + page(3, "C", "#REDIRECT [[A]]") + article)
          .counts.skipped(),
      "skipped 1 redirect, 1 page in other namespaces and 8 sentences with words that cannot be rendered "
      "({{z}} 4, {{x}} 2, {{y}} 2)");
}

TEST(MediaWiki, IsReadBesideRecordsWithAnotherKeyAndBinaryFiles) {
  const TempDir folder;
  folder.write("a.xml", page(1, "A", "One."));
  folder.write("b.png", std::string_view("\x89PNG\r\n\x1A\n\0\0\0\rIHDR", 16));
  EXPECT_EQ(read_paths({folder.path()}, {.format = "mediawiki"}).texts(), Strings{"One."});
  folder.write("c.jsonl", R"({"body": "Two."})");
  EXPECT_EQ(read_paths({folder.path()}, {.key = "body"}).texts(), (Strings{"One.", "Two."}));
}

TEST(MediaWiki, NeedsItsEndUnlessAPartIsAskedFor) {
  const std::string whole = "<mediawiki>\n" + page(1, "A", "One.");
  const std::string second = page(2, "B", "Two.");
  for (const std::string& cut :
       {whole, whole + "</media", whole + whole + "</mediawiki>", compressed("bzip2", whole)}) {
    EXPECT_THAT(read_bytes(cut).error,
                AllOf(StartsWith("in:6: the dump is truncated"), HasSubstr("--partial")));
    EXPECT_EQ(read_bytes(cut, {.partial = true}).texts().back(), "One.");
  }
  const std::string stream = compressed("gzip", whole);
  for (const std::string& cut :
       {whole + "<page><title>\xC3", stream + stream.substr(0, 12), stream + std::string(600, '\0')}) {
    const Reading part = read_bytes(cut, {.partial = true});
    EXPECT_EQ(part.texts(), Strings{"One."});
    EXPECT_EQ(part.counts.missing_ends, 1);
  }
  const std::string lines = compressed("gzip", "{\"text\": \"a\"}\n");
  EXPECT_THAT(read_bytes(lines + lines.substr(0, 8), {.partial = true}).error, HasSubstr("truncated"));
  EXPECT_EQ(read_bytes(second).texts(), Strings{"Two."});
  for (size_t size = 1; size + 1 < second.size(); ++size) {
    ASSERT_THAT(read_bytes(whole + second.substr(0, size)).error,
                AllOf(StartsWith("in:6: "), HasSubstr("truncated")));
  }
  EXPECT_THAT(read_bytes(whole + second.substr(0, 60) + second).error,
              StartsWith("in:6: the <page> that starts here is cut"));
  EXPECT_THAT(read_bytes(whole + page(2, "B", "\nR & B")).error,
              StartsWith("in:9: broken XML: not well-formed"));
}

TEST(RealFiles, GiveTheDocumentsThatTheirSourcesList) {
  M3D_NEEDS_TEST_DATA();
  const std::pair<const char*, int> files[] = {{"wikipedia/enwiki-table-markup.xml.bz2", 5},
                                               {"wikipedia/simplewiki.xml.bz2", 6},
                                               {"wikiextractor/doc", 38},
                                               {"wikiextractor/json", 35},
                                               {"text/lambada_test.jsonl", 5153},
                                               {"indexed/my-corpus.json", 10000}};
  for (const auto& [name, count] : files)
    EXPECT_EQ(read_paths({data_file(name)}).counts.documents, count) << name;

  const documents::Counts japanese =
      read_paths({data_file("wikipedia/jawiki-2006.xml.bz2")}, {.partial = true}).counts;
  ASSERT_GE(japanese.by_formats.size(), 2U);
  int64_t pages = japanese.documents;
  for (const documents::SkipTotal& total : japanese.by_formats)
    pages += total.sum.noun == "redirect" || total.sum.noun == "page" ? total.sum.count : 0;
  EXPECT_EQ(pages, 66);
  EXPECT_THAT(japanese.skipped(), AllOf(HasSubstr(" redirects, "), HasSubstr(" in other namespaces")));
  if (exhaustive()) {
    EXPECT_EQ(read_paths({data_file("race/RACE.tar.xz")}, {.key = "article"}).counts.documents, 27933);
  }
}

}  // namespace
}  // namespace m3d::test
