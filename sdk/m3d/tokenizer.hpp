/// @file
/// Writing and using tokenizers. See m3d_tokenizer for the meaning of each function.
///
///     struct Mine {
///       explicit Mine(const m3d::Context& context);
///       m3d::Vocabulary vocabulary() const;
///       void encode(std::string_view text, std::vector<int32_t>& ids) const;     // appends
///       void decode(std::span<const int32_t> ids, std::string& text) const;      // appends
///       bool continues_word(int32_t id) const;                                   // optional
///       std::size_t last_cut(std::string_view text) const;                       // optional
///       m3d::TokenizerFiles export_files(uint64_t flags) const;                  // optional
///     };
///     M3D_TOKENIZER("mine", Mine);
///
/// If some text cannot be spelled, `encode` returns how many of its bytes were dropped or became an unknown
/// token.
#pragma once

#include <m3d/tokenizer.h>

#include <m3d/plugin.hpp>
#include <map>

namespace m3d {

/// A vocabulary, which starts with no special tokens.
struct Vocabulary : m3d_vocabulary {
  /// Every special id is -1. The tokenizer must set `count` and `fingerprint`.
  Vocabulary() : m3d_vocabulary{sizeof(m3d_vocabulary), 0, 0, -1, -1, -1, -1, -1} {}

  /// The ids that go before a text when the model is served.
  std::span<const int32_t> start_ids() const {
    return {start, std::min<std::size_t>(start_count, std::size(start))};
  }
};

/// A tokenizer as Transformers reads it. See m3d_tokenizer_export.
struct TokenizerFiles {
  std::map<std::string, std::string> contents;  ///< By the file's name, such as "tokenizer.json".
  int32_t beginning = -1;                       ///< The id of `bos_token`.
  int32_t padding = -1;                         ///< The id of `pad_token`.
};

/// Another plugin's tokenizer.
class Tokenizer {
 public:
  /// Takes an instance of M3D_TOKENIZER_KIND, such as m3d_data_request::tokenizer.
  explicit Tokenizer(const m3d_instance& instance)
      : table_(static_cast<const m3d_tokenizer*>(instance.table)), self_(instance.self) {}

  /// False if there is none.
  explicit operator bool() const { return table_ != nullptr; }

  /// Asks the tokenizer anew at each call.
  Vocabulary vocabulary() const {
    Vocabulary result;
    call(table_->describe, self_, &result);
    return result;
  }
  /// [any thread] Appends the ids of valid UTF-8 text, and no special tokens. Returns the number of bytes
  /// that the vocabulary cannot spell.
  uint64_t encode(std::string_view text, std::vector<int32_t>& ids) const {
    const m3d_output output = appending_to(ids);
    uint64_t unknown_bytes = 0;
    if (M3D_HAS(m3d_tokenizer, table_, encode_checked) && table_->encode_checked != nullptr) {
      call(table_->encode_checked, self_, text.data(), text.size(), &output, &unknown_bytes);
    } else {
      call(table_->encode, self_, text.data(), text.size(), &output);
    }
    return unknown_bytes;
  }
  /// [any thread] Appends the bytes of the ids, which may end inside a character.
  void decode(std::span<const int32_t> ids, std::string& text) const {
    const m3d_output output = appending_to(text);
    call(table_->decode, self_, ids.data(), ids.size(), &output);
  }
  /// [any thread] Whether the token is a word's later part, as in WordPiece.
  bool continues_word(int32_t id) const { return table_->continues_word(self_, id) != 0; }
  /// [any thread] The last offset at which a cut changes no id, or 0. See m3d_tokenizer::last_cut.
  std::size_t last_cut(std::string_view text) const {
    return table_->last_cut(self_, text.data(), text.size());
  }
  /// Its files for Transformers. It declines if it has none. `flags` are as in m3d_tokenizer_export.
  TokenizerFiles export_files(uint64_t flags) const {
    if (!M3D_HAS(m3d_tokenizer, table_, export_files) || table_->export_files == nullptr)
      throw declined("it has no Hugging Face form");
    TokenizerFiles files;
    m3d_tokenizer_export request{sizeof(request), &files, store_file, flags, -1, -1};
    call(table_->export_files, self_, &request);
    files.beginning = request.beginning;
    files.padding = request.padding;
    return files;
  }

