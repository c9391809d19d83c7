// Cleaning markup, and splitting sentences.
#include <m3d/data/sentences/sentences.hpp>
#include <m3d/support/text/utf8.hpp>
#include <random>

#include "reading.hpp"
#include "wikitext_cleaner/cleaner.hpp"

namespace m3d::test {
namespace {

std::string clean(std::string_view markup) { return wikitext::clean(markup, wikitext::Site()); }

void expect_clean(std::initializer_list<std::pair<const char*, const char*>> cases) {
  for (const auto& [markup, prose] : cases) EXPECT_EQ(clean(markup), prose) << markup;
}

TEST(Wikitext, RemovesTemplatesCommentsAndReferences) {
  expect_clean(
      {{"{{Infobox\n| a = {{b|{{{c|d}}}}}\n| e = [[f|g]]\n}}\nText.", "Text."},
       {"A<!-- {{ <ref> -->b {{efn|<!-- }} -->}}d.", "Ab d."},
       {"A.<ref name=\"a/b\">{{cite|x</ref> B.<ref name=c /> C.<REF>y</Ref >", "A. B. C."},
       {"A.<ref>x</ref name=b> y</ref> B.", "A. B."},
       {"A.<gallery>\nFile:a.jpg|b\n</gallery>\n<syntaxhighlight lang=c>int a;</syntaxhighlight>", "A."},
       {"__NOTOC__A __FILE__.\n__KEIN_INHALTSVERZEICHNIS__\n", "A __FILE__."},
       {"The set {a, {b}} stays.", "The set {a, {b}} stays."}});
}

TEST(Wikitext, RemovesTables) {
  expect_clean({{"A.\n{| class=x\n|-\n| b\n:{|\n| c\n|}\nd\n|}\nE.", "A.\nE."},
                {"A.<table><tr><td>b<table><tr><td>c</table>d</td></tr></table>E.", "A.\nE."},
                {"{{begin}}\n|-\n! a\n| b || c\n|}\nD.", "D."},
                {"{|\n| a\n{{end}}\n== B ==\nC.", "B\nC."}});
}

TEST(Wikitext, KeepsTheTextOfLinks) {
  expect_clean(
      {{"[[a]]s, [[b#c|d ''e'']], [[f (g)|]], [[CSI: Miami]]", "as, d e, f, CSI: Miami"},
       {"[[:Category:A]], [[:de:B|b]], [[wikt:c|c]], [[doi:1|d]]", "Category:A, b, c, d"},
       {"See [https://a.org/?b=c the ''site''] [http://b.org]. Keep [sic].", "See the site. Keep [sic]."},
       {"[[a|b [c]]] d", "b [c] d"}});
}

TEST(Wikitext, RemovesFilesCategoriesAndOtherLanguages) {
  expect_clean({{"[[File:a.jpg|thumb|A [[b|c]] and [http://d.org e]]]Text.", "Text."},
                {"[[image : a\n|thumb\n|b [[c]]]]\nText.", "Text."},
                {"Text.[[Category:A|b]][[КАТЕГОРИЯ:В]][[画像:a]][[Mynd:a.PNG|b]]", "Text."},
                {"Text.\n[[de:A]]\n[[zh-min-nan:B]] [[simple:C]]", "Text."}});
}

TEST(Wikitext, RemovesFormattingButNotWhatOnlyLooksLikeIt) {
  expect_clean({{"''a'' '''b''' '''''c''''' ''''d'''' it's", "a b c 'd' it's"},
                {"The ''Iliad'''s hero", "The Iliad's hero"},
                {"''x''<sub>''i''</sub> ''{{lang|fr|''y''}}''", "xi y"},
                {"<span style=\"a\">b</span><br/>c H<sub>2</sub>O 10<sup>&minus;3</sup> 4<sup>th</sup>",
                 "b c H2O 10⁻³ 4th"},
                {"a < b, c > d, vector<int>", "a < b, c > d, vector<int>"},
                {"<nowiki>* [[a]] {{b}} ''c'' <i> &amp;</nowiki>", "* [[a]] {{b}} ''c'' <i> &"},
                {"Let <math>n + 1</math> be odd. So is <math>\\frac{{a}}{b}</math>.", "Let n + 1 be odd."},
                {"-{zh-hans:计算机;zh-hant:電腦}-和-{[[甲]]}--{H|zh-cn:乙}-", "计算机和甲"}});
}

TEST(Wikitext, DecodesEntitiesOnce) {
  expect_clean({{"&eacute;&#233;&#xE9;&#150;&Omega;&nbsp;a&shy;b", "ééé–Ω ab"},
                {"&amp;lt; &lt;b&gt; &#91;&#91;a&#93;&#93;", "&lt; <b> [[a]]"},
                {"R&B; &#xD800; &#99999999999; a&#0;b", "R&B; &#xD800; &#99999999999; ab"}});
}

TEST(Wikitext, MendsPunctuationOnlyWhereSomethingWasRemoved) {
  expect_clean({{"Orl ({{IPA|a}}; {{x}}) is f() , so.", "Orl is f() , so."},
                {"Orl ({{x}}; born 1900, {{y}}), a poet", "Orl (born 1900), a poet"},
                {"Orl ({{IPA|a}} or {{IPA|b}}), \"{{cn}}\" [({{cn}})] ends {{cn}}.", "Orl, ends."},
                {"A, {{cn}}, c <ref>d</ref>; e. {{cn}}. G {{cn}} .NET", "A, c; e. G .NET"},
                {"{{cn}}, then\n\n{{cn}}.\n\n* {{cn}} – {{cn}}", "then"},
                {"„Ja.“<ref>a</ref> Er ging “<ref>b</ref> so”.", "„Ja.“ Er ging “so”."},
                {"東京（{{IPA|a}}、{{x}}）は {{cn}} 首都。", "東京は首都。"}});
}

TEST(Wikitext, GivesALineToEachParagraphItemAndHeadingWithText) {
  expect_clean(
      {{"One\ntwo.\n\nThree:\n* a\n#: b\n----\n日本\n語", "One two.\nThree:\na\nb\n日本語"},
       {"== Empty ==\n{{a}}\n== ''Full'' == <!-- b -->\n=== Sub ===\nText.\n== Last ==", "Full\nSub\nText."},
       {"A.\n== See also ==\n* [[b]]\n=== More ===\n* c\n== D ==\n* e\n* [http://f.org f]", "A.\nD\ne"}});
}

TEST(Wikitext, KeepsTheProseAfterUnclosedMarkup) {
  expect_clean({{"One. {{b|c\n| d = e\nTwo {{cn}} h.", "One. Two h."},
                {"A [[b and [[c]].\n\nD]] e}}.", "A b and c.\nD e."},
                {"[[File:a.jpg|thumb|b\nC.\n\nD.", "C.\nD."},
                {"A <ref>b.\n\nC [http://d.org e\nf.", "A b.\nC e f."},
                {"A.<!-- b\n\nc", "A."}});
}

TEST(Wikitext, RecognisesRedirectsInAnyLanguage) {
  for (const char* markup :
       {"#REDIRECT [[A]]", "\n#redirect:[[A]] {{R}}", "#WEITERLEITUNG [[A]]", "＃転送[[A]]"}) {
    EXPECT_TRUE(wikitext::is_redirect(markup)) << markup;
  }
  for (const char* markup :
       {"#[[A]]", "# First [[A]]", "#First [[A]]\n#Next", "Use #REDIRECT [[A]]", "#redirects"}) {
    EXPECT_FALSE(wikitext::is_redirect(markup)) << markup;
  }
}

// Quadratic work on these would take hours, and recursion would overflow the stack.
TEST(Wikitext, SurvivesDeepAndUnclosedMarkup) {
  const size_t count = exhaustive() ? 1'000'000 : 100'000;
  const std::pair<const char*, const char*> pairs[] = {{"{{", "}}"},
                                                       {"{{a|", "}}"},
                                                       {"{{nowrap|a", "}}"},
                                                       {"[[", "]]"},
                                                       {"[[a|b", "]]"},
                                                       {"[[File:a|", "]]"},
                                                       {"[[File:a|\n\n", "]"},
                                                       {"[http://a ", "]"},
                                                       {"\n{|", "\n|}"},
                                                       {"<ref>", "</"},
                                                       {"<ref ", ">"},
                                                       {"<!--", "-->"},
                                                       {"<div>", "</div>"},
                                                       {"<nowiki>", "</a>"},
                                                       {"<sup>1", "</sup>"},
                                                       {"({{a}},", ")"},
                                                       {"-{", "}-"},
                                                       {"&", ";"},
                                                       {"__A", "'"},
                                                       {"[[a|''b'''c\n", "]]"},
                                                       {"=", "="},
                                                       {"{{x}} ", "."},
                                                       {"(a; {{x}}", ")"},
                                                       {"A {{x}}. ", "{{IPA|a}}"},
                                                       {"{{lang|a|b=c|d", "}}"},
                                                       {"{{s|I}}", "|"},
                                                       {"\n=a=", "\n*"}};
  for (const auto& [opener, closer] : pairs) {
    const std::string open = "Start.\n\n" + repeated(opener, count);
    EXPECT_TRUE(clean(open).starts_with("Start.")) << opener;
    EXPECT_TRUE(clean(open + repeated(closer, count)).starts_with("Start.")) << opener;
  }
  for (const char* unit : {".", ". ", "A. ", "a.", "「。", "\"", ".\" ", "( ", ". ("}) {
    EXPECT_FALSE(sentences::split(repeated(unit, count)).empty());
  }
}

/// Writes random well-formed markup, and the words of it that a reader would see.
class Writer {
 public:
  explicit Writer(unsigned seed) : random_(seed) {}

