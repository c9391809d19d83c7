#include "core/execute/read_ahead.hpp"

namespace m3d::core {

ReadAhead::~ReadAhead() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void ReadAhead::request(const BatchRequest& request) {
  const std::lock_guard lock(mutex_);
  pending_ = request;
  changed_.notify_all();
}

const Batch& ReadAhead::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !pending_; });
  if (error_) std::rethrow_exception(error_);
  return *std::exchange(filling_, filling_ == &first_ ? &second_ : &first_);
}

void ReadAhead::work() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return pending_ || stopping_; });
    if (stopping_ || !pending_) return;
    const BatchRequest request = *pending_;
    lock.unlock();
    try {
      filling_->read(request);
    } catch (...) {
      error_ = std::current_exception();
    }
    lock.lock();
    pending_.reset();
    changed_.notify_all();
  }
}

}  // namespace m3d::core
