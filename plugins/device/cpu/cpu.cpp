// The CPU as a device: its memory, streams and peak speed.
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <m3d/cpu.hpp>
#include <m3d/device.hpp>
#include <m3d/support/os/resources.hpp>

#include "peak.hpp"
#include "streams.hpp"

namespace {

m3d::cpu::Stream& own(m3d_stream* stream) { return *reinterpret_cast<m3d::cpu::Stream*>(stream); }
m3d::cpu::Event& own(m3d_event* event) { return *reinterpret_cast<m3d::cpu::Event*>(event); }

class Cpu {
 public:
  explicit Cpu(const m3d::Context& context) : threads_(context.threads().count()) {
    constexpr std::array names{"baseline instructions", "AVX2", "AVX-512"};
    const m3d::Instructions instructions = m3d::chosen_instructions(context["instructions"]);
    description_ = m3d::concat(threads_, threads_ == 1 ? " thread, " : " threads, ",
                               names.at(static_cast<std::size_t>(instructions)));
    // A core's hardware threads share its multipliers, and several ranks may share the cores.
    const auto sharers = static_cast<double>(context.setting("parallel.local_sharers").integer_or(1));
    peak_flops_ = m3d::cpu::core_peak_flops(instructions) *
                  std::min<double>(threads_, m3d::cpu::physical_cores() / sharers);
  }

  void describe(m3d_device_facts& facts) const {
    facts.description = description_.c_str();
    const m3d::os::MemoryLimits memory = m3d::os::memory_limits();
    facts.memory_bytes = memory.total;
    facts.free_bytes = memory.free;
    // Enough rows to repay packing a weight matrix. It does not follow the number of threads,
    // because the micro-batch decides how gradients are rounded.
    facts.micro_batch_tokens = 2048;
    facts.preferred_dtype = M3D_FP32;
    facts.shared_by_node = 1;
    facts.peak_flops = peak_flops_;
  }

  static void* allocate(m3d_space /*space*/, uint64_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      throw m3d::bad_input("the model is too large for memory: ", bytes, " bytes were refused (",
                           std::strerror(errno), ")");
    }
    madvise(memory, bytes, MADV_HUGEPAGE);  // Only a hint: fewer page faults and TLB misses.
    return memory;
  }
  static void deallocate(m3d_space /*space*/, void* memory, uint64_t bytes) { munmap(memory, bytes); }
  void copy(m3d_stream* stream, void* to, const void* from, uint64_t bytes) {
    streams_.submit(own(stream), {.target = to, .from = from, .bytes = bytes});
  }

  m3d_stream* create_stream(uint32_t flags) {
    return reinterpret_cast<m3d_stream*>(&streams_.open((flags & M3D_STREAM_BACKGROUND) != 0));
  }
  void destroy_stream(m3d_stream* stream) { streams_.close(own(stream)); }
  static m3d_event* create_event() { return reinterpret_cast<m3d_event*>(new m3d::cpu::Event); }
  static void destroy_event(m3d_event* event) { delete &own(event); }
  static void record(m3d_stream* stream, m3d_event* event) {
    own(event) = m3d::cpu::Streams::record(own(stream));
  }
  void run(m3d_stream* stream, m3d_work* work, void* argument) {
    streams_.submit(own(stream), {.work = work, .target = argument});
  }
  void wait(m3d_stream* stream, m3d_event* event) {
    if (stream == nullptr) return streams_.wait(own(event));
    if (own(event).stream != nullptr) streams_.submit(own(stream), {.awaited = own(event)});
  }

 private:
  int threads_;
  std::string description_;
  double peak_flops_ = 0;
  m3d::cpu::Streams streams_;
};

}  // namespace

M3D_DEVICE("cpu", Cpu);
