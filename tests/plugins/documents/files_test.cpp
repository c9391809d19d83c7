// Encodings, folders, globs, compression and archives.
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <m3d/support/io/file.hpp>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/utf8.hpp>
#include <random>

#include "reading.hpp"

namespace m3d::test {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
namespace fs = std::filesystem;

constexpr const char* filters[] = {"gzip", "bzip2", "xz", "zstd"};

/// The C library's conversion of as much of `utf8` as it finds valid, whose size it sets `used` to.
std::string convert(std::string utf8, const char* encoding, size_t* used = nullptr) {
  std::string bytes(4 * utf8.size(), '\0');
  char* from = utf8.data();
  char* to = bytes.data();
  size_t from_left = utf8.size();
  size_t to_left = bytes.size();
  iconv_t converter = iconv_open(encoding, "UTF-8");
  iconv(converter, &from, &from_left, &to, &to_left);
  iconv_close(converter);
  if (used != nullptr) *used = utf8.size() - from_left;
  return bytes.substr(0, bytes.size() - to_left);
}

TEST(Utf8, AcceptsWhatTheCLibraryAccepts) {
  const std::string alphabet = "a\x7F\x80\x8F\x90\x9F\xA0\xBF\xC0\xC1\xC2\xDF\xE0\xED\xEF\xF0\xF4\xF5\xFF";
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    std::string bytes(random() % 40, 'x');
    for (int i = 0; i < 4; ++i) bytes += alphabet[random() % alphabet.size()];
    bytes.append(random() % 40, 'x');
    size_t valid = 0;
    convert(bytes, "UTF-16LE", &valid);
    ASSERT_EQ(text::valid_utf8_prefix(bytes), valid) << testing::PrintToString(bytes);
  }
}

TEST(Decoder, GivesTheSameTextForEveryEncodingAndEveryCut) {
  for (const char* encoding : {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"}) {
    const std::string bytes = convert("\uFEFFé\r\n日本\r😀\n\r\n", encoding);
    for (size_t step = 1; step <= bytes.size(); ++step) {
      text::Decoder decoder(bytes, "in");
      std::string decoded;
      for (size_t at = 0; at < bytes.size(); at += step) decoder.decode(bytes.substr(at, step), decoded);
      decoder.finish();
      ASSERT_EQ(decoded, "é\n日本\n😀\n\n") << encoding << " in steps of " << step;
    }
  }
}

TEST(Decoder, ReadsAWholeFileOrSaysWhyNot) {
  const TempDir folder;
  EXPECT_EQ(text::read_text_file(folder.write("a", convert("\uFEFFa = 'é'\r\n", "UTF-16LE"))), "a = 'é'\n");
  EXPECT_THAT([&] { text::read_text_file(folder / "b"); },
              testing::ThrowsMessage<Error>(HasSubstr("No such file")));
  EXPECT_THAT([&] { text::read_text_file(folder.path()); },
              testing::ThrowsMessage<Error>(HasSubstr("directory")));
  EXPECT_THAT([] { text::require_utf8("a\nb\xFF", "in"); },
              testing::ThrowsMessage<Error>(StartsWith("in:2:2: ")));
}

TEST(Decoder, ReadsAPipeUpToTheLimit) {
  const auto from_pipe = [](size_t limit) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    const io::Descriptor reading(ends[0]);
    EXPECT_EQ(write(io::Descriptor(ends[1]).get(), "a\r\nb", 4), 4);
    return text::read_text_file(concat("/dev/fd/", ends[0]), limit);
  };
  EXPECT_EQ(from_pipe(4), "a\nb");
  EXPECT_THAT([&] { from_pipe(3); },
              testing::ThrowsMessage<Error>(HasSubstr("larger than the limit of 3 bytes")));
}

TEST(Decoder, RefusesWideTextWithoutAByteOrderMark) {
  const auto explains = AllOf(HasSubstr("UTF-16 without a byte-order mark"), HasSubstr("zero"));
  for (const char* encoding : {"UTF-16LE", "UTF-16BE", "UTF-32LE"}) {
    for (const char* text : {"a = 'é'\n", "Привет мир\n", "Plain words.\n"}) {
      const std::string bytes = convert(text, encoding);
      EXPECT_THAT([&] { text::decode_text(bytes, "in"); },
                  testing::ThrowsMessage<Error>(AllOf(StartsWith("in:1:"), explains)));
      for (const char* format : {"auto", "text"})
        EXPECT_THAT(read_bytes(bytes, {.format = format}).error, AllOf(StartsWith("in:"), explains))
            << encoding << text;
    }
  }
  const TempDir folder;
  folder.write("a.txt", "Text.");
  folder.write("notes.md", convert("Café notes.\n", "UTF-16LE"));
  EXPECT_THAT(read_paths({folder.path()}).error, AllOf(HasSubstr("notes.md:1:2: "), explains));
}

