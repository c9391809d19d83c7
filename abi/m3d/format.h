/// @file
/// A format: the reader of one kind of data file, which it gives as rows with named columns. Since ABI 1.1.
///
/// The caller finds the files, opens compression and archives, and picks the columns that it needs. A
/// format's library is loaded when a file is met that its manifest claims, or when `data.format` names it:
///
///     [format.mine]
///     provides = { extensions = ["mine"], magic = ["MINE1"], access = "text", version = 1 }
///
/// | Fact | Meaning |
/// |---|---|
/// | `extensions` | It claims files so named: in lower case, with no dot and no `.gz` or the like |
/// | `magic` | It claims files that start with one of these, whatever their names. This outranks `extensions`
/// | | `access` | What m3d_format_input::read gives: `"bytes"` in order, which is the default; `"text"` in
/// order, as UTF-8 with "\n" at the ends of lines; or `"random"` bytes, from any offset | | `version` | Raise
/// it when the rows of some file change, so that cached tokens are made again. A rebuilt plugin has that
/// effect too |
#ifndef M3D_FORMAT_H
#define M3D_FORMAT_H

#include <m3d/plugin.h>

/// The versioned name of m3d_format.
#define M3D_FORMAT_KIND "m3d.format/1"

/// A file to be read. It stays valid until the file is closed.
typedef struct m3d_format_input {
  uint64_t size;     ///< Set by the caller.
  void* caller;      ///< The caller's own.
  const char* name;  ///< For messages, such as "set.tar(a.csv)".
  /// A column that the caller needs, by which a reader may recognise a header. May be empty.
  const char* key;
  int64_t length;  ///< In bytes, with random access. Otherwise -1.
  /// Reads `capacity` bytes from `offset`, or fewer at the end, and says how many. Without random access,
  /// each read starts where the last one ended.
  m3d_status (*read)(const struct m3d_format_input* input, int64_t offset, void* bytes, uint64_t capacity,
                     uint64_t* count, const m3d_sink* sink);
} m3d_format_input;

/// What a cell holds.
typedef uint32_t m3d_cell_form;
enum {
  M3D_CELL_NULL = 0,     ///< Nothing.
  M3D_CELL_TEXT = 1,     ///< A string. The caller checks that it is UTF-8.
  M3D_CELL_LITERAL = 2,  ///< Another single value, written out: "12", "0.5", "true" or a date.
  M3D_CELL_LIST = 3,     ///< `children` elements.
  M3D_CELL_RECORD = 4    ///< `children` fields, each with a `name`.
};

/// A column's value in one row, or a part of it.
typedef struct m3d_cell {
  uint64_t size;       ///< Set by the format.
  uint32_t column;     ///< Its place among the file's columns.
  m3d_cell_form form;  ///< Which of the members below count.
  const char* name;    ///< Of a record's field. Otherwise NULL.
  const char* text;    ///< It need not end with a NUL.
  uint64_t length;     ///< Of `text`.
  uint64_t children;   ///< They are added next, in the same column, each followed by its own children.
} m3d_cell;

/// Receives a row. A column that gets no cell is null.
typedef struct m3d_row {
  uint64_t size;  ///< Set by the caller.
  void* caller;   ///< The caller's own.
  /// Copies a cell, or ignores it if its column was not selected.
  void (*add)(const struct m3d_row* row, const m3d_cell* cell);
} m3d_row;

/// A format. All its functions, `create` too, may run on any thread, but those of one file never overlap.
/// A damaged or truncated file is M3D_BAD_INPUT, with the file's name, the place and the cause.
typedef struct m3d_format {
  M3D_COMPONENT_MEMBERS;
  /// Starts on a file, and makes `*file`, which the functions below get.
  m3d_status (*open)(void* self, const m3d_format_input* input, void** file, const m3d_sink* sink);
  /// The name of a column, or NULL after the last. It lives as long as the file.
  const char* (*column)(void* file, uint32_t index);
  /// Called once, before the rows, with the columns that the caller needs in rising order. The others need
  /// not be read.
  m3d_status (*select)(void* file, const uint32_t* columns, uint64_t count, const m3d_sink* sink);
  /// Adds the next row's cells, and sets `*place` to its line with text access, and else to its number. Both
  /// count from 1, and 0 is the end.
  m3d_status (*next)(void* file, const m3d_row* row, int64_t* place, const m3d_sink* sink);
  /// Called if `open` succeeded.
  void (*close)(void* file);
} m3d_format;

#endif
