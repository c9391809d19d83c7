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
/// | `magic` | It claims files that start with one of these, whatever their names |
/// | `extensions` | It claims other files so named: in lower case, with no dot and no `.gz` or the like |
/// | `text_starts` | It claims still other files whose text starts with one of these, after white space |
/// | `access` | What `read` gives: `"bytes"` (the default), `"text"` or `"random"`. See m3d_format_input |
/// | `text_column` | The column that holds a document's text, whatever `data.key` says |
/// | `accepts_partial` | If true, `data.partial` lets a file be truncated. See m3d_format::next |
/// | `options` | Those of its options that change its rows. See m3d_format::fingerprint |
/// | `version` | Raise it when the rows of some file change, so that cached tokens are made again |
///
/// Rebuilding a plugin that does not come with m3d has the effect of a new `version`. A format's options take
/// their values from those of the same name in the dataset or command that reads the file.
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
  /// 1 if the user accepts a truncated file, and the format `accepts_partial`.
  uint64_t partial;
  /// Reads `capacity` bytes from `offset`, or fewer at the end, and says how many. Without random access,
  /// each read starts where the last one ended. Text access gives UTF-8 with "\n" at the ends of lines.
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

/// Something that a format leaves out, which the caller counts for a note such as "skipped 3 redirects".
typedef struct m3d_skip {
  uint64_t size;     ///< Set by the format.
  const char* noun;  ///< In the singular, such as "page". Its plural adds an "s".
  const char* rest;  ///< What follows the noun, such as " in other namespaces". May be empty.
  /// NULL if the row itself is left out. Otherwise only parts of it are, and the note lists the commonest
  /// causes.
  const char* cause;
  int64_t count;  ///< How many there are.
  int64_t order;  ///< The note lists lower ones first.
} m3d_skip;

struct m3d_row;

/// The slow part of reading a row, such as cleaning markup. The caller runs many at once, and keeps the order
/// of the rows. It may outlive its file, but not the format.
typedef struct m3d_deferred_row {
  uint64_t size;   ///< Set by the format.
  void* self;      ///< The format's own.
  uint64_t bytes;  ///< About how much memory it holds.
  /// [any thread] Called at most once. It adds the row's cells or skips it, and cannot defer it again.
  m3d_status (*run)(void* self, const struct m3d_row* row, const m3d_sink* sink);
  void (*destroy)(void* self);  ///< [any thread] Called once, whether or not `run` was.
} m3d_deferred_row;

/// Receives a row. A column that gets no cell is null.
typedef struct m3d_row {
  uint64_t size;  ///< Set by the caller.
  void* caller;   ///< The caller's own.
  /// Copies a cell, or ignores it if its column was not selected.
  void (*add)(const struct m3d_row* row, const m3d_cell* cell);
  /// Copies a record of something that is left out.
  void (*skip)(const struct m3d_row* row, const m3d_skip* skip);
  /// Takes over work that completes the row later. A row has at most one.
  void (*defer)(const struct m3d_row* row, const m3d_deferred_row* work);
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
  /// count from 1, and 0 is the end. A format that `accepts_partial` returns M3D_DECLINED, with the place, if
  /// the file lacks its end: the caller makes that bad input, or with `data.partial` the end.
  m3d_status (*next)(void* file, const m3d_row* row, int64_t* place, const m3d_sink* sink);
  /// Called if `open` succeeded.
  void (*close)(void* file);
  /// Returns 0 to pass on a file that `text_starts` claims. `text` is its first 64 KiB at most, without
  /// leading white space. May be NULL.
  uint32_t (*recognize)(void* self, const char* text, uint64_t length);
  /// A hash of all that the format took from its `options`, the contents of files included, for the key of
  /// cached tokens. If one of them is set, the format is created at once, and this is asked. May be NULL.
  uint64_t (*fingerprint)(void* self);
} m3d_format;

#endif