  void write(int depth, bool shown) {
    struct Wrapper {
      const char* opener;
      const char* closer;
      bool shows;
    };
    constexpr Wrapper wrappers[] = {{"{{efn|a=", "}}", false}, {"[[File:a.png|thumb|", "]]", false},
                                    {"[[target|", "]]", true}, {"<span class=\"a\">", "</span>", true},
                                    {"{{nowrap|", "}}", true}, {"<small>", "</small>", true}};
    for (unsigned parts = 1 + random_() % 3; parts > 0; --parts) {
      if (depth > 0 && random_() % 2 == 0) {
        const Wrapper& wrapper = wrappers[random_() % std::size(wrappers)];
        markup += wrapper.opener;
        write(depth - 1, shown && wrapper.shows);
        markup.append(wrapper.closer) += ' ';
      } else {
        const std::string word = concat("wé", random_() % 100);
        constexpr const char* after[] = {" ", "<ref>{{ [[a</ref> ", "<!-- }} ]] --> ", "&nbsp;"};
        markup += (random_() % 4 == 0 ? "'''" + word + "'''" : word) + after[random_() % std::size(after)];
        if (shown) prose += (prose.empty() ? "" : " ") + word;
      }
    }
  }

  std::string markup;
  std::string prose;

 private:
  std::mt19937 random_;
};

TEST(Wikitext, LeavesExactlyTheVisibleWordsOfRandomMarkup) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    Writer writer(seed);
    writer.write(5, true);
    ASSERT_EQ(clean(writer.markup), writer.prose) << writer.markup;
  }
}

