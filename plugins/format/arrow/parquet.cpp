// Parquet, a few pages at a time however large its row groups are.
#include <parquet/arrow/reader.h>

#include "batches.hpp"
#include "pool.hpp"

namespace m3d::tables {
namespace {

/// The size of a read, and about that of a batch: small enough to stay in a core's cache.
constexpr int64_t parquet_block_bytes = int64_t{1} << 18;
/// A dictionary makes rows look smaller than they are.
constexpr int64_t most_batch_rows = 1024;

class Parquet final : public BatchFormat {
 public:
  explicit Parquet(const Input& input) : BatchFormat(input, "Parquet") {
    parquet::ReaderProperties pages(malloc_pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(parquet_block_bytes);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, pages));
    reader_ = checked(builder.memory_pool(malloc_pool())->properties(batches)->Build());
    check(reader_->GetSchema(&schema_));
    metadata_ = reader_->parquet_reader()->metadata();
  }

 private:
  void start(const std::vector<int>& columns) override {
    const parquet::SchemaDescriptor& schema = *metadata_->schema();
    for (const int column : columns) {
      for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
        if (schema.GetColumnRoot(leaf) == schema.group_node()->field(column).get()) leaves_.push_back(leaf);
      }
    }
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    try {
      while (true) {
        if (std::shared_ptr<arrow::RecordBatch> batch = group_ ? checked(group_->Next()) : nullptr) {
          rows_left_ -= batch->num_rows();
          return batch;
        }
        // Arrow reports no error if a row group has fewer rows than its metadata says.
        if (rows_left_ != 0) throw damaged("a row group does not have as many rows as the footer says");
        if (next_group_ == metadata_->num_row_groups()) return nullptr;
        open_group(next_group_++);
      }
    } catch (const parquet::ParquetException& error) {
      throw damaged(error.what());
    }
  }

  void open_group(int index) {
    const std::unique_ptr<parquet::RowGroupMetaData> group = metadata_->RowGroup(index);
    double bytes = 1;
    for (const int leaf : leaves_)
      bytes += static_cast<double>(group->ColumnChunk(leaf)->total_uncompressed_size());
    rows_left_ = group->num_rows();
    const double rows = static_cast<double>(rows_left_) * parquet_block_bytes / std::max(bytes, 1.0);
    reader_->set_batch_size(static_cast<int64_t>(std::clamp<double>(rows, 1, most_batch_rows)));
    group_ = checked(reader_->GetRecordBatchReader({index}, leaves_));
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<int> leaves_;  ///< Parquet stores each leaf of a nested column as a column.
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int next_group_ = 0;
  int64_t rows_left_ = 0;  ///< In the open row group.
};

}  // namespace

M3D_FORMAT("parquet", Parquet);

}  // namespace m3d::tables
