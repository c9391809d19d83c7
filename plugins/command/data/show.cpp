// `m3d data show`: prints the counts or one document of an indexed dataset.
#include <cstdio>
#include <m3d/command.hpp>
#include <m3d/data/corpus/tokenizer_choice.hpp>
#include <m3d/data/indexed/reader.hpp>
#include <m3d/support/io/output.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d {
namespace {

void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void print_ids(const indexed::Reader& corpus, int64_t begin, int64_t end, const char* separator) {
  corpus.stream(begin, end, [&, first = true](std::span<const int32_t> ids) mutable {
    for (const int32_t id : ids) print(concat(std::exchange(first, false) ? "" : separator, id));
  });
}

class Show {
 public:
  explicit Show(const Context& context) : context_(context) {
    if (context["tokenizer"] && (!context["document"] || context["json"].boolean())) {
      throw context["tokenizer"].error("prints a document as text: give --document, and leave out --json");
    }
  }

  void run() const {
    const indexed::Reader corpus(indexed::prefix_of(context_["prefix"].text()));
    const indexed::Index& index = corpus.index();
    const Option document = context_["document"];
    if (document && document.integer() >= index.documents()) {
      throw document.error(document.integer(), " does not exist: ", corpus.prefix(), " has ",
                           counted(index.documents(), "document"), ", counted from 0");
    }
    if (context_["json"].boolean()) {
      print_json(corpus, document);
    } else if (document) {
      print_document(corpus, document.integer());
    } else {
      print(concat("documents  ", grouped(index.documents()), "\nsequences  ", grouped(index.sequences()),
                   "\ntokens     ", grouped(index.tokens()), "\ndtype      ", index.type().name, "\n"));
    }
    io::write_output("");  // It flushes, and throws if any output was lost.
  }

 private:
  static void print_json(const indexed::Reader& corpus, const Option& document) {
    const indexed::Index& index = corpus.index();
    print(concat(R"({"documents": )", index.documents(), R"(, "sequences": )", index.sequences(),
                 R"(, "tokens": )", index.tokens(), R"(, "dtype": ")", index.type().name, "\""));
    if (document) {
      print(R"(, "ids": [)");
      print_ids(corpus, index.document_start(document.integer()),
                index.document_start(document.integer() + 1), ", ");
      print("]");
    }
    print("}\n");
  }

  void print_document(const indexed::Reader& corpus, int64_t document) const {
    const indexed::Index& index = corpus.index();
    const Option named = context_["tokenizer"];
    const Tokenizer decoder = named ? tokenizer::choose(context_, named) : Tokenizer(m3d_instance{});
    for (int64_t i = index.first_sequence(document); i < index.first_sequence(document + 1); ++i) {
      const int64_t begin = index.sequence_start(i);
      const int64_t end = index.sequence_start(i + 1);
      if (decoder) {
        // A tokenizer may treat the first token specially, so a sequence is decoded whole.
        std::vector<int32_t> ids(end - begin);
        corpus.read(begin, ids, decoder.vocabulary().count);
        std::string text;
        decoder.decode(ids, text);
        print(text);
      } else {
        print_ids(corpus, begin, end, " ");
      }
      print("\n");
    }
  }

  Context context_;
};

}  // namespace
}  // namespace m3d

M3D_COMMAND("data show", m3d::Show);
