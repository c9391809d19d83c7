// Arrow's IPC format: the file, which Feather is too, and the stream, which `save_to_disk` writes.
#include <arrow/ipc/reader.h>

#include "batches.hpp"
#include "pool.hpp"

namespace m3d::tables {
namespace {

class Ipc final : public BatchFormat {
 public:
  explicit Ipc(const Input& input) : BatchFormat(input, "Arrow") {
    std::array<char, 6> head{};
    is_file_ = std::string_view(head.data(), input.read_at(0, head)) == "ARROW1";
    start({});
    schema_ = is_file_ ? indexed_->schema() : stream_->schema();
  }

 private:
  void start(const std::vector<int>& columns) override {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = malloc_pool();
    options.use_threads = false;
    options.included_fields = columns;
    check(file_->Seek(0));
    if (is_file_) {
      indexed_ = checked(arrow::ipc::RecordBatchFileReader::Open(file_.get(), options));
    } else {
      stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(file_.get(), options));
    }
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    std::shared_ptr<arrow::RecordBatch> batch = read_batch();
    if (batch) check(batch->ValidateFull());  // Arrow takes a file's offsets on trust.
    return batch;
  }

  std::shared_ptr<arrow::RecordBatch> read_batch() {
    if (is_file_) {
      return next_ < indexed_->num_record_batches() ? checked(indexed_->ReadRecordBatch(next_++)) : nullptr;
    }
    const int64_t before = checked(file_->Tell());
    if (std::shared_ptr<arrow::RecordBatch> batch = checked(stream_->Next())) return batch;
    // Arrow mistakes a truncation between two batches, or four zero bytes, for the end.
    const int64_t after = checked(file_->Tell());
    if (after == before) throw damaged("the stream has no end mark");
    if (after < checked(file_->GetSize())) throw damaged(concat("the stream ends early, at byte ", after));
    return nullptr;
  }

  bool is_file_ = false;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  int next_ = 0;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
};

}  // namespace

M3D_FORMAT("arrow", Ipc);

}  // namespace m3d::tables
