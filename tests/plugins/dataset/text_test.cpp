// Datasets over text, their cache, and the data commands.

#include <sys/wait.h>
#include <unistd.h>

#include <m3d/tokenizer.hpp>
#include <random>

#include "tests/plugins/dataset/support.hpp"
#include "tests/plugins/fetch/server.hpp"

namespace m3d::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

Ids bytes_of(std::string_view text) {
  Ids ids;
  for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
  return ids;
}

/// Words, accents and runs of white space, which test where a document may be cut.
std::string random_text(std::size_t bytes) {
  const std::array parts{"the", "cat's", " ", " ", " ", "  ", "\n", "\n\n", "é", "日本", "1234", ".", "A"};
  std::mt19937 random(4);
  std::string text;
  while (text.size() < bytes) text += parts.at(random() % parts.size());
  return text;
}

class Text : public DataTest {
 protected:
  /// Keys with which the validation targets are all tokens but the first.
  static std::string whole(const std::string& path) {
    return concat("seq_len = 1000\nshuffle = false\nsplit = [0, 1]\npath = ", path, "\n");
  }
  Ids tokens(const std::string& path, const std::string& more = "") const {
    return data(whole(path) + more).targets(M3D_SPLIT_VALID);
  }
  std::vector<fs::path> entries() const { return {fs::directory_iterator(folder / "cache/prepared"), {}}; }
};

TEST_F(Text, FilesFoldersGlobsAndListsGiveTheirDocumentsInOrder) {
  folder.write("my données/a.txt", "_ab");
  folder.write("my données/b.jsonl", "{\"text\": \"cd\"}\n{\"text\": \"\"}\n{\"text\": \"e\"}");
  EXPECT_EQ(tokens("'my données'"), bytes_of("ab\n\ncd\n\ne"));
  EXPECT_EQ(tokens("'my données/*.txt'"), bytes_of("ab"));
  EXPECT_EQ(tokens("['my données/b.jsonl', 'my données/a.txt']"), bytes_of("d\n\ne\n\n_ab"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "my données"), {}), 2);
}

TEST_F(Text, ABlendsSourceIsTextUnlessItNamesAType) {
  folder.write("a.txt", "_ab");
  const Data blend = data("type = 'blend'\nseq_len = 8\nsplit = [0, 1]\nsources = [{ path = 'a.txt' }]");
  EXPECT_EQ(blend.targets(M3D_SPLIT_VALID), bytes_of("ab"));
}

TEST_F(Text, AFileGivesTheSameTokensHoweverItWasSaved) {
  using namespace std::string_literals;
  for (const std::string& saved : {"_a\nb"s, "\xEF\xBB\xBF_a\r\nb"s, "\xFF\xFE_\0a\0\r\0\n\0b\0"s}) {
    folder.write("a.txt", saved);
    EXPECT_EQ(tokens("'a.txt'"), bytes_of("a\nb"));
  }
}

