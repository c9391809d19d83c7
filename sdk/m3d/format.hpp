/// @file
/// Writing a format. Each file gets an object of its own. See format.h for the manifest and the contract.
///
///     struct Mine {
///       explicit Mine(const m3d::Input& input);
///       std::vector<std::string> columns();
///       void select(std::span<const uint32_t> columns);  // optional
///       int64_t next(const m3d::Row& row);               // the row's line or number, or 0 at the end
///       static bool recognize(std::string_view text);    // optional, and must not throw
///     };
///     M3D_FORMAT("mine", Mine);
///
/// A format with options has a nested type `Options`, which is built once from an m3d::Context, and has
/// `uint64_t fingerprint() const`. Its constructor then takes a `const Options&` after the input.
#pragma once

#include <m3d/format.h>

#include <m3d/plugin.hpp>
#include <span>

namespace m3d {

/// The file that a format reads. Keep one copy, since each has its own position.
class Input {
 public:
  /// Borrows what m3d_format::open was given.
  explicit Input(const m3d_format_input* raw) : raw_(raw) {}

  const char* name() const { return raw_->name; }      ///< For messages.
  const char* key() const { return raw_->key; }        ///< A column that the caller needs. May be empty.
  int64_t length() const { return raw_->length; }      ///< In bytes, with random access. Otherwise -1.
  bool partial() const { return raw_->partial != 0; }  ///< Whether the user accepts a truncated file.

  /// Fills `bytes` from `offset`, and returns how many there were. It needs random access.
  std::size_t read_at(int64_t offset, std::span<char> bytes) const {
    uint64_t count = 0;
    call(raw_->read, raw_, offset, bytes.data(), bytes.size(), &count);
    return count;
  }
  /// Appends the next `count` bytes to `text`, or all that are left. False if none is.
  bool read(std::string& text, std::size_t count = std::size_t{1} << 16U) {
    const std::size_t start = text.size();
    text.resize(start + count);
    text.resize(start + read_at(offset_, std::span(text).subspan(start)));
    offset_ += static_cast<int64_t>(text.size() - start);
    return text.size() > start;
  }

  /// A bad-input error that reads "a.csv:7: " and then the parts.
  template <class... Parts>
  Error error(int64_t line, const Parts&... parts) const {
    return bad_input(name(), ":", line, ": ", parts...);
  }

 private:
  const m3d_format_input* raw_;
  int64_t offset_ = 0;
};

/// Receives a row's cells, and copies them. `name` is for a field of a record.
class Row {
 public:
  /// Borrows what m3d_format::next was given.
  explicit Row(const m3d_row* raw) : raw_(raw) {}

  /// A string.
  void text(uint32_t column, std::string_view value, const char* name = nullptr) const {
    add(column, M3D_CELL_TEXT, name, value, 0);
  }
  /// A number, boolean or date, written out.
  void literal(uint32_t column, std::string_view value, const char* name = nullptr) const {
    add(column, M3D_CELL_LITERAL, name, value, 0);
  }
  /// No value.
  void null(uint32_t column, const char* name = nullptr) const { add(column, M3D_CELL_NULL, name, "", 0); }
  /// A list, whose `count` elements are added next.
  void list(uint32_t column, uint64_t count, const char* name = nullptr) const {
    add(column, M3D_CELL_LIST, name, "", count);
  }
  /// A record, whose `count` fields are added next.
  void record(uint32_t column, uint64_t count, const char* name = nullptr) const {
    add(column, M3D_CELL_RECORD, name, "", count);
  }

