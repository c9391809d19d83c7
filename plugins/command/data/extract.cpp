// `m3d data extract`: writes documents as JSON lines.
#include <m3d/command.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/documents/reader.hpp>
#include <m3d/data/sentences/sentences.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d {
namespace {

constexpr size_t batch_bytes_per_thread = size_t{1} << 20;

/// Appends the inside of a JSON string. A long text comes in pieces, which no JSON library takes.
void append_escaped(std::string_view text, std::string& json) {
  static constexpr text::ByteSet special = text::ByteSet("\"\\").with_controls();
  constexpr std::string_view digits = "0123456789abcdef";
  while (true) {
    const size_t at = special.find(text);
    json.append(text.data(), at);
    if (at == text.size()) return;
    const char byte = text[at];
    json += '\\';
    if (byte == '"' || byte == '\\' || byte == '\n' || byte == '\t') {
      json += byte == '\n' ? 'n' : byte == '\t' ? 't' : byte;
    } else {
      json += concat("u00", digits[byte >> 4], digits[byte & 15]);
    }
    text.remove_prefix(at + 1);
  }
}

/// A document or a piece of one, and its part of the output.
struct Piece {
  documents::Document document;
  bool is_first = true;
  std::string json;
};

class Extract {
 public:
  explicit Extract(const Context& context) : context_(context), sentences_(context["sentences"].boolean()) {}

  void run() {
    const corpus::Sources sources(context_, context_["input"], {corpus::SourceRules::any_download});
    sources.check();
    documents::ReadOptions options = documents::read_options(context_);
    const std::filesystem::path path = context_["output"].text();
    io::AtomicFile output(path);
    const std::vector<documents::InputFile> files = sources.chosen(options);
    int64_t total_bytes = 0;
    for (const documents::InputFile& file : files) {
      std::error_code ignored;
      if (std::filesystem::equivalent(file.path, path, ignored)) {
        throw bad_input(path.native(), ": the output is also an input; write it somewhere else");
      }
      total_bytes += file.size;
    }

    documents::Reader reader(files, options, context_.threads());
    for (std::vector<Piece> batch; read_batch(reader, batch);) {
      context_.threads().parallel_for(std::ssize(batch),
                                      [&](int64_t index, int /*worker*/) { format(batch[index]); });
      for (const Piece& piece : batch) output.write(piece.json);
      const int64_t percent =
          100 * reader.bytes_read() / std::max({total_bytes, reader.bytes_read(), int64_t{1}});
      context_.progress(
          concat("extracting: ", percent, "%, ", counted(reader.counts().documents, "document")));
    }
    context_.progress("");

    const std::string skipped = reader.counts().skipped();
    const std::string remark = skipped.empty() ? "" : concat("; ", skipped);
    if (reader.counts().documents == 0)
      throw bad_input(sources.name(), ": there is no document with text", remark);
    output.commit();
    context_.note(concat("wrote ", counted(reader.counts().documents, "document"), " to ",
                         context_["output"].written(), remark));
  }

 private:
  bool read_batch(documents::Reader& reader, std::vector<Piece>& batch) {
    batch.clear();
    const size_t enough = batch_bytes_per_thread * static_cast<size_t>(context_.threads().count());
    for (size_t bytes = 0; bytes < enough;) {
      Piece piece{.is_first = !inside_document_};
      const int64_t number = reader.counts().documents;
      documents::Document& document = piece.document;
      if (!reader.next(document)) break;
      if (document.id.empty()) document.id = concat(number);
      inside_document_ = document.continues;
      if (sentences_) hold_back_last_sentence(document);
      bytes += sizeof(Piece) + document.text.size() + document.title.size() + document.id.size();
      batch.push_back(std::move(piece));
    }
    return !batch.empty();
  }

  /// A piece may stop inside a sentence, which then moves to the next piece.
  void hold_back_last_sentence(documents::Document& document) {
    document.text.insert(0, std::exchange(held_back_, {}));
    if (!document.continues || document.text.ends_with('\n')) return;
    const std::vector<std::string_view> found = sentences::split(document.text);
    if (found.size() < 2) return;
    held_back_ = document.text.substr(static_cast<size_t>(found.back().data() - document.text.data()));
    document.text.resize(document.text.size() - held_back_.size());
  }

  void format(Piece& piece) const {
    documents::Document& document = piece.document;
    if (sentences_ && !document.sentence_per_line) {
      document.text = sentences::one_per_line(document.text);
      if (!piece.is_first && !document.text.empty()) piece.json += "\\n";
    }
    piece.json.reserve(document.text.size() + document.text.size() / 16 + 256);
    if (piece.is_first) {
      append_escaped(document.id, piece.json += R"({"id": ")");
      append_escaped(document.title, piece.json += R"(", "title": ")");
      piece.json += R"(", "text": ")";
    }
    append_escaped(document.text, piece.json);
    if (!document.continues) piece.json += "\"}\n";
  }

  Context context_;
  bool sentences_;
  bool inside_document_ = false;
  std::string held_back_;
};

}  // namespace

M3D_COMMAND("data extract", Extract);

}  // namespace m3d