TEST(Reader, GivesTheCleanResultHoweverAFileWasSaved) {
  const Strings files = {"{\"text\": \"Café\"}\n\n{\"text\": \"日本\"}\n",
                         "[\n  {\"text\": \"Café\"},\n\n  {\"text\": \"日本\"}\n]\n",
                         "<doc id=\"1\" title=\"A\">\nA\n\nCafé\n</doc>\n\n<doc id=\"2\">\n日本\n</doc>\n",
                         "<mediawiki>\n" + page(1, "A", "Café") + page(2, "B", "日本") + "</mediawiki>\n"};
  for (const std::string& clean : files) {
    std::string windows;
    for (const char byte : clean) windows += byte == '\n' ? "\r\n" : std::string(1, byte);
    for (const std::string& saved :
         {clean, windows, "\uFEFF" + windows, clean.substr(0, clean.size() - 1), "\n \n" + clean + "\n\n",
          convert("\uFEFF" + windows, "UTF-16LE"), convert("\uFEFF" + clean, "UTF-16BE"),
          compressed("gzip", convert("\uFEFF" + windows, "UTF-16LE"))}) {
      EXPECT_EQ(read_bytes(saved, {}, "mes données/日本 [1].txt").texts(), (Strings{"Café", "日本"}))
          << saved;
    }
    EXPECT_EQ(read_bytes(repeated("\uFEFF" + clean, 2)).texts(), (Strings{"Café", "日本", "Café", "日本"}));
  }
}

TEST(Reader, NamesThePlaceOfBadEncoding) {
  EXPECT_THAT(read_bytes("one\r\ncaf\xE9 au lait").error, StartsWith("in:2:4: invalid UTF-8 (byte 0xE9)"));
  EXPECT_THAT(read_bytes(repeated("line\n", 100000) + "\xFF").error,
              StartsWith("in:100001:1: invalid UTF-8"));
  EXPECT_THAT(read_bytes("a\n\xE6\x97").error, StartsWith("in:2:1: the file ends inside a UTF-8 character"));
  EXPECT_THAT(read_bytes("\xFF\xFE"
                         "a\0\0\xD8"
                         "b\0"s)
                  .error,
              StartsWith("in:1:2: invalid UTF-16"));
}

TEST(Inputs, ListsAFolderInOrderWithoutHiddenFilesPipesOrCircles) {
  const TempDir folder;
  for (const char* name : {"b", "a/z", "a/B", ".git/config", "a/.swap", "é"}) folder.write(name, name);
  fs::create_directory_symlink(folder.path(), folder / "a/up");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_EQ(read_paths({folder.path()}).texts(), (Strings{"a/B", "a/z", "b", "é"}));
  EXPECT_EQ(read_paths({folder / "b", folder / "a/.swap", folder / "b"}).texts(),
            (Strings{"b", "a/.swap", "b"}));
  EXPECT_TRUE(documents::list_inputs({folder / "pipe"}).at(0).pipe);
}

TEST(Inputs, ExpandsGlobsEvenBelowAFolderWhoseNameLooksLikeOne) {
  const TempDir folder;
  const fs::path base = folder / "set [1]";
  for (const char* name : {"1.txt", "2.md", "x/3.txt", "x/y/4.txt", ".5.txt"})
    folder.write(base / name, name);
  EXPECT_EQ(read_paths({base / "*.txt"}).texts(), Strings{"1.txt"});
  EXPECT_EQ(read_paths({base / "[12].*"}).texts(), (Strings{"1.txt", "2.md"}));
  EXPECT_EQ(read_paths({base / "**/*.txt"}).texts(), (Strings{"1.txt", "x/3.txt", "x/y/4.txt"}));
  EXPECT_EQ(read_paths({base / "?/**"}).texts(), (Strings{"x/3.txt", "x/y/4.txt"}));
}