 private:
  static m3d_status store_file(const m3d_tokenizer_export* request, const char* name, const char* contents,
                               uint64_t bytes, const m3d_sink* sink) {
    return guard(
        sink, [&] { static_cast<TokenizerFiles*>(request->host)->contents[name].assign(contents, bytes); });
  }
  template <class Container>
  static m3d_output appending_to(Container& container) {
    return {&container, [](void* context, const void* elements, uint64_t count) noexcept -> m3d_status {
              auto& all = *static_cast<Container*>(context);
              const auto* first = static_cast<const typename Container::value_type*>(elements);
              try {
                all.insert(all.end(), first, first + count);
              } catch (const std::exception&) {
                return M3D_FAILED;
              }
              return M3D_OK;
            }};
  }

  const m3d_tokenizer* table_;
  void* self_;
};

namespace detail {

template <class Container>
void deliver(const m3d_output* output, const Container& elements) {
  const m3d_status status = output->append(output->context, elements.data(), elements.size());
  if (status != M3D_OK) throw Error(status, "the tokenizer's result could not be stored");
}

template <class T>
m3d_status encode_checked(void* made, const char* text, uint64_t bytes, const m3d_output* output,
                          uint64_t* unknown_bytes, const m3d_sink* sink) {
  return guard(sink, [&] {
    std::vector<int32_t> ids;
    const auto encode = [&] { return self<T>(made).encode(std::string_view(text, bytes), ids); };
    *unknown_bytes = 0;
    if constexpr (std::is_void_v<decltype(encode())>) {
      encode();
    } else {
      *unknown_bytes = encode();
    }
    deliver(output, ids);
  });
}

template <class T>
m3d_status export_files(void* made, m3d_tokenizer_export* request, const m3d_sink* sink) {
  return guard(sink, [&] {
    const TokenizerFiles files = self<T>(made).export_files(request->flags);
    for (const auto& [name, contents] : files.contents)
      call(request->write, request, name.c_str(), contents.data(), contents.size());
    request->beginning = files.beginning;
    request->padding = files.padding;
  });
}

template <class T>
inline constexpr m3d_tokenizer tokenizer_table = [] {
  auto table = component_table<m3d_tokenizer, T>();
  table.describe = [](void* made, m3d_vocabulary* vocabulary, const m3d_sink* sink) {
    return guard(sink, [&] { fill_in<m3d_vocabulary>(vocabulary, self<T>(made).vocabulary()); });
  };
  table.encode = [](void* made, const char* text, uint64_t bytes, const m3d_output* output,
                    const m3d_sink* sink) {
    uint64_t unknown_bytes = 0;
    return encode_checked<T>(made, text, bytes, output, &unknown_bytes, sink);
  };
  table.encode_checked = encode_checked<T>;
  table.decode = [](void* made, const int32_t* ids, uint64_t count, const m3d_output* output,
                    const m3d_sink* sink) {
    return guard(sink, [&] {
      std::string text;
      self<T>(made).decode(std::span(ids, count), text);
      deliver(output, text);
    });
  };
  table.continues_word = []([[maybe_unused]] void* made, [[maybe_unused]] int32_t id) noexcept -> uint32_t {
    if constexpr (requires { &T::continues_word; }) return self<T>(made).continues_word(id) ? 1 : 0;
    return 0;
  };
  table.last_cut = []([[maybe_unused]] void* made, [[maybe_unused]] const char* text,
                      [[maybe_unused]] uint64_t bytes) noexcept -> uint64_t {
    if constexpr (requires { &T::last_cut; }) return self<T>(made).last_cut(std::string_view(text, bytes));
    return 0;
  };
  if constexpr (requires { &T::export_files; }) table.export_files = export_files<T>;
  return table;
}();

}  // namespace detail
}  // namespace m3d

/// Registers a tokenizer.
#define M3D_TOKENIZER(name, ...) \
  M3D_REGISTER(M3D_TOKENIZER_KIND, name, ::m3d::detail::tokenizer_table<__VA_ARGS__>)
