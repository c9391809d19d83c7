// What Parquet and Arrow's own files share: Arrow reads both as batches of rows.
#pragma once

#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <m3d/format.hpp>

namespace m3d::tables {

class BatchFormat {
 public:
  virtual ~BatchFormat() = default;

  std::vector<std::string> columns() const { return schema_->field_names(); }
  void select(std::span<const uint32_t> columns);
  int64_t next(const Row& row);

 protected:
  /// `kind` names the format in messages.
  BatchFormat(const Input& input, const char* kind);

  /// Prepares to read these columns.
  virtual void start(const std::vector<int>& columns) = 0;
  /// The next rows of those columns, or null at the end.
  virtual std::shared_ptr<arrow::RecordBatch> next_batch() = 0;

  Error damaged(std::string_view cause) const;
  void check(const arrow::Status& status) const {
    if (!status.ok()) throw damaged(status.message());
  }
  template <class T>
  T checked(arrow::Result<T> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  std::shared_ptr<arrow::Schema> schema_;  ///< A subclass's constructor sets it.

 private:
  void add(const Row& row, uint32_t column, const arrow::Array& array, int64_t index, const char* name) const;

  std::string name_;
  const char* kind_;
  std::vector<int> selected_;
  arrow::ArrayVector batch_;  ///< Of each selected column.
  int64_t batch_rows_ = 0;
  int64_t index_ = 0;  ///< Of the next row in the batch.
  int64_t rows_ = 0;   ///< Given so far.
};

}  // namespace m3d::tables
