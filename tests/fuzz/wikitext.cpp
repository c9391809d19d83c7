// Fuzzes the wikitext cleaner, the sentence splitter and the document readers. Each input is tried as
// markup, as prose and as a file, so any file can be a seed.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <m3d/data/documents/reader.hpp>
#include <m3d/data/sentences/sentences.hpp>
#include <m3d/data/wikitext/wikitext.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

namespace {

using namespace m3d;

void require(bool condition) {
  if (!condition) std::abort();
}

void check_markup(std::string_view markup) {
  static const wikitext::Site site;
  wikitext::is_redirect(markup);
  const std::string prose = wikitext::clean(markup, site);
  require(text::is_utf8(prose) && prose.size() <= 2 * markup.size() && !prose.ends_with('\n'));
  for (std::string_view rest = prose; !rest.empty();) {
    const std::string_view line = text::take_line(rest);
    require(!line.empty() && line == text::trim(line));
    require(text::ByteSet("").with_controls().find(line) == line.size());
  }
}

void check_sentences(std::string_view prose) {
  const char* done = prose.data();
  for (const std::string_view sentence : sentences::split(prose)) {
    require(!sentence.empty() && sentence == text::trim(sentence) && text::is_utf8(sentence));
    require(sentence.data() >= done && sentence.find('\n') == std::string_view::npos);
    require(
        std::none_of(done, sentence.data(), [](char byte) { return byte > ' ' && text::is_ascii(byte); }));
    done = sentence.data() + sentence.size();
  }
}

void check_file(std::string_view bytes) {
  const io::Descriptor file(memfd_create("input", 0));
  require(write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  documents::Reader reader({{.path = concat("/proc/self/fd/", file.get()), .named = bytes.size() % 2 == 0}},
                           {.piece_bytes = 1000});
  try {
    documents::Document document;
    for (int count = 0; count < 1000 && reader.next(document); ++count) {
      require(!document.text.empty() && text::is_utf8(document.text));
      require(text::is_utf8(document.id) && text::is_utf8(document.title));
    }
  } catch (const Error& error) {
    require(error.status() == M3D_BAD_INPUT && std::string_view(error.what()).starts_with("/proc/self/fd/"));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view valid = input.substr(0, text::valid_utf8_prefix(input));
  check_markup(valid);
  check_sentences(valid);
  check_file(input);
  return 0;
}
