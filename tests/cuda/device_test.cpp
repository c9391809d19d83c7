// The device "cuda", and the stand-in that it runs on here.
#include <gmock/gmock.h>
#include <m3d/device.h>

#include <m3d/cuda.hpp>
#include <thread>

#include "tests/cuda/emulated.hpp"
#include "tests/cuda/stand_in/stand_in.hpp"
#include "tests/support/host.hpp"
#include "tests/support/throws.hpp"

namespace m3d::test {
namespace {

using ::testing::HasSubstr;

class Gpu {
 public:
  explicit Gpu(const std::string& more = "")
      : host_("[run]\ndevice = 'cuda'\n" + more),
        instance_(host_.context().create(M3D_DEVICE_KIND, host_.context()["run"]["device"])) {}

  const m3d_device& table() const { return *static_cast<const m3d_device*>(instance_.table); }
  void* self() const { return instance_.self; }
  template <class Function, class... Arguments>
  void operator()(Function m3d_device::*function, Arguments... arguments) const {
    call(table().*function, self(), arguments...);
  }
  char* allocate(m3d_space space, uint64_t bytes) const {
    void* memory = nullptr;
    (*this)(&m3d_device::allocate, space, bytes, &memory);
    return static_cast<char*>(memory);
  }

 private:
  EmulatedGpu emulated_;
  TestHost host_;
  m3d_instance instance_;
};

std::string refusal(const std::string& more = "") {
  try {
    const Gpu gpu(more);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), M3D_DECLINED);
    return error.what();
  }
  return "none";
}

TEST(CudaDevice, CopiesInStreamOrderAndAcrossStreamsAfterAnEvent) {
  const Gpu gpu;
  char* host = gpu.allocate(M3D_SPACE_HOST, 16);
  char* memory = nullptr;
  std::thread([&] { memory = gpu.allocate(M3D_SPACE_DEVICE, 8); }).join();
  m3d_stream* first = nullptr;
  m3d_stream* second = nullptr;
  m3d_event* event = nullptr;
  gpu(&m3d_device::create_stream, 0U, &first);
  gpu(&m3d_device::create_stream, M3D_STREAM_BACKGROUND, &second);
  gpu(&m3d_device::create_event, &event);

  std::string_view("abcd....????????").copy(host, 16);
  stand_in::enqueue(cuda::native(first), [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
  gpu(&m3d_device::copy, first, memory, host, 4);
  gpu(&m3d_device::record, first, event);
  gpu(&m3d_device::wait, second, event);
  gpu(&m3d_device::copy, second, host + 8, memory, 8);
  gpu(&m3d_device::record, second, event);
  gpu(&m3d_device::wait, nullptr, event);
  EXPECT_EQ(std::string(host + 8, 8), std::string("abcd\0\0\0\0", 8));

  M3D_EXPECT_ERROR(gpu(&m3d_device::copy, first, memory, host, 9), Error, "cudaErrorInvalidValue");
  gpu.table().destroy_event(gpu.self(), event);
  for (m3d_stream* stream : {first, second}) gpu.table().destroy_stream(gpu.self(), stream);
  gpu.table().deallocate(gpu.self(), M3D_SPACE_DEVICE, memory, 8);
  gpu.table().deallocate(gpu.self(), M3D_SPACE_HOST, host, 16);
}

TEST(CudaDevice, StandInKeepsTheHostOutOfDeviceMemory) {
  void* memory = nullptr;
  ASSERT_EQ(cudaMalloc(&memory, 8), cudaSuccess);
  M3D_EXPECT_SEGFAULT(*static_cast<volatile char*>(memory) = 1);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
}

TEST(CudaDevice, DescribesItsCard) {
  const Gpu gpu;
  m3d_device_facts facts{sizeof facts};
  gpu(&m3d_device::describe, &facts);
  EXPECT_EQ(facts.preferred_dtype, M3D_BF16);
  EXPECT_EQ(facts.memory_bytes, 8000000000 - 1024000000);
  // The stand-in has an H100's clocks and widths, and these are from its data sheet.
  EXPECT_NEAR(facts.peak_flops, 989.4e12, 0.1e12);
  EXPECT_NEAR(facts.peak_bytes_per_second, 3.35e12, 0.01e12);
}

TEST(CudaDevice, KnowsAnA100ByItsName) {
  const auto peak = [](const char* name, const char* capability) {
    const Variable named("M3D_STAND_IN_NAME", name);
    const Variable capable("M3D_STAND_IN_CAPABILITY", capability);
    const Gpu gpu;
    m3d_device_facts facts{sizeof facts};
    gpu(&m3d_device::describe, &facts);
    return facts.peak_flops;
  };
  EXPECT_EQ(peak("NVIDIA A100-SXM4-80GB", "80"), 312e12);
  EXPECT_EQ(peak("NVIDIA RTX A1000", "86"), peak("NVIDIA RTX A2000", "86"));
}

TEST(CudaDevice, DeclinesWithTheReason) {
  EXPECT_THAT(refusal("precision = 'fp64'"), HasSubstr("only on the CPU"));
  for (const auto& [name, value, reason] :
       {std::array{"M3D_STAND_IN_DRIVER", "0", "no NVIDIA driver is installed"},
        {"M3D_STAND_IN_DRIVER", "11080", "driver supports CUDA 11.8"},
        {"M3D_STAND_IN_GPUS", "0", "finds no GPU"},
        {"M3D_STAND_IN_CAPABILITY", "70", "7.0, and m3d needs 8.0"}}) {
    const Variable variable(name, value);
    EXPECT_THAT(refusal(), HasSubstr(reason));
  }
}

}  // namespace
}  // namespace m3d::test
