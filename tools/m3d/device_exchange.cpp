// Puts a device's memory through the communicator that a job on it would get, with one rank.

#include <m3d/communicator.h>

#include <numeric>

#include "tools/conformance/device.hpp"
#include "tools/m3d/device_checks.hpp"

namespace m3d::cli {
namespace {

using conformance::Device;

/// The best that takes the job. `reasons` gets why the others did not.
std::unique_ptr<core::Component> connect(core::Host& host, const m3d_job& job, std::string& reasons) {
  for (const core::ComponentSpec* spec : host.catalog().of_kind("communicator")) {
    if (spec->priority() <= 0) continue;
    try {
      std::unique_ptr<core::Component> made =
          host.create(M3D_COMMUNICATOR_KIND, host.choose(M3D_COMMUNICATOR_KIND, spec->name));
      made->call(&m3d_communicator::connect, &job);
      return made;
    } catch (const core::Error& error) {
      if (error.status() == M3D_FAILED) throw;
      reasons += fmt::format("; not {} ({})", spec->name, error.what());
    }
  }
  throw core::failure("no communicator takes the job{}", reasons);
}

Finding exchange_alone(OpenDevice& tested) {
  void* shared = nullptr;
  std::string reasons;
  const Device device(tested.device->instance());
  const std::unique_ptr<core::Component> communicator =
      connect(tested.host, {sizeof(m3d_job), "threads", 0, 1, 0, 0, 60, &shared}, reasons);
  const int32_t rank = 0;
  m3d_group* group = nullptr;
  communicator->call(&m3d_communicator::group, 0, &rank, 1, &group);

  std::vector<float> sent(100'000);
  std::iota(sent.begin(), sent.end(), 1.F);
  const std::size_t bytes = sent.size() * sizeof(float);
  const std::array<int64_t, 2> bounds{0, std::ssize(sent)};
  for (const m3d_transfer_kind kind : {M3D_ALL_REDUCE, M3D_REDUCE_SCATTER, M3D_ALL_GATHER}) {
    const Device::Memory from(device, bytes);
    const Device::Memory to(device, bytes);
    device.send(from.data(), reinterpret_cast<const unsigned char*>(sent.data()), bytes);
    const m3d_transfer transfer{kind,      M3D_FP32,  from.data(),
                                to.data(), bounds[1], kind != M3D_ALL_REDUCE ? bounds.data() : nullptr};
    // A device whose kernels are host code exchanges on the host too.
    m3d_stream* stream = tested.device->table<m3d_device>().run == nullptr ? device.stream() : nullptr;
    device.launch(
        [&] { communicator->call(&m3d_communicator::exchange, group, stream, &transfer, uint64_t{1}); });
    std::vector<float> received(sent.size());
    device.fetch(reinterpret_cast<unsigned char*>(received.data()), to.data(), bytes);
    if (received != sent)
      throw core::failure("{} changed the numbers of one rank", communicator->spec().name);
  }
  return {communicator->spec().name + reasons, {{"communicator", communicator->spec().name}}};
}

}  // namespace

std::vector<Check> exchange_checks(OpenDevice& tested) {
  return {{"collectives", [&] { return exchange_alone(tested); }}};
}

}  // namespace m3d::cli
