#include <gmock/gmock.h>
#include <m3d/device.h>

#include <cmath>
#include <deque>
#include <future>
#include <set>

#include "tests/support/files.hpp"
#include "tests/support/host.hpp"
#include "tests/support/throws.hpp"

namespace m3d::test {
namespace {

using namespace std::chrono_literals;

/// A device with a stream for compute and two in the background.
class Device {
 public:
  explicit Device(const std::string& name, Attributes options = {})
      : host_("[plugins]\npaths = ['tests/parallel/deferred']", build_dir()),
        instance_(host_.context().create_named(M3D_DEVICE_KIND, name.c_str(), options)) {
    use(&m3d_device::create_stream, 0U, &compute);
    use(&m3d_device::create_stream, M3D_STREAM_BACKGROUND, &first);
    use(&m3d_device::create_stream, M3D_STREAM_BACKGROUND, &second);
    use(&m3d_device::create_event, &event);
  }
  ~Device() {
    for (m3d_stream* stream : {compute, first, second}) table().destroy_stream(instance_.self, stream);
    table().destroy_event(instance_.self, event);
  }

  template <class Function, class... Arguments>
  void use(Function m3d_device::*function, Arguments... arguments) {
    call(table().*function, instance_.self, arguments...);
  }
  void run(m3d_stream* stream, std::function<void()> body) {
    m3d_work* work = [](void* argument, const m3d_sink* sink) {
      return guard(sink, *static_cast<std::function<void()>*>(argument));
    };
    use(&m3d_device::run, stream, work, &bodies_.emplace_back(std::move(body)));
  }
  /// Holds `later`, or the caller, until the work on `earlier` is done.
  void order(m3d_stream* earlier, m3d_stream* later) {
    use(&m3d_device::record, earlier, event);
    use(&m3d_device::wait, later, event);
  }
  void finish() {
    for (m3d_stream* stream : {compute, first, second}) order(stream, nullptr);
  }
  float* allocate(m3d_space space) {
    void* memory = nullptr;
    use(&m3d_device::allocate, space, sizeof(float), &memory);
    return static_cast<float*>(memory);
  }
  void deallocate(m3d_space space, float* memory) {
    table().deallocate(instance_.self, space, memory, sizeof(float));
  }

  m3d_stream* compute = nullptr;
  m3d_stream* first = nullptr;
  m3d_stream* second = nullptr;
  m3d_event* event = nullptr;

 private:
  const m3d_device& table() const { return *static_cast<const m3d_device*>(instance_.table); }