TEST(Inputs, RefusesWhatIsMissing) {
  const TempDir folder;
  EXPECT_THAT(read_paths({folder / "gone"}).error, AllOf(HasSubstr("/gone: "), HasSubstr("No such file")));
  EXPECT_THAT(read_paths({folder / "*.txt"}).error, HasSubstr("*.txt: no file matches"));
  EXPECT_THAT(read_paths({folder.path()}).error, HasSubstr("the folder is empty"));
}

TEST(Reader, CountsWhatItSkipsInAFolderAndRefusesItByName) {
  const TempDir folder;
  folder.write("a.png", "\x89PNG\r\n\x1A\n\0\0\0\rIHDR"s);
  folder.write("b.docx", pack("zip", nullptr, {{"word/document.xml", "<w:document/>"}}));
  folder.write("c.txt", "");
  folder.write("d.txt", " \n");
  folder.write("e.json", "{\n  \"license\": \"MIT\"\n}\n");
  folder.write("f.txt", "Text.");
  const Reading reading = read_paths({folder.path()});
  EXPECT_EQ(reading.texts(), Strings{"Text."});
  EXPECT_EQ(reading.counts.skipped(),
            concat("skipped 2 empty documents, 2 binary files (such as ", (folder / "a.png").native(),
                   ") and 1 JSON file without the text's key (", (folder / "e.json").native(), ")"));
  EXPECT_THAT(read_paths({folder / "a.png"}).error, HasSubstr("a.png: this is a binary file"));
  EXPECT_THAT(read_paths({folder / "e.json"}).error, HasSubstr("e.json:1: the record has no key"));
  folder.write("g.txt", "Latin-1 is damaged text, not binary: caf\xE9.");
  EXPECT_THAT(read_paths({folder.path()}).error, HasSubstr("g.txt:1:41: invalid UTF-8"));
}

TEST(Reader, NeverTakesTokenIdsForText) {
  const TempDir folder;
  folder.write("a.bin", "i\0d\0s\0"s);
  folder.write("a.idx", "MMIDIDX\0\0\1\0\0"s);
  folder.write("b.bin", "Text.");
  const Reading reading = read_paths({folder.path()});
  EXPECT_EQ(reading.texts(), Strings{"Text."});
  EXPECT_EQ(reading.counts.binary_files.count, 2);
  for (const char* name : {"a", "a.bin"}) {
    EXPECT_THAT(read_paths({folder / name}).error, HasSubstr("set data.type = \"indexed\""));
  }
}

TEST(Reader, RefusesWhatAFailedDownloadLeaves) {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
  EXPECT_THAT(read_bytes(pointer).error, StartsWith("in: this is a Git LFS pointer"));
  const std::string web_page = "\n<!DOCTYPE html>\n<html>Not found</html>\n";
  for (const char* name : {"dump.xml.bz2", "a.jsonl", "a.tar.gz", "a.txt"}) {
    EXPECT_THAT(read_bytes(web_page, {}, name).error, StartsWith(concat(name, ": this is a web page")));
    EXPECT_EQ(read_bytes(web_page, {.format = "text"}, name).texts(), Strings{web_page});
  }
  EXPECT_EQ(read_bytes(web_page, {}, "a.html").texts(), Strings{web_page});
}

TEST(Reader, RefusesAnUnreadableShardInAFolder) {
  const std::string noise = "\x93\x01\0\x7F\xFE\x02\0\0\0\x11"s;
  const std::pair<const char*, std::string> shards[] = {{"1.jsonl", std::string(4096, '\0')},
                                                        {"1.jsonl.gz", noise},
                                                        {"1.jsonl.zst", ""},
                                                        {"1.jsonl.lz4", noise},
                                                        {"1.txt", noise},
                                                        {"1.zip", ""},
                                                        {"1.gz", noise},
                                                        {"1.xml.bz2", "404 Not Found"},
                                                        {"1.json", "Access denied"},
                                                        {"1.jsonl", "{\n  \"error\": \"sign in\"\n}"},
                                                        {"1.jsonl", "<?xml version=\"1.0\"?><Error/>"},
                                                        {"1.txt", "<!-- login -->\n<HTML><form>"}};
  for (const auto& [name, contents] : shards) {
    const TempDir folder;
    folder.write("0.jsonl", "{\"text\": \"a\"}");
    const std::string path = folder.write(name, contents);
    EXPECT_THAT(read_paths({folder.path()}).error, StartsWith(path + ":")) << contents;
  }
}