TEST_F(Text, OneLargeFileGetsAValidationShare) {
  folder.write("a.txt", std::string(100'000, 'x'));
  const Data text = data("path = 'a.txt'\nseq_len = 100");
  EXPECT_EQ(text.open(), (96'900 - 1) / 100);
  EXPECT_EQ(text.targets(M3D_SPLIT_VALID).size(), 3000 - 1);
}

TEST_F(Text, TheEndOfDocumentTokenFollowsEachDocument) {
  M3D_NEEDS_TEST_DATA();
  folder.write("a.jsonl", "{\"body\": \"Hello world\"}\n{\"body\": \"Hello\"}\n");
  EXPECT_EQ(tokens("'a.jsonl'", "key = 'body'" + tokenizer("gpt2")), (Ids{995, 50256, 15496, 50256}));
}

TEST_F(Text, AHugeDocumentGetsTheIdsOfTheWholeOnAnyThreads) {
  M3D_NEEDS_TEST_DATA();
  const std::string text = random_text(1'200'000) + std::string(300'000, 'z') + " end";
  folder.write("a.txt", text);
  for (const int threads : {1, 3}) {
    fs::remove_all(folder / "cache");
    const Data pieces = data(concat(whole("'a.txt'"), "[run]\nthreads = ", threads, tokenizer("gpt2")));
    const Context context = pieces.host.context();
    Ids expected;
    Tokenizer(context.create(M3D_TOKENIZER_KIND, context["tokenizer"])).encode(text, expected);
    expected.erase(expected.begin());
    expected.push_back(50256);
    EXPECT_TRUE(pieces.targets(M3D_SPLIT_VALID) == expected) << threads << " threads";
  }
}

TEST_F(Text, AUrlOrADumpsNameIsFetchedOnce) {
  const Server server([](const HttpRequest& request, std::size_t) {
    if (request.target.starts_with("/a.txt")) return serve(request, "_abc");
    if (!request.target.ends_with("/xxwiki-latest-pages-articles.xml.bz2")) return Reply{404};
    return serve(request,
                 "<mediawiki><page><title>T</title><ns>0</ns><id>1</id><revision>"
                 "<text>A [[b|cat]] sat.</text></revision></page></mediawiki>");
  });
  setenv("no_proxy", "*", 1);
  setenv("M3D_WIKIMEDIA_MIRROR", server.url().c_str(), 1);
  const std::string url = concat("'", server.url("/a.txt?key=hush"), "'");
  EXPECT_THAT(error_of([&] { tokens(url, "checksum = '" + std::string(64, '0') + "'"); }),
              HasSubstr("checksum"));
  EXPECT_THAT(data(whole(url)).host.notes(), AllOf(HasSubstr("/a.txt: 4 tokens"), Not(HasSubstr("hush"))));
  EXPECT_EQ(tokens("'xxwiki'", "type = 'wikipedia'"), bytes_of(" cat sat."));

  const std::size_t requests = server.requests().size();
  EXPECT_EQ(tokens(url), bytes_of("abc"));
  EXPECT_EQ(tokens("'xxwiki'", "type = 'wikipedia'"), bytes_of(" cat sat."));
  folder.write("xxwiki/local.txt", "_local");
  EXPECT_EQ(tokens("'xxwiki'", "type = 'wikipedia'"), bytes_of("local"));
  EXPECT_EQ(server.requests().size(), requests);
}

TEST_F(Text, DataThatGivesNoSampleIsExplained) {
  folder.write("empty.txt", "");
  folder.write("blank.txt", " \n\n");
  folder.write("short.txt", "ten bytes.");
  folder.write("bad.txt", "fine\nnot \xFF fine");
  const auto refused = [&](const char* path) { return refusal(concat("seq_len = 64\npath = ", path)); };
  EXPECT_THAT(refused("'gone.txt'"), AllOf(StartsWith("bad input"), HasSubstr("gone.txt")));
  EXPECT_THAT(refused("[]"), HasSubstr("data.path is an empty list"));
  EXPECT_THAT(refused("'empty.txt'"),
              AllOf(StartsWith("bad input"), HasSubstr("empty.txt: the file is empty")));
  EXPECT_THAT(refused("'blank.txt'"),
              StartsWith("bad input: blank.txt: there is no text in 1 file of 3 bytes"));
  EXPECT_THAT(
      refused("'short.txt'"),
      StartsWith("declined: short.txt: the training share has 10 of the 10 tokens, too few for one sample, "
                 "which needs 65"));
  EXPECT_THAT(refused("'bad.txt'"),
              AllOf(StartsWith("bad input"), HasSubstr("bad.txt:2"), HasSubstr("UTF-8")));
  EXPECT_THAT(refused("'short.txt'\nchecksum = 'abc'"), HasSubstr("data.checksum applies only"));
}

TEST_F(Text, TheCacheServesUntilTheSourceOrAnOptionChanges) {
  const fs::path source =
      folder.write("a.jsonl", "{\"text\": \"_one\", \"other\": \"_two\"}\n{\"text\": \"\", \"other\": \"\"}");
  EXPECT_THAT(data(whole("'a.jsonl'")).host.notes(),
              AllOf(HasSubstr("tokenizing into"), HasSubstr("skipped 1")));
  EXPECT_THAT(data("path = 'a.jsonl'\nseq_len = 2", 7).host.notes(),
              AllOf(Not(HasSubstr("tokenizing into")), HasSubstr("skipped 1")));
  ASSERT_EQ(entries().size(), 1);
  EXPECT_THAT(entries()[0].filename().native(), StartsWith("a.jsonl-"));
  EXPECT_EQ(tokens("'a.jsonl'", "key = 'other'"), bytes_of("two"));

  // An edit that keeps both the size and the time.
  const fs::file_time_type time = fs::last_write_time(source);
  std::string edited = read_file(source);
  folder.write("a.jsonl", edited.replace(edited.find("one"), 3, "ONE"));
  fs::last_write_time(source, time);
  EXPECT_EQ(tokens("'a.jsonl'"), bytes_of("ONE"));
}

TEST_F(Text, ADamagedEntryIsMadeAgain) {
  folder.write("a.txt", "_some text");
  const uint64_t fingerprint = data(whole("'a.txt'")).fingerprint;
  for (const char* name : {"tokens.bin", "tokens.idx", "about.txt"}) {
    const fs::path file = entries().at(0) / name;
    const std::string good = read_file(file);
    for (const std::string& bad : {good.substr(0, good.size() - 2), "x" + good.substr(1), std::string()}) {
      folder.write(file, bad);
      const Data mended = data(whole("'a.txt'"));
      EXPECT_THAT(mended.host.notes(), HasSubstr("damaged")) << name;
      EXPECT_EQ(mended.fingerprint, fingerprint);
      EXPECT_EQ(read_file(file), good);
    }
    fs::remove(file);
    EXPECT_EQ(tokens("'a.txt'"), bytes_of("some text"));
  }
}

TEST_F(Text, OfSeveralProcessesOneTokenizesAndAllGetTheTokens) {
  const std::string text = "_" + random_text(2'000'000);
  folder.write("a.txt", text);
  const Ids expected = bytes_of(text.substr(1));
  std::vector<pid_t> children(4);
  for (pid_t& child : children) {
    if ((child = fork()) != 0) continue;
    int outcome = 2;
    error_of([&] {
      const Data shared = data(whole("'a.txt'"));
      const bool made = shared.host.notes().find("tokenizing into") != std::string::npos;
      if (shared.targets(M3D_SPLIT_VALID) == expected) outcome = made ? 1 : 0;
    });
    _exit(outcome);
  }
  std::vector<int> outcomes;
  for (const pid_t child : children) {
    int status = 0;
    waitpid(child, &status, 0);
    outcomes.push_back(WIFEXITED(status) ? WEXITSTATUS(status) : -1);
  }
  EXPECT_THAT(outcomes, ::testing::UnorderedElementsAre(1, 0, 0, 0));
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Text, AGptTrainsStraightFromAWikipediaDump) {
  M3D_NEEDS_TEST_DATA();
  folder.write("train.toml", concat(R"(
      model = { layers = 1, hidden = 32, heads = 2 }
      train = { steps = 30, batch = 8 }
      optimizer = { lr = 1e-2 }
      [data]
      type = "wikipedia"
      seq_len = 64
      path = ')",
                                    data_file("wikipedia/enwiki-2016.xml.bz2").native(), "'"));
  const Outcome outcome = m3d({"run", "train.toml"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("in 106 documents"), HasSubstr("100 redirects")));
  const std::string metrics = read_file(folder / "runs/train/metrics.jsonl");
  const std::size_t last = metrics.rfind("valid_loss");
  ASSERT_NE(last, std::string::npos);
  // Guessing a byte costs 5.5, and knowing how often each occurs in English about 3.2.
  EXPECT_LT(std::stod(metrics.substr(metrics.find(':', last) + 1)), 3.5);
}

TEST_F(Text, TheCacheServesUntilATableOfTemplatesChanges) {
  folder.write("a.xml", "<page><title>T</title><revision><text>A {{odd}} cat.</text></revision></page>");
  for (const char* word : {"big", "red"}) {
    folder.write("mine.toml", concat("[templates.all]\nodd = '", word, "'"));
    EXPECT_EQ(tokens("'a.xml'", "templates = 'mine.toml'"), bytes_of(concat(" ", word, " cat.")));
  }
  EXPECT_THAT(data(whole("'a.xml'") + "templates = 'mine.toml'").host.notes(),
              Not(HasSubstr("tokenizing into")));
}

TEST_F(Text, APluginThatOnlyGivesDocumentsGetsTheSameSamplesAndACache) {
  std::string records;
  for (int first = 0; first < 40; ++first) {
    records += R"({"text": ")";
    for (int second = 0; second < 40; ++second)
      records += concat(second > 0 ? " " : "", first, " + ", second, " = ", first + second, ".");
    records += "\"}\n";
  }
  folder.write("a.jsonl", records);
  folder.write(
      "vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n+\n=\n.\n" + [] {
        std::string numbers;
        for (int number = 0; number < 80; ++number) numbers += concat(number, "\n");
        return numbers;
      }());
  const auto samples = [&](const std::string& rest, const char* split) {
    folder.write("train.toml",
                 concat("plugins.paths = ['", (build_dir() / "tests/plugins/dataset/sums").native(),
                        "']\ntrain = { steps = 1, batch = 1 }\ndata.seq_len = 32\n", rest));
    const Outcome outcome =
        m3d({"data", "samples", "train.toml", "--json", "--count", "20", "--split", split});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  };
  const std::string sums = "data.type = 'sums'\ndata.limit = 40\n";
  const std::string gpt = "model = { layers = 1, hidden = 8, heads = 1 }\n";
  const std::string bert =
      "model = { type = 'bert', layers = 1, hidden = 8, heads = 1 }\ntokenizer.path = 'vocab.txt'\n";
  for (const std::string& model : {gpt, bert}) {
    const Outcome training = samples(model + sums, "train");
    const Outcome validation = samples(model + sums, "valid");
    EXPECT_THAT(training.err, HasSubstr("sums: tokenizing into"));
    EXPECT_THAT(validation.err, Not(HasSubstr("tokenizing into")));
    EXPECT_EQ(training.out, samples(model + "data.path = 'a.jsonl'", "train").out);
    EXPECT_EQ(validation.out, samples(model + "data.path = 'a.jsonl'", "valid").out);
  }
  EXPECT_THAT(samples(gpt + "data.type = 'sums'", "train").err, HasSubstr("in 100 documents"));
}

using DataCommands = DataTest;

TEST_F(DataCommands, TokenizeReproducesMegatronsFilesByteForByte) {
  M3D_NEEDS_TEST_DATA();
  const Outcome outcome = m3d({"data", "tokenize", data_file("indexed/my-corpus.json"), "--tokenizer",
                               data_file("tokenizers/gpt2"), "--append-eod", "--output", "out/a"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(read_file(folder / "out/a.bin") == read_file(data_file("indexed/my-gpt2_text_document.bin")));
  EXPECT_TRUE(read_file(folder / "out/a.idx") == read_file(data_file("indexed/my-gpt2_text_document.idx")));
}

TEST_F(DataCommands, TokenizeMakesASequenceOfEachSentence) {
  std::string text;
  std::vector<Ids> sentences;
  for (int i = 0; i < 20'000; ++i) {  // Far more than one passage.
    const std::string sentence = concat("This is sentence number ", i, " here.");
    text += concat(sentence, i % 3 == 0 ? "\n" : " ");
    sentences.push_back(bytes_of(sentence));
  }
  folder.write("a.txt", text);
  folder.write("b.jsonl", R"({"text": ["One. Still one", "Two"]})");
  ASSERT_EQ(
      m3d({"data", "tokenize", "a.txt", "b.jsonl", "--tokenizer", "bytes", "--sentences", "--output", "a"})
          .status,
      0);
  const IndexedFiles expected({sentences, {bytes_of("One. Still one"), bytes_of("Two")}}, 8, 2);
  EXPECT_TRUE(read_file(folder / "a.bin") == expected.bin);
  EXPECT_TRUE(read_file(folder / "a.idx") == expected.idx);
}

TEST_F(DataCommands, AFailedTokenizeKeepsTheOldFiles) {
  const IndexedFiles old(counting_documents({3}));
  write("a", old);
  folder.write("bad.jsonl", "{\"text\": \"a\"}\n{\"text\": \"b\"}\n{\"text\": oops}\n");
  const Outcome broken = m3d({"data", "tokenize", "bad.jsonl", "--tokenizer", "bytes", "--output", "a"});
  EXPECT_EQ(broken.status, 2);
  EXPECT_THAT(broken.err, HasSubstr("bad.jsonl:3"));
  EXPECT_EQ(read_file(folder / "a.bin") + read_file(folder / "a.idx"), old.bin + old.idx);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 3);

  EXPECT_THAT(
      m3d({"data", "tokenize", "bad.jsonl", "--tokenizer", "bytes", "--append-eod", "--output", "a"}).err,
      HasSubstr("--append-eod needs an end-of-document token"));
  EXPECT_THAT(m3d({"data", "tokenize", "a.bin", "--tokenizer", "bytes", "--output", "a"}).err,
              HasSubstr("--output would replace the input a.bin"));
}

TEST_F(DataCommands, ShowCountsAndPrintsADocument) {
  write("a", IndexedFiles({{{1}}, {{104, 105}, {33}}}, 8, 2));
  const std::string counts = R"({"documents": 2, "sequences": 3, "tokens": 4, "dtype": "uint16")";
  EXPECT_EQ(m3d({"data", "show", "a"}).out, "documents  2\nsequences  3\ntokens     4\ndtype      uint16\n");
  EXPECT_EQ(m3d({"data", "show", "a.idx", "--json"}).out, counts + "}\n");
  EXPECT_EQ(m3d({"data", "show", "a", "--json", "--document", "1"}).out,
            counts + ", \"ids\": [104, 105, 33]}\n");
  EXPECT_EQ(m3d({"data", "show", "a", "--document", "1"}).out, "104 105\n33\n");
  EXPECT_EQ(m3d({"data", "show", "a", "--document", "1", "--tokenizer", "bytes"}).out, "hi\n!\n");
  const Outcome beyond = m3d({"data", "show", "a", "--document", "2"});
  EXPECT_EQ(beyond.status, 2);
  EXPECT_THAT(beyond.err, HasSubstr("--document 2 does not exist: a has 2 documents"));
}

TEST_F(DataCommands, MergeJoinsDocumentsInTheWidestTypeEvenOverAnInput) {
  Documents all{{}, {{1, 2}, {}, {3}}, {}};
  write("a", IndexedFiles(all, 8, 2));
  const Documents more{{counting(70'000, 300'000)}, {{5}, {}}};
  write("b", IndexedFiles(more, 4, 4));
  write("none", IndexedFiles({}, 1, 1));
  const Outcome outcome = m3d({"data", "merge", "a", "none", "b.bin", "b.idx", "--output", "a"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  all.insert(all.end(), more.begin(), more.end());
  const IndexedFiles expected(all, 4, 4);
  EXPECT_TRUE(read_file(folder / "a.bin") == expected.bin);
  EXPECT_EQ(read_file(folder / "a.idx"), expected.idx);
}

}  // namespace
}  // namespace m3d::test
