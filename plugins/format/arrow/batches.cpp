#include "batches.hpp"

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>

#include "pool.hpp"

namespace m3d::tables {
namespace {

/// An input with random access, as Arrow takes one.
class ArrowFile final : public arrow::io::RandomAccessFile {
 public:
  explicit ArrowFile(const Input& input) : input_(input) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return input_.length(); }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Seek(int64_t position) override {
    if (position < 0 || position > input_.length()) return arrow::Status::IOError("an offset is outside it");
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t count, void* bytes) override {
    try {
      const auto done =
          static_cast<int64_t>(input_.read_at(position_, {static_cast<char*>(bytes), left(count)}));
      position_ += done;
      return done;
    } catch (const Error& error) {
      return arrow::Status::IOError(error.what());
    }
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t count) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::ResizableBuffer> buffer,
                          arrow::AllocateResizableBuffer(static_cast<int64_t>(left(count)), malloc_pool()));
    ARROW_ASSIGN_OR_RAISE(const int64_t done, Read(buffer->size(), buffer->mutable_data()));
    ARROW_RETURN_NOT_OK(buffer->Resize(done));
    return buffer;
  }

 private:
  /// A damaged length must not become a huge allocation.
  std::size_t left(int64_t count) const { return std::clamp<int64_t>(count, 0, input_.length() - position_); }

  Input input_;
  int64_t position_ = 0;
};

template <class Kind>
const Kind& as(const arrow::Array& array) {
  return static_cast<const Kind&>(array);
}

}  // namespace

BatchFormat::BatchFormat(const Input& input, const char* kind)
    : file_(std::make_shared<ArrowFile>(input)), name_(input.name()), kind_(kind) {}

Error BatchFormat::damaged(std::string_view cause) const {
  return bad_input(name_, ": the ", kind_, " file is damaged or truncated",
                   rows_ > 0 ? concat(" after row ", rows_) : "", ": ", cause.substr(0, cause.find('\n')));
}

void BatchFormat::select(std::span<const uint32_t> columns) {
  selected_.assign(columns.begin(), columns.end());
  start(selected_);
}

int64_t BatchFormat::next(const Row& row) {
  while (index_ == batch_rows_) {
    batch_.clear();
    const std::shared_ptr<arrow::RecordBatch> batch = next_batch();
    if (!batch) return 0;
    batch_ = batch->columns();
    batch_rows_ = batch->num_rows();
    index_ = 0;
  }
  for (std::size_t i = 0; i < selected_.size(); ++i) add(row, selected_[i], *batch_.at(i), index_, nullptr);
  ++index_;
  return ++rows_;
}

void BatchFormat::add(const Row& row, uint32_t column, const arrow::Array& array, int64_t index,
                      const char* name) const {
  if (array.IsNull(index)) return row.null(column, name);
  const auto add_list = [&](const auto& lists) {
    const int64_t first = lists.value_offset(index);
    const int64_t count = lists.value_length(index);
    row.list(column, count, name);
    for (int64_t i = first; i < first + count; ++i) add(row, column, *lists.values(), i, nullptr);
  };
  using arrow::Type;
  switch (array.type_id()) {
    case Type::STRING:
    case Type::BINARY:
      return row.text(column, as<arrow::BinaryArray>(array).GetView(index), name);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return row.text(column, as<arrow::LargeBinaryArray>(array).GetView(index), name);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return row.text(column, as<arrow::BinaryViewArray>(array).GetView(index), name);
    case Type::INT64:  // Most ids and labels, for which a scalar is slow.
      return row.literal(column, concat(as<arrow::Int64Array>(array).Value(index)), name);
    case Type::LIST:
    case Type::MAP:
      return add_list(as<arrow::ListArray>(array));
    case Type::LARGE_LIST:
      return add_list(as<arrow::LargeListArray>(array));
    case Type::FIXED_SIZE_LIST:
      return add_list(as<arrow::FixedSizeListArray>(array));
    case Type::STRUCT:
      row.record(column, array.num_fields(), name);
      for (int i = 0; i < array.num_fields(); ++i) {
        add(row, column, *as<arrow::StructArray>(array).field(i), index,
            array.type()->field(i)->name().c_str());
      }
      return;
    case Type::DICTIONARY: {
      const auto& encoded = as<arrow::DictionaryArray>(array);
      return add(row, column, *encoded.dictionary(), encoded.GetValueIndex(index), name);
    }
    case Type::EXTENSION:
      return add(row, column, *as<arrow::ExtensionArray>(array).storage(), index, name);
    default:
      return row.literal(column, checked(array.GetScalar(index))->ToString(), name);
  }
}

}  // namespace m3d::tables
