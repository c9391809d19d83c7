// Fuzzes the wikitext cleaner, the sentence splitter and the readers, with those of dumps. Each input is
// tried as markup, as prose and as a file, so any file can be a seed.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <m3d/data/documents/reader.hpp>
#include <m3d/data/sentences/sentences.hpp>
#include <m3d/format.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

#include "wikitext_cleaner/cleaner.hpp"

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

/// Calls one of the wikipedia plugin's formats as the reader does. There is no host to load it.
void check_format(const char* name, std::string_view text) {
  const auto& format = *static_cast<const m3d_format*>(Registration::find(M3D_FORMAT_KIND, name));
  const m3d_context context{.size = sizeof(m3d_context)};
  const m3d_sink sink{nullptr,
                      [](void*, const char* line) { require(std::string_view(line).starts_with("in:")); }};
  const auto read = [](const m3d_format_input* from, int64_t offset, void* bytes, uint64_t capacity,
                       uint64_t* count, const m3d_sink*) -> m3d_status {
    *count = static_cast<std::string_view*>(from->caller)->copy(static_cast<char*>(bytes), capacity, offset);
    return M3D_OK;
  };
  const m3d_format_input input{sizeof(input), &text, "in", "", -1, text.size() % 2, read};
  const m3d_row row{sizeof(row), const_cast<m3d_sink*>(&sink),
                    [](const m3d_row*, const m3d_cell* cell) {
                      require(text::is_utf8({cell->text, cell->length}));
                    },
                    [](const m3d_row*, const m3d_skip*) {},
                    [](const m3d_row* to, const m3d_deferred_row* work) {
                      require(work->run(work->self, to, static_cast<m3d_sink*>(to->caller)) != M3D_FAILED);
                      work->destroy(work->self);
                    }};
  void* self = nullptr;
  void* file = nullptr;
  require(format.create(&context, &self, &sink) == M3D_OK &&
          format.open(self, &input, &file, &sink) == M3D_OK);
  format.recognize(self, text.data(), text.size());
  m3d_status status = M3D_OK;
  for (int64_t place = 1; status == M3D_OK && place > 0;) status = format.next(file, &row, &place, &sink);
  require(status != M3D_FAILED);
  format.close(file);
  format.destroy(self);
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
  for (const char* format : {"mediawiki", "doc"}) check_format(format, valid);
  check_file(input);
  return 0;
}
