// A device that does all that the ABI allows a GPU to do, so that code which leans on more fails
// without one. Nothing runs until the host waits for it.
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <m3d/device.hpp>

#include "scheduler.hpp"

namespace {

using m3d::deferred::Mark;
using m3d::deferred::Stream;

Stream& own(m3d_stream* stream) { return *reinterpret_cast<Stream*>(stream); }
Mark& own(m3d_event* event) { return *reinterpret_cast<Mark*>(event); }

/// Freed memory stays mapped, so that work which still uses it finds poison.
class Mapping {
 public:
  Mapping(m3d_space space, uint64_t bytes)
      : guarded_(space == M3D_SPACE_DEVICE),
        bytes_(bytes),
        data_(mmap(nullptr, bytes, guarded_ ? PROT_NONE : PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                   -1, 0)) {
    if (data_ == MAP_FAILED)
      throw m3d::bad_input("the model is too large for memory: ", bytes, " bytes were refused");
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(data_, bytes_); }

  void* data() const { return data_; }
  void expose(bool exposed) const {
    if (guarded_) mprotect(data_, bytes_, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

 private:
  bool guarded_;
  uint64_t bytes_;
  void* data_;
};

class Deferred {
 public:
  explicit Deferred(const m3d::Context& context)
      : most_host_bytes_(context["most_host_bytes"].integer_or(INT64_MAX)),
        ignored_wait_(context["ignore_wait"].integer()),
        scheduler_(context["seed"].integer()) {
    if (const m3d::Option ledger = context["ledger"])
      ledger_ = m3d::concat(ledger.text(), '.', context.setting("parallel.local_rank").integer_or(0));
  }

  static void describe(m3d_device_facts& facts) {
    facts.description = "deferred work on the CPU";
    facts.memory_bytes = facts.free_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    facts.micro_batch_tokens = 2048;  // As on the CPU, so that both round alike.
    facts.preferred_dtype = M3D_FP32;
    facts.shared_by_node = 1;
  }

  void* allocate(m3d_space space, uint64_t bytes) {
    if (space == M3D_SPACE_HOST && bytes > most_host_bytes_)
      throw m3d::failure("no room for ", bytes, " bytes");
    if (!ledger_.empty())
      std::ofstream(ledger_ + (space == M3D_SPACE_HOST ? ".host" : ""), std::ios::app) << bytes << '\n';
    return mappings_.emplace_back(space, bytes).data();
  }
  void deallocate(m3d_space /*space*/, void* memory, uint64_t bytes) {
    if (exposed_) return;  // After a failure, work may still be running.
    for (const Mapping& mapping : mappings_) {
      if (mapping.data() != memory) continue;
      mapping.expose(true);
      m3d::deferred::poison(memory, bytes);
      mapping.expose(false);
    }
  }
  void copy(m3d_stream* stream, void* to, const void* from, uint64_t bytes) {
    scheduler_.queue(own(stream), {.target = to, .from = from, .bytes = bytes});
  }
  void discard(m3d_stream* stream, void* memory, uint64_t bytes) { copy(stream, memory, nullptr, bytes); }
  void run(m3d_stream* stream, m3d_work* work, void* argument) {
    scheduler_.queue(own(stream), {.work = work, .target = argument});
  }

  m3d_stream* create_stream(uint32_t /*flags*/) { return reinterpret_cast<m3d_stream*>(&scheduler_.open()); }
  void destroy_stream(m3d_stream* stream) { scheduler_.close(own(stream)); }
  static m3d_event* create_event() { return reinterpret_cast<m3d_event*>(new Mark); }
  static void destroy_event(m3d_event* event) { delete &own(event); }
  void record(m3d_stream* stream, m3d_event* event) { own(event) = scheduler_.mark(own(stream)); }

  void wait(m3d_stream* stream, m3d_event* event) {
    scheduler_.check();
    const Mark mark = own(event);
    if (scheduler_.reached(mark)) return;
    if (stream == nullptr) return drain();
    if (mark.stream != &own(stream) && ++waits_ != ignored_wait_)
      scheduler_.queue(own(stream), {.awaited = mark});
  }

 private:
  void drain() {
    waits_ = 0;
    expose(true);
    scheduler_.drain();
    expose(false);
  }
  void expose(bool exposed) {
    exposed_ = exposed;
    for (const Mapping& mapping : mappings_) mapping.expose(exposed);
  }

  std::string ledger_;
  uint64_t most_host_bytes_;
  int64_t ignored_wait_;
  int64_t waits_ = 0;
  bool exposed_ = false;
  std::list<Mapping> mappings_;
  m3d::deferred::Scheduler scheduler_;
};

}  // namespace

M3D_DEVICE("deferred", Deferred);