  /// Leaves the row out. The arguments are as in m3d_skip.
  void skip(const char* noun, const char* rest = "", int64_t order = 0) const {
    const m3d_skip skipped{sizeof(m3d_skip), noun, rest, nullptr, 1, order};
    raw_->skip(raw_, &skipped);
  }
  /// Counts parts of the row that are left out. The arguments are as in m3d_skip.
  void skip_parts(const char* noun, const char* rest, const char* cause, int64_t count) const {
    const m3d_skip skipped{sizeof(m3d_skip), noun, rest, cause, count, 0};
    raw_->skip(raw_, &skipped);
  }
  /// Has `work(row)` complete the row later, on any thread. It must own what it needs of the file, which is
  /// about `bytes`.
  template <class Work>
  void defer(uint64_t bytes, Work work) const {
    const m3d_deferred_row deferred{sizeof(m3d_deferred_row), new Work(std::move(work)), bytes,
                                    [](void* self, const m3d_row* row, const m3d_sink* sink) {
                                      return guard(sink, [&] { (*static_cast<Work*>(self))(Row(row)); });
                                    },
                                    [](void* self) { delete static_cast<Work*>(self); }};
    raw_->defer(raw_, &deferred);
  }

 private:
  void add(uint32_t column, m3d_cell_form form, const char* name, std::string_view value,
           uint64_t children) const {
    const m3d_cell cell{sizeof(m3d_cell), column, form, name, value.data(), value.size(), children};
    raw_->add(raw_, &cell);
  }

  const m3d_row* raw_;
};

/// True if two names of columns differ at most in ASCII case and in the spaces around them.
inline bool same_column(std::string_view left, std::string_view right) {
  const auto trim = [](std::string_view name) {
    name.remove_prefix(std::min(name.size(), name.find_first_not_of(' ')));
    return name.substr(0, name.find_last_not_of(' ') + 1);
  };
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(trim(left), trim(right), {}, lower, lower);
}

namespace detail {

template <class T>
struct FormatOptions {
  struct Type {};
};
template <class T>
requires requires { typename T::Options; }
struct FormatOptions<T> {
  using Type = typename T::Options;
};

template <class T>
struct OpenFormat {
  T reader;
  std::vector<std::string> columns = reader.columns();
};

template <class T>
inline constexpr m3d_format format_table = [] {
  using File = OpenFormat<T>;
  using Options = typename FormatOptions<T>::Type;
  auto table = component_table<m3d_format, Options>();
  if constexpr (requires { typename T::Options; }) {
    table.open = [](void* made, const m3d_format_input* input, void** file, const m3d_sink* sink) {
      return guard(sink, [&] { *file = new File{T(Input(input), self<Options>(made))}; });
    };
    table.fingerprint = [](void* made) -> uint64_t { return self<Options>(made).fingerprint(); };
  } else {
    table.open = [](void* /*made*/, const m3d_format_input* input, void** file, const m3d_sink* sink) {
      return guard(sink, [&] { *file = new File{T(Input(input))}; });
    };
  }
  if constexpr (requires { &T::recognize; }) {
    table.recognize = [](void* /*made*/, const char* text, uint64_t length) -> uint32_t {
      return T::recognize(std::string_view(text, length)) ? 1 : 0;
    };
  }
  table.column = [](void* file, uint32_t index) -> const char* {
    const std::vector<std::string>& columns = self<File>(file).columns;
    return index < columns.size() ? columns[index].c_str() : nullptr;
  };
  table.select = [](void* file, const uint32_t* columns, uint64_t count, const m3d_sink* sink) {
    T& reader = self<File>(file).reader;
    const std::span selected(columns, count);
    return guard(sink, [&] {
      if constexpr (requires { reader.select(selected); }) reader.select(selected);
    });
  };
  table.next = [](void* file, const m3d_row* row, int64_t* place, const m3d_sink* sink) {
    return guard(sink, [&] { *place = self<File>(file).reader.next(Row(row)); });
  };
  table.close = [](void* file) { delete static_cast<File*>(file); };
  return table;
}();

}  // namespace detail
}  // namespace m3d

/// Registers a format.
#define M3D_FORMAT(name, ...) M3D_REGISTER(M3D_FORMAT_KIND, name, ::m3d::detail::format_table<__VA_ARGS__>)