TEST(Wikitext, MakesTidyUtf8OfAnySoupOfMarkup) {
  const Strings tokens = {"{{",    "}}",       "{",        "}",        "[[",        "]]",       "[",
                          "]",     "|",        "\n",       "\n\n",     "{|",        "|}",       "''",
                          "'''",   "==",       "*",        "<ref>",    "</ref>",    "<nowiki>", "</nowiki>",
                          "<sup>", "</sup>",   "File:",    "http://",  "&#",        ";",        "-",
                          "lang|", "convert|", "é",        "日",       "（",        "）",       "。",
                          ". ",    "A",        "1",        " ",        "\t",        "\x01",     "\x02",
                          "\x10",  "{{x}}",    "{{-s|I}}", "{{quote|", "{{IPA|a}}", "(",        ")"};
  std::mt19937 random(3);
  for (int trial = 0; trial < 8000; ++trial) {
    std::string markup;
    for (unsigned count = random() % 30; count > 0; --count) markup += tokens[random() % tokens.size()];
    const std::string lines = "\n" + clean(markup) + "\n";
    ASSERT_TRUE(text::is_utf8(lines)) << markup;
    ASSERT_LE(lines.size() - 2, 2 * markup.size()) << markup;
    for (const char* untidy : {"\x01", "\x02", "\x10", "\t", "  ", " \n", "\n "})
      ASSERT_EQ(lines.find(untidy), std::string::npos) << markup;

    std::string joined = sentences::one_per_line(markup);
    const auto is_space = [](char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; };
    ASSERT_TRUE(text::is_utf8(joined)) << markup;
    std::erase_if(joined, is_space);
    std::erase_if(markup, is_space);
    ASSERT_EQ(joined, markup);
  }
}

