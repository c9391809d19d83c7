#include "tools/check/conformance/device.hpp"

#include <algorithm>
#include <cstring>

namespace m3d::conformance {
namespace {

constexpr uint64_t staging_bytes = 4U << 20U;

}  // namespace

Device::Memory::Memory(const Device& device, uint64_t bytes, m3d_space space)
    : device_(device), space_(space), bytes_(std::max<uint64_t>(bytes, 1)) {
  call(device.table_.allocate, device.self_, space, bytes_, &data_);
}

Device::Device(m3d_instance instance)
    : table_(*static_cast<const m3d_device*>(instance.table)),
      self_(instance.self),
      staging_(*this, staging_bytes, M3D_SPACE_HOST) {
  call(table_.create_stream, self_, 0U, &stream_);
  call(table_.create_event, self_, &event_);
}

Device::~Device() {
  table_.destroy_stream(self_, stream_);
  table_.destroy_event(self_, event_);
}

void Device::send(unsigned char* to, const unsigned char* from, uint64_t bytes) const {
  for (uint64_t at = 0; at < bytes; at += staging_bytes) {
    const uint64_t chunk = std::min(staging_bytes, bytes - at);
    if (staged_ + chunk > staging_bytes) finish();
    std::memcpy(staging_.data() + staged_, from + at, chunk);
    call(table_.copy, self_, stream_, to + at, staging_.data() + staged_, chunk);
    staged_ += chunk;
  }
}

void Device::fetch(unsigned char* to, const unsigned char* from, uint64_t bytes) const {
  for (uint64_t at = 0; at < bytes; at += staging_bytes) {
    const uint64_t chunk = std::min(staging_bytes, bytes - at);
    call(table_.copy, self_, stream_, staging_.data(), from + at, chunk);
    finish();
    std::memcpy(to + at, staging_.data(), chunk);
  }
}

void Device::launch(const std::function<void()>& queue) const {
  if (table_.run == nullptr) {
    queue();
  } else {
    m3d_work* work = [](void* argument, const m3d_sink* sink) {
      return guard(sink, *static_cast<const std::function<void()>*>(argument));
    };
    call(table_.run, self_, stream_, work, const_cast<std::function<void()>*>(&queue));
  }
  finish();
}

void Device::finish() const {
  call(table_.record, self_, stream_, event_);
  call(table_.wait, self_, nullptr, event_);
  staged_ = 0;
}

}  // namespace m3d::conformance
