#include "pool.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace m3d::tables {
namespace {

/// It keeps no counts, which nothing here reads, and so has no state.
class MallocPool final : public arrow::MemoryPool {
 public:
  /// What malloc returned is stored just before the aligned block.
  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** block) override {
    const auto bytes = static_cast<std::size_t>(size);
    std::size_t space = bytes + static_cast<std::size_t>(alignment);
    void* whole = size >= 0 ? std::malloc(sizeof(void*) + space) : nullptr;
    if (whole == nullptr) return arrow::Status::OutOfMemory("it needs a block of ", size, " bytes");
    void* start = static_cast<char*>(whole) + sizeof(void*);
    *block = static_cast<uint8_t*>(std::align(alignment, bytes, start, space));
    std::memcpy(*block - sizeof(void*), &whole, sizeof(void*));
    return arrow::Status::OK();
  }
  arrow::Status Reallocate(int64_t old_size, int64_t size, int64_t alignment, uint8_t** block) override {
    uint8_t* old = *block;
    ARROW_RETURN_NOT_OK(Allocate(size, alignment, block));
    std::memcpy(*block, old, std::min(old_size, size));
    Free(old, old_size, alignment);
    return arrow::Status::OK();
  }
  void Free(uint8_t* block, int64_t /*size*/, int64_t /*alignment*/) override {
    void* whole = nullptr;
    std::memcpy(&whole, block - sizeof(void*), sizeof(void*));
    std::free(whole);
  }

  int64_t bytes_allocated() const override { return 0; }
  int64_t total_bytes_allocated() const override { return 0; }
  int64_t num_allocations() const override { return 0; }
  std::string backend_name() const override { return "malloc"; }
};

}  // namespace

arrow::MemoryPool* malloc_pool() {
  static MallocPool pool;
  return &pool;
}

}  // namespace m3d::tables
