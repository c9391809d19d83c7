// A device with a stream, driven through its C interface as the core would drive it.
#pragma once

#include <m3d/device.h>

#include <functional>
#include <m3d/error.hpp>

namespace m3d::conformance {

class Device {
 public:
  class Memory {
   public:
    Memory(const Device& device, uint64_t bytes, m3d_space space = M3D_SPACE_DEVICE);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory() { device_.table_.deallocate(device_.self_, space_, data_, bytes_); }

    unsigned char* data() const { return static_cast<unsigned char*>(data_); }

   private:
    const Device& device_;
    m3d_space space_;
    uint64_t bytes_;
    void* data_ = nullptr;
  };

  /// The instance must outlive this.
  explicit Device(m3d_instance instance);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  m3d_stream* stream() const { return stream_; }
  /// Queues a copy from any memory of the host, which is free again at once.
  void send(unsigned char* to, const unsigned char* from, uint64_t bytes) const;
  /// Waits for all earlier work, and copies to any memory of the host.
  void fetch(unsigned char* to, const unsigned char* from, uint64_t bytes) const;
  /// Has `queue` launch kernels, and waits for them.
  void launch(const std::function<void()>& queue) const;

 private:
  void finish() const;

  const m3d_device& table_;
  void* self_;
  Memory staging_;
  m3d_stream* stream_ = nullptr;
  m3d_event* event_ = nullptr;
  mutable uint64_t staged_ = 0;  ///< The bytes of `staging_` that queued copies still need.
};

}  // namespace m3d::conformance
