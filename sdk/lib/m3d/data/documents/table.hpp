// One file's rows, through its format plugin. Any dataset can pick the columns that it needs.
#pragma once

#include <m3d/format.h>

#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/stream.hpp>
#include <m3d/support/io/file.hpp>
#include <optional>
#include <vector>

namespace m3d::documents {

/// As m3d_cell. Its text is valid UTF-8.
struct Cell {
  m3d_cell_form form = M3D_CELL_NULL;
  std::string name;
  std::string text;
  uint64_t children = 0;
};

class Table {
 public:
  /// `stream` is the file as the plugin's `access` wants it, and must outlive this. `key` is a column by
  /// which a header can be recognised.
  Table(const Formats& formats, const FormatPlugin& plugin, Stream& stream, std::string key);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  /// The first column of this name, or else the first that differs from it only in case and spaces.
  std::optional<uint32_t> find(std::string_view name) const;
  /// The same, but none is bad input, and so are two.
  uint32_t require(std::string_view name) const;
  /// Call it once, before `next`.
  void select(std::vector<uint32_t> columns);
  /// Moves to the next row. False at the end.
  bool next();

  /// A selected column's value: its cell, and then those inside it in the order of m3d_cell::children.
  std::vector<Cell>& cells(uint32_t column) { return row_[column]; }
  /// The row's line, or its number in a format without lines.
  int64_t place() const { return place_; }
  /// A bad-input error that starts with the file and the row's place.
  Error error(std::string_view cause) const;

 private:
  void copy_to_scratch_file();
  size_t read(int64_t offset, char* bytes, size_t capacity);
  void add(const m3d_cell& cell);

  Stream& stream_;
  FormatPlugin::Access access_;
  std::string key_;
  io::Descriptor scratch_;
  m3d_format_input input_;
  const m3d_format* format_ = nullptr;
  std::unique_ptr<void, void (*)(void*)> file_{nullptr, nullptr};
  std::vector<std::string> columns_;
  std::vector<uint32_t> selected_;
  std::vector<std::vector<Cell>> row_;  ///< By column.
  int64_t place_ = 0;
};

}  // namespace m3d::documents
