// One file's rows, through its format plugin. Any dataset can pick the columns that it needs.
#pragma once

#include <m3d/format.h>

#include <m3d/data/documents/document.hpp>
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

/// What the rows of one file share. A deferred row may outlive its Table.
struct Schema {
  std::string file;
  bool has_lines = false;
  std::vector<std::string> columns;
  std::vector<uint32_t> selected;  ///< Sorted.
};

/// One row. Its buffers are reused from row to row.
class TableRow {
 public:
  /// True if the format has deferred work on it. Then call `complete`, on any thread, before reading it.
  bool is_deferred() const { return work_.use_count() > 0; }
  size_t deferred_bytes() const { return deferred_.bytes; }
  void complete();

  /// A selected column's value: its cell, and then those inside it in the order of m3d_cell::children.
  std::vector<Cell>& cells(uint32_t column) { return cells_[column]; }
  /// What the format left out. One with no cause stands for the row itself.
  std::vector<Skip>& skips() { return skips_; }
  /// The row's line, or its number in a format without lines.
  int64_t place() const { return place_; }
  /// A bad-input error that starts with the file and the row's place.
  Error error(std::string_view cause) const;

 private:
  friend class Table;

  m3d_row receiver();
  void check_cells();

  std::shared_ptr<const Schema> schema_;
  std::vector<std::vector<Cell>> cells_;  ///< By column.
  std::vector<Skip> skips_;
  int64_t place_ = 0;
  m3d_deferred_row deferred_{};
  std::shared_ptr<void> work_;  ///< Owns `deferred_.self`.
};

class Table {
 public:
  /// `stream` is the file as the plugin's `access` wants it, and must outlive this. `options.key` is a column
  /// by which a header can be recognised.
  Table(const FormatPlugin& plugin, Stream& stream, const ReadOptions& options);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  /// The first column of this name, or else the first that differs from it only in case and spaces.
  std::optional<uint32_t> find(std::string_view name) const;
  /// The same, but none is bad input, and so are two.
  uint32_t require(std::string_view name) const;
  /// Call it once, before `next`.
  void select(std::vector<uint32_t> columns);
  /// Overwrites `row` with the next one. False at the end.
  bool next(TableRow& row);
  /// True if the file turned out to be truncated, which `options.partial` accepts.
  bool lacks_end() const { return lacks_end_; }

 private:
  void copy_to_scratch_file();
  size_t read(int64_t offset, char* bytes, size_t capacity);

  Stream& stream_;
  FormatPlugin::Access access_;
  bool accepts_partial_;
  std::string key_;
  io::Descriptor scratch_;
  m3d_format_input input_{};
  const m3d_format* format_ = nullptr;
  std::unique_ptr<void, void (*)(void*)> file_{nullptr, nullptr};
  std::shared_ptr<Schema> schema_;
  bool lacks_end_ = false;
};

}  // namespace m3d::documents