  std::deque<std::function<void()>> bodies_;
  TestHost host_;
  m3d_instance instance_;
};

/// Passes numbers from one stream to another through one variable, with a wait in each direction
/// on one event, and returns whether all arrived.
bool relay(Device& device, m3d_stream* from, m3d_stream* to, int count) {
  int shared = -1;
  int arrived = 0;
  for (int i = 0; i < count; ++i) {
    device.run(from, [&, i] { shared = i; });
    device.order(from, to);
    device.run(to, [&, i] { arrived += shared == i ? 1 : 0; });
    device.order(to, from);
  }
  device.finish();
  return arrived == count;
}

class AnyDevice : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Devices, AnyDevice, testing::Values("cpu", "deferred"));

TEST_P(AnyDevice, AWaitMeansTheRecordBeforeIt) {
  Device device(GetParam());
  device.use(&m3d_device::wait, nullptr, device.event);  // Never recorded.
  device.use(&m3d_device::wait, device.first, device.event);
  EXPECT_TRUE(relay(device, device.compute, device.first, 50));
  EXPECT_TRUE(relay(device, device.first, device.second, 50));
}

TEST_P(AnyDevice, OtherStreamsGoOnWhileOneIsBlocked) {
  Device device(GetParam());
  std::promise<void> asked;
  std::promise<void> answered;
  int next = 0;
  device.run(device.first, [&] {
    asked.set_value();
    EXPECT_EQ(answered.get_future().wait_for(30s), std::future_status::ready);
  });
  for (int i = 0; i < 10000; ++i) device.run(device.first, [&, i] { next += next == i ? 1 : 0; });
  device.run(device.compute, [&] {
    EXPECT_EQ(asked.get_future().wait_for(30s), std::future_status::ready);
    answered.set_value();
  });
  device.finish();
  EXPECT_EQ(next, 10000);
}

TEST_P(AnyDevice, AFailureDropsLaterWorkAndReachesTheHost) {
  bool ran = false;
  {
    Device device(GetParam());
    const auto queue = [&] {
      device.run(device.first, [] { throw bad_input("token 300 is out of range"); });
      device.order(device.first, device.second);
      for (m3d_stream* stream : {device.first, device.second}) device.run(stream, [&] { ran = true; });
      device.finish();
    };
    EXPECT_THAT(queue, testing::ThrowsMessage<Error>("token 300 is out of range"));
    EXPECT_THAT([&] { device.finish(); },
                testing::Throws<Error>(testing::Property(&Error::status, M3D_BAD_INPUT)));
  }
  EXPECT_FALSE(ran);
}

TEST_P(AnyDevice, AFailureIsReportedWhileAnotherStreamIsBlocked) {
  std::promise<void> aborted;
  Device device(GetParam());
  const auto queue = [&] {
    device.run(device.first,
               [&] { EXPECT_EQ(aborted.get_future().wait_for(30s), std::future_status::ready); });
    device.run(device.second, [] { throw failure("broken"); });
    device.finish();
  };
  EXPECT_THAT(queue, testing::ThrowsMessage<Error>("broken"));
  aborted.set_value();
}

TEST(Deferred, CopiesReadTheirSourceLate) {
  Device device("deferred");
  float* host = device.allocate(M3D_SPACE_HOST);
  float* memory = device.allocate(M3D_SPACE_DEVICE);
  float result = 0;
  *host = 1;
  device.use(&m3d_device::copy, device.compute, memory, host, sizeof(float));
  device.use(&m3d_device::copy, device.compute, &result, memory, sizeof(float));
  *host = 2;
  EXPECT_EQ(result, 0);
  device.finish();
  EXPECT_EQ(result, 2);
}

TEST(Deferred, DiscardedAndFreedMemoryIsNaN) {
  Device device("deferred");
  float* discarded = device.allocate(M3D_SPACE_DEVICE);
  float* freed = device.allocate(M3D_SPACE_DEVICE);
  std::vector<float> seen;
  device.run(device.compute, [&] { seen.push_back(*discarded); });
  device.use(&m3d_device::discard, device.compute, discarded, sizeof(float));
  device.run(device.compute, [&] { seen.insert(seen.end(), {*discarded, *freed}); });
  device.deallocate(M3D_SPACE_DEVICE, freed);
  device.finish();
  EXPECT_THAT(seen, testing::ElementsAre(0, testing::IsNan(), testing::IsNan()));
}

TEST(DeferredDeathTest, TheHostCannotReadDeviceMemory) {
  Device device("deferred");
  float* memory = device.allocate(M3D_SPACE_DEVICE);
  device.use(&m3d_device::discard, device.compute, memory, sizeof(float));
  device.finish();
  M3D_EXPECT_SEGFAULT(*static_cast<volatile float*>(memory) = *memory + 1);
}

TEST(Deferred, AnyMissingWaitShowsWithinAFewDrains) {
  for (int64_t wait = 1; wait <= 5; ++wait) {
    Device device("deferred", {{"ignore_wait", wait}, {"seed", wait}});
    int failures = 0;
    for (int drain = 0; drain < 8; ++drain)
      failures += relay(device, device.compute, device.first, 3) ? 0 : 1;
    EXPECT_GT(failures, 0) << "without wait " << wait;
  }
}

TEST(Deferred, TheSeedPicksTheOrder) {
  std::set<std::string> orders;
  for (int64_t seed = 0; seed < 8; ++seed) {
    Device device("deferred", {{"seed", seed}});
    std::array<char, 2> results{};
    device.use(&m3d_device::copy, device.compute, &results[0], "c", 1U);
    device.use(&m3d_device::copy, device.first, &results[0], "f", 1U);
    device.finish();
    orders.insert(results.data());
  }
  EXPECT_THAT(orders, testing::ElementsAre("c", "f"));
}

}  // namespace
}  // namespace m3d::test