TEST(Compression, RefusesZerosWhereStreamsShouldBe) {
  for (const char* filter : filters) {
    const std::string stream = compressed(filter, "Text.");
    for (const std::string& rest :
         {std::string(600, '\0'), std::string(300000, '\0'), std::string(600, '\0') + stream})
      EXPECT_THAT(read_bytes(stream + rest).error,
                  HasSubstr(concat("zero bytes follow byte ", stream.size())));
    EXPECT_EQ(read_bytes(stream + std::string(10240 - stream.size(), '\0')).texts(), Strings{"Text."});
  }
}

TEST(Archives, RefuseZerosWhereMembersShouldBe) {
  const std::vector<Member> members = {{"a", "One."}, {"b", repeated("Two. ", 4000)}, {"c", "Three."}};
  const std::string tar = pack("pax", nullptr, members);
  const auto zeroed = [](std::string bytes, size_t from, size_t to) {
    return bytes.replace(from, to - from, to - from, '\0');
  };
  for (const std::string& bytes : {zeroed(tar, 1024, tar.size()), zeroed(tar, tar.size() - 2048, tar.size()),
                                   zeroed(tar, 1024, tar.size() - 2048)})
    EXPECT_THAT(read_bytes(bytes).error, HasSubstr("a long run of zero bytes follows byte"));
  EXPECT_EQ(read_bytes(repeated(tar + std::string(30720 - tar.size(), '\0'), 2)).counts.documents, 6);
  const std::string zip = pack("zip", nullptr, members);
  EXPECT_THAT(read_bytes(zeroed(zip, zip.rfind("PK\3\4"), zip.size())).error,
              HasSubstr("damaged or truncated"));
}

TEST(Reader, RefusesRunsOfZerosInPlainTextButNotAStrayOne) {
  const std::string text = repeated("A line.\n", 2000);
  for (const std::string& rest : {std::string(512, '\0'), "A\0p\0p\0e\0n\0d\0e\0d\0.\0\n\0"s}) {
    EXPECT_THAT(read_bytes(text + rest).error, StartsWith("in:2001: a run of zero bytes"));
  }
  EXPECT_TRUE(read_bytes(text + '\0' + text).texts() == Strings{text + '\0' + text});
}

TEST(Compression, ReadsEveryStreamOfAFile) {
  const std::string large = repeated("Long enough to fill several blocks. ", 12000);
  for (const char* filter : filters) {
    const std::string bytes = compressed(filter, large) + compressed(filter, "") + compressed(filter, "End.");
    EXPECT_TRUE(read_bytes(bytes).texts() == Strings{large + "End."}) << filter;
    EXPECT_TRUE(read_bytes(bytes + std::string(512, '\0')).texts() == Strings{large + "End."}) << filter;
    EXPECT_THAT(read_bytes(bytes + "junk").error, HasSubstr("is not a compressed stream")) << filter;
  }
  EXPECT_EQ(read_bytes("BZh9 is how bzip2 files start.").texts(), Strings{"BZh9 is how bzip2 files start."});
}

TEST(Compression, RefusesEveryTruncation) {
  for (const char* filter : filters) {
    const std::string first = compressed(filter, "<mediawiki>\n" + page(1, "A", "One."));
    const std::string bytes = first + compressed(filter, page(2, "B", "Two."));
    for (size_t size = 6; size < bytes.size(); ++size) {
      if (size == first.size()) continue;
      ASSERT_THAT(read_bytes(bytes.substr(0, size)).error, AllOf(StartsWith("in: "), HasSubstr("truncated")))
          << filter << " cut at " << size;
    }
  }
}

TEST(Compression, RefusesDamageInTheHeaderOfALaterStream) {
  for (const char* filter : filters) {
    const std::string stream = compressed(filter, "Text.");
    std::string bytes = stream + stream;
    bytes[stream.size() + 1] ^= 4;
    EXPECT_THAT(read_bytes(bytes).error, HasSubstr("damaged")) << filter;
  }
}

