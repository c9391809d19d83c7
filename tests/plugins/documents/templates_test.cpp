// Templates in sentences: the built-in table, users' tables, and the sentences that are dropped.
#include "reading.hpp"
#include "wikitext_cleaner/cleaner.hpp"

namespace m3d::test {
namespace {

using MarkupAndProse = std::initializer_list<std::pair<const char*, const char*>>;
using Causes = std::map<std::string, int64_t>;

wikitext::Site site_in(std::string_view language, const Strings& tables = {}) {
  wikitext::Site site(wikitext::load_templates(tables));
  site.set_language(language);
  return site;
}

/// Returns the causes of the sentences that were dropped.
Causes expect_prose(const wikitext::Site& site, MarkupAndProse cases) {
  wikitext::Dropped dropped;
  for (const auto& [markup, prose] : cases)
    EXPECT_EQ(wikitext::clean(markup, site, dropped), prose) << markup;
  return dropped;
}

void expect_words(std::string_view language, MarkupAndProse cases) {
  EXPECT_EQ(expect_prose(site_in(language), cases), Causes{}) << language;
}

TEST(Templates, KeepAmountsDatesQuotationsAndNamesInEnglish) {
  expect_words(
      "en",
      {{"It is {{convert|40|km|mi|0|abbr=on}} long.", "It is 40 km long."},
       {"{{convert|5|-|8|C}}, {{cvt|1|to|2|km2}}, {{convert|6|ft|2|in|m}}", "5–8 °C, 1 to 2 km², 6 ft 2 in"},
       {"{{lang|fr|[[a|la]] ''mer''}} {{lang-de|Meer}} {{nowrap|1=a = b}}", "la mer Meer a = b"},
       {"{{As of|2010}}, 1{{ndash}}{{frac|2|1|3}} of ''Orl''{{'s}} {{chem|H|2|O}}",
        "As of 2010, 1–2 1/3 of Orl's H2O"},
       {"It cost {{US$|2 million}} and went by {{HMS|Ajax|22|6}}.",
        "It cost US$2 million and went by HMS Ajax."},
       {"Born {{birth date|1931|05|04}}, wed {{start date|df=y|1950|6|1}}.",
        "Born May 4, 1931, wed 1 June 1950."},
       {"It weighs {{val|5.97|e=24|u=kg}} {{as of|2020|3|lc=y}}.",
        "It weighs 5.97×10²⁴ kg as of March 2020."},
       {"{{nihongo|Tokyo|東京|Tōkyō}} is at {{coord|35|41|N|139|41|E}}.",
        "Tokyo (東京, Tōkyō) is at 35°41′N 139°41′E."},
       {"{{ill|Orl|de}} met {{ill|de|Ames}} and {{Template:Ill|A (b)|fr|lt=Ann}}.", "Orl met Ames and Ann."},
       {"She said:\n{{quote|Go. Now.|Ann}}\nThey went.", "She said:\nGo. Now.\n— Ann\nThey went."},
       {"A vowel such as {{IPA|/a/}} is written {{angbr|a}}.", "A vowel such as /a/ is written ⟨a⟩."},
       {"{{nowrap|{{math|1=a = b}} holds}} {{lang|2=so|1=en}}", "a = b holds so"}});
}

TEST(Templates, KeepTheirWordsInOtherLanguages) {
  expect_words(
      "fr",
      {{"Il est à {{unité|850|m}} du col, sur {{Unité|2.5|km|2}}.", "Il est à 850 m du col, sur 2,5 km²."},
       {"Le {{date|1|05|1931}}, le {{date-|4 mai 1931|en France}} et en {{date||mai|1931}}.",
        "Le 1er mai 1931, le 4 mai 1931 et en mai 1931."},
       {"Au {{s-|XIX|e}}, au {{-s|I}} et au {{XXe siècle}}, Otton {{Ier}} fut {{3e}}.",
        "Au XIXe siècle, au Ier siècle av. J.-C. et au XXe siècle, Otton Ier fut 3e."},
       {"Il dit {{citation|oui}} à {{heure|4|30}} pour {{euro|5}}.", "Il dit « oui » à 4 h 30 pour 5 €."},
       {"{{refnec|Il partit|date=mai 2020}}<ref>a</ref>{{,}}<ref>b</ref>.", "Il partit."}});
  expect_words("de", {{"Orl ({{enS|Earl}}) liegt auf {{Höhe|115|DE-NHN}} und ist {{\"|schön}}.",
                       "Orl (englisch Earl) liegt auf 115 m ü. NHN und ist „schön“."}});
  expect_words("es", {{"Mide 45{{esd}}km desde el {{siglo|XX||s}} y el {{fecha|4|5|1931}}.",
                       "Mide 45 km desde el siglo XX y el 4 de mayo de 1931."}});
  expect_words("it", {{"Ha {{M|23.1|u=°C}} e {{TA|38 km}}{{senza fonte}}.", "Ha 23,1 °C e 38 km."}});
  expect_words("ru",
               {{"В {{нп5|Квартал (Берлин)|квартале|de|Viertel}} {{num|3500}} домов{{нет АИ|3|01|2018}}.",
                 "В квартале 3500 домов."}});
  expect_words("pl", {{"{{Fakt|Był tam {{link-interwiki|Jan Orl|Q=Q1}}|data=2017-11}} {{lang|de}}.",
                       "Był tam Jan Orl."}});
  expect_words("nl", {{"Het is {{formatnum:2.5}} km{{Bron?||2019|04|15}}.", "Het is 2,5 km."}});
  expect_words("sv", {{"Född {{datum|1931|5|4}}{{källa behövs|datum=2020-01}}.", "Född 4 maj 1931."}});
  expect_words("ceb", {{"{{formatnum:11.9}} km sa Orl.{{efn|group=saysay|A}}", "11.9 km sa Orl."}});
  expect_words("pt", {{"No {{séc|XIII}} tinha {{fmtn|900}} casas.", "No século XIII tinha 900 casas."}});
  expect_words("uk", {{"Це {{нп|Орл|місто|de|Orl}}.", "Це місто."}});
  expect_words(
      "ja", {{"{{仮リンク|ボン法|en|Bonn Act}}が成立した{{要出典|date=2020年3月}}。", "ボン法が成立した。"}});
  expect_words("zh", {{"{{tsl|en|Spin wave|自旋波}}和{{link-de|广场|Platz}}。", "自旋波和广场。"}});
  expect_words("ar", {{"نهر {{ألمانية|Spree}} طويل.", "نهر (بالألمانية: Spree) طويل."}});
}

TEST(Templates, FollowTheSitesLanguageWhereNamesCollide) {
  expect_words("frwiki", {{"Il dit {{citation|oui}} le 2{{e}} jour.", "Il dit « oui » le 2e jour."}});
  expect_words("simplewiki", {{"He said so{{citation|a}} 2{{e|3}} times.", "He said so 2×10³ times."}});
  expect_words("pt-BR", {{"Em {{data|4|5|1931}}.", "Em 4 de maio de 1931."}});
  expect_words("it", {{"Il {{data|4|5|1931}}.", "Il 4 maggio 1931."}});
  EXPECT_EQ(expect_prose(site_in("en"), {{"It is {{s|X}} now.", ""}}), (Causes{{"{{s}}", 1}}));
  EXPECT_EQ(site_in("commonswiki").language(), "");
}

TEST(Templates, GoByTheirArgumentsWithoutALanguage) {
  expect_words("", {{"Le refuge est à {{unité|850|m}} du col. Il a ouvert le {{date|4|mai|1931}}.",
                     "Le refuge est à 850 m du col. Il a ouvert le 4 mai 1931."},
                    {"It opened on {{date|4 May 1931}}{{citation|title=A}}.", "It opened on 4 May 1931."},
                    {"Il dit {{citation|oui}} au {{s|XII}}.", "Il dit « oui » au XIIe siècle."},
                    {"It is {{convert|1|to|2.5|km}} long.", "It is 1 to 2.5 km long."}});
}

TEST(Templates, ThatStandForNoWordsLeaveTheSentenceWhole) {
  expect_words(
      "en",
      {{"Orl{{sfn|A|1990|p=2}} was{{citation needed|date=May 2020}} a poet{{efn|Or not.}}.",
        "Orl was a poet."},
       {"Orl ({{IPAc-en|ɔː|l}} {{respell|ORL}}; born 1900) is{{POV-inline}} one.", "Orl (born 1900) is one."},
       {"{{Odd box\n|a=b}}'''eOrl''' is one.\n{{Odd navbox}}", "eOrl is one."},
       {"{{odd}} One.{{odd|a}} Two. {{odd}} Three ({{odd}}). {{odd}}", "One. Two. Three."},
       {"一つ。{{odd}}二つ。", "一つ。二つ。"},
       {"A.[[File:a.png|b {{odd}} c]]\n{|\n| d {{odd}} e\n|}\nF{{efn|g {{odd}} h}}.", "A.\nF."},
       {"Towns:\n{{odd}}\n* Orl\n{{odd}}", "Towns:\nOrl"}});
}

TEST(Templates, ThatLeaveAHoleDropTheirSentenceAlone) {
  const Causes causes = expect_prose(
      site_in("en"),
      {{"One. It cost {{Odd_price|5}} then. Three.", "One. Three."},
       {"One. It went by {{odd}}. Three.", "One. Three."},
       {"One. {{odd}} was there. {{odd}}, too. Four.", "One. Four."},
       {"He met Dr. {{odd}} Ames (born {{odd}}). Two.", "Two."},
       {"一つ。{{odd}}は川だ。長さは{{odd}}だ。四つ。", "一つ。四つ。"},
       {"* {{odd}}: a river\n* Orl\n== In {{odd}} ==\nText.", "Orl\nText."},
       {"== Empty ==\nIt is {{nowrap|a {{odd}}}}.\n== Full ==\nText.", "Full\nText."},
       {"One. It is\n{{odd}}\nlong. Three.", "One.\nThree."},
       {"It is {{convert}} long. Two.", "Two."},
       {"It has {{#expr:1+1}} parts. It has {{{1}}} parts. Three.", "Three."},
       {"One. So\n:<math>\\pi</math>,\nwhere r is long. Let <math>x^2</math> be. Four.", "One.\nFour."}});
  EXPECT_EQ(causes, (Causes{{"<math>", 3},
                            {"{{#expr:}}", 1},
                            {"{{convert}}", 1},
                            {"{{odd price}}", 1},
                            {"{{odd}}", 11},
                            {"{{{parameter}}}", 1}}));
}

TEST(Templates, KeepLongQuotationsButBoundNestingAndGrowth) {
  const wikitext::Site site = site_in("fr");
  const std::string speech = repeated("Un mot. ", 500) + "Fin.";
  EXPECT_EQ(wikitext::clean("{{citation|" + speech + "}}", site), "« " + speech + " »");
  const auto nested = [](size_t depth) {
    return "Un " + repeated("{{nobr|", depth) + "mot" + repeated("}}", depth);
  };
  EXPECT_EQ(wikitext::clean(nested(16), site), "Un mot");
  EXPECT_EQ(wikitext::clean(nested(17), site), "");
  for (const std::string& markup :
       {repeated("{{-s|I}}\n\n", 100), "1<sup>" + repeated("4", 100) + "</sup>"}) {
    EXPECT_LE(wikitext::clean(markup, site).size(), 2 * markup.size());
  }
}

TEST(TemplateFiles, ExtendAndOverrideTheBuiltInTable) {
  const TempDir folder;
  const std::string first = folder.write("first.toml", R"toml(
    [words.cs]
    month = ["ledna", "února"]
    [templates.cs]
    "Datum|dat" = ["{1:number}. {2:month} {rok|3|'t. r.'}", "{1}"]
    "loď *" = "{short?}[{0} ]{1..-}"
    [templates.all]
    convert = "{1} {2} or so"
    tag = "old"
  )toml");
  const std::string second = folder.write("second.toml", "\xEF\xBB\xBF[templates.all]\r\ntag = \"\"\r\n");
  const Causes causes =
      expect_prose(site_in("cs", {first, second}),
                   {{"A {{datum|04|2|rok=1931}}, {{Dat|4|Ledna}}, {{dat|dnes}}{{tag}}.",
                     "A 4. února 1931, 4. ledna t. r., dnes."},
                    {"A {{loď X|a|b|short=y}} {{convert|4|km}} {{nowrap|c}}.", "A loď X a-b 4 km or so c."},
                    {"A {{loď X|a}} b.", ""}});
  EXPECT_EQ(causes, (Causes{{"{{loď x}}", 1}}));
  EXPECT_EQ(wikitext::clean("It is {{convert|1|to|2|km}}.", site_in("", {first})), "It is 1 to or so.");
  EXPECT_EQ(wikitext::clean("It is {{dat|a}}.", site_in("en", {first})), "");

  const auto hash = [](const Strings& paths) { return wikitext::hash(*wikitext::load_templates(paths)); };
  const uint64_t before = hash({first});
  EXPECT_NE(before, hash({}));
  EXPECT_EQ(before, hash({folder.write("copy.toml", read_file(first))}));
  EXPECT_NE(before, hash({folder.write("first.toml", "[templates.all]")}));
}

TEST(TemplateFiles, ErrorsNameTheFileTheLineAndTheCause) {
  const std::string head = "[templates.en]\n";
  const std::pair<std::string, const char*> cases[] = {
      {head + "a = {1}", ":2: Error while parsing"},
      {"a = \"{1}\"", ":1: unknown section \"a\""},
      {"[templates]\n\nabc = \"{1}\"", ":3: \"abc\" is not a language's section"},
      {"[templates.English]", ":1: \"English\" is not a language's section"},
      {head + "a = 1", ":2: \"a\" needs text in quotes"},
      {head + "a = []", ":2: \"a\" needs 1 to 32 patterns"},
      {head + "a = [\n\"{1}\",\n\"{1\"]", ":4: \"a\": a \"{\" is not closed"},
      {head + "a = \"[{1}\"", ":2: \"a\": a \"[\" is not closed"},
      {head + "a = \"{1}]\"", ":2: \"a\": a \"]\" has no \"[\""},
      {head + "a = \"{{{1}}}\"", ":2: \"a\": a field has single braces"},
      {head + "a = \"{}\"", ":2: \"a\": a field needs an argument's number or name"},
      {head + "a = \"{1:mnth}\"", ":2: \"a\": \"mnth\" is neither a list"},
      {head + "a = \"" + repeated("[", 257) + "\"", ":2: \"a\": the pattern is longer than the limit of 256"},
      {head + "\"{{a}}\" = \"\"", ":2: \"{{a}}\" is not a template's name"},
      {head + "A = \"\"\n\"b|a\" = \"\"", ":3: \"a\" has two entries for en"},
      {"[words.en]\nmonth = \"May\"", ":2: the list \"month\" must read"},
      {repeated("a.", 1000) + "a = 1", ":1: the line has more than the limit of 256 dots"},
      {repeated("#\n", 600'000), ": the file is larger than the limit of 1 MiB"}};
  const TempDir folder;
  for (const auto& [toml, message] : cases) {
    const std::string path = folder.write("t.toml", toml);
    EXPECT_THAT([&] { wikitext::load_templates({path}); },
                testing::ThrowsMessage<Error>(testing::StartsWith(path + message)));
  }
  EXPECT_THAT([&] { wikitext::load_templates({folder / "none.toml"}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("none.toml: cannot be read")));
}

}  // namespace
}  // namespace m3d::test