/// In each case, "|" marks the end of a sentence.
void expect_sentences(std::initializer_list<std::string> cases) {
  for (const std::string& marked : cases) {
    std::string prose = marked;
    std::erase(prose, '|');
    std::string expected;
    for (size_t at = 0; at < marked.size(); ++at) {
      expected += marked[at] == '|' ? '\n' : marked[at];
      if (marked[at] == '|' && marked[at + 1] == ' ') ++at;
    }
    EXPECT_EQ(sentences::one_per_line(prose), expected);
  }
}

TEST(Sentences, EndAtMarksQuotesAndLines) {
  expect_sentences({"One.| Two?!| \"Three.\"| (Four.)| Élan came.| 5 left.",
                    "\"Why?\" he asked... and left.| Да.| Нет.", "It was the 1990's.| Rock won.",
                    "Well . . . maybe."});
  EXPECT_EQ(sentences::one_per_line("\n Title \n\n\u3000One.\u00A0 Two\u3000\n"), "Title\nOne.\nTwo");
  EXPECT_TRUE(sentences::split(" \n").empty());
}

TEST(Sentences, DoNotEndAtAbbreviationsInitialsOrNumbers) {
  expect_sentences(
      {"Dr. Orl met Mrs. Ames (e.g. Ann) in St. Louis.| They talked.",
       "J. R. R. Tolkien and A. A. Milne wrote.| So did É. Zola.",
       "The U.S. Army left the U.S.| The war ended at 5 p.m.| It was World War I.| Then came peace.",
       "Acme Inc. Chairman Orl sold Acme Inc.| He left.",
       "See No. 5, Fig. 2 and pp. 3–4.| He said no.| Orl agreed.",
       "It cost $3.50 at example.com in 1999.| Prices rose by 2.| Sales fell.", "1. Mix well.| Bake.",
       "Er kam am 3. Mai, z. B. Montag.| Sie ging."});
}

TEST(Sentences, EndAtOtherScriptsMarksWithoutASpace) {
  expect_sentences({"今日は晴れ。|明日は？|雨だ！", "「行く。すぐ行く。」と言った。|次だ。",
                    "他说：“好。”|我们走了。", "値は３．１４である．|次．",
                    "東京（首都。最大の都市）にある。", "यह एक है।| वह दो है।", "هل هو؟| نعم.",
                    "그는 갔다.| 나는 왔다."});
}

}  // namespace
}  // namespace m3d::test