TEST(Compression, ReadsTheWindowOfZstdsLongMode) {
  // RFC 8878: the magic, a header with a window of 2^31 bytes, and a last raw block of one byte.
  EXPECT_EQ(read_bytes("\x28\xB5\x2F\xFD\0\xA8\x09\0\0z"s).texts(), Strings{"z"});
}

TEST(Compression, VerifiesChecksums) {
  for (const char* filter : {"gzip", "bzip2", "xz"}) {
    std::string bytes = pack("pax", filter, {{"a", "Some text."}});
    bytes[bytes.size() - (filter == "gzip"s ? 6 : 3)] ^= 1;
    EXPECT_THAT(read_bytes(bytes).error, HasSubstr(concat("in: the ", filter, " data is damaged")));
  }
}

TEST(Archives, GiveTheirMembersInOrderAndWriteNothing) {
  const std::vector<Member> members = {{"d/", "", AE_IFDIR},
                                       {"./d/z.jsonl.gz", compressed("gzip", "{\"text\": \"One\"}")},
                                       {"d/._z", "hidden"},
                                       {"../outside.txt", "Two"},
                                       {"inner.tar", pack("pax", nullptr, {{"é.txt", "Three"}})},
                                       {"image", "\xFF\xD8\xFF\xE0\0\x10JFIF"s}};
  for (const std::string& bytes :
       {pack("pax", "xz", members), pack("v7tar", nullptr, members), pack("zip", nullptr, members)}) {
    const TempDir folder;
    const fs::path path = folder.write("in/a", bytes);
    const Reading reading = read_paths({path});
    ASSERT_EQ(reading.texts(), (Strings{"One", "Two", "Three"}));
    EXPECT_EQ(reading.documents[2].source, path.native() + "(inner.tar)(é.txt)");
    EXPECT_EQ(reading.counts.binary_files.count, 1);
    EXPECT_EQ(std::distance(fs::recursive_directory_iterator(folder.path()), {}), 2);
  }
  EXPECT_EQ(read_bytes(pack("pax", nullptr, {{"a", "", AE_IFLNK}})).counts.skipped(),
            "skipped 1 link in archives");
  EXPECT_EQ(read_bytes(repeated(pack("pax", nullptr, {{"a", "A"}}), 2)).texts(), (Strings{"A", "A"}));
}

TEST(Archives, RefuseTruncationAndDamage) {
  const std::vector<Member> members = {{"a", repeated("One. ", 200)}, {"b", "Two."}};
  const std::string tar = pack("pax", nullptr, members);
  for (const size_t size : {300, 512, 1000, 1536, 1600, 2048, 2560}) {
    EXPECT_THAT(read_bytes(tar.substr(0, size)).error, HasSubstr("truncated")) << size;
  }
  std::string zip = pack("zip", nullptr, members);
  for (size_t size = 4; size < zip.find("PK\1\2"); ++size) {
    ASSERT_THAT(read_bytes(zip.substr(0, size)).error, HasSubstr("truncated")) << size;
  }
  zip[zip.find("PK\7\x08") + 4] ^= 1;
  EXPECT_THAT(read_bytes(zip).error, StartsWith("in(a): the archive is damaged"));
}

TEST(Archives, RefuseAZipThatHasLostAMember) {
  const std::string whole =
      pack("zip", nullptr, {{"d/", "", AE_IFDIR}, {".a", "Hidden."}, {"b", "One."}, {"c", "Two."}});
  std::string commented = whole + repeated("-", 0xFFFF);
  commented.replace(whole.size() - 2, 2, "\xFF\xFF");
  for (std::string zip : {whole, commented}) {
    EXPECT_EQ(read_bytes(zip).texts(), (Strings{"One.", "Two."}));
    zip[zip.rfind("PK\3\4")] = 'X';
    EXPECT_THAT(read_bytes(zip).error,
                AllOf(StartsWith("in: the archive is damaged"), HasSubstr("lists 4 members, but only 3")));
  }
}

TEST(Archives, NestOnlySoDeep) {
  std::string bytes = "Text.";
  for (int layer = 0; layer < documents::max_container_depth; ++layer) bytes = compressed("gzip", bytes);
  EXPECT_EQ(read_bytes(bytes).texts(), Strings{"Text."});
  EXPECT_THAT(read_bytes(pack("zip", nullptr, {{"a", bytes}})).error, HasSubstr("limit of 8 layers"));
}

}  // namespace
}  // namespace m3d::test
