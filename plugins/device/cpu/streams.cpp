// The streams' queues, worker threads and events.
#include "streams.hpp"

#include <cstring>

namespace m3d::cpu {

Streams::~Streams() {
  for (Stream& stream : streams_) close(stream);
}

Stream& Streams::open(bool background) {
  Stream& stream = streams_.emplace_back();
  stream.background = background;
  return stream;
}

void Streams::close(Stream& stream) {
  {
    const std::lock_guard lock(mutex_);
    stream.closed = true;
  }
  stream.fed.notify_one();
  advanced_.notify_all();
  if (stream.worker.joinable()) stream.worker.join();
}

void Streams::submit(Stream& stream, const Item& item) {
  check();
  if (stream.background) return enqueue(stream, item);
  perform(stream, item);
  check();
}

void Streams::wait(Event event) {
  if (event.stream != nullptr) block_until(nullptr, event);
  check();
}

void Streams::enqueue(Stream& stream, const Item& item) {
  if (!stream.worker.joinable()) stream.worker = std::thread([this, &stream] { serve(stream); });
  {
    const std::lock_guard lock(mutex_);
    if (stream.queued - stream.done == stream.ring.size()) {
      std::vector<Item> larger(std::max<std::size_t>(4096, 2 * stream.ring.size()));
      for (uint64_t i = stream.done; i < stream.queued; ++i) {
        larger[i % larger.size()] = stream.ring[i % stream.ring.size()];
      }
      stream.ring = std::move(larger);
    }
    stream.ring[stream.queued++ % stream.ring.size()] = item;
  }
  stream.fed.notify_one();
}

void Streams::serve(Stream& stream) {
  std::unique_lock lock(mutex_);
  while (true) {
    stream.fed.wait(lock, [&] { return stream.closed || stream.done < stream.queued; });
    if (stream.closed || status_ != M3D_OK) return;
    const Item item = stream.ring[stream.done % stream.ring.size()];
    lock.unlock();
    perform(stream, item);
    lock.lock();
    ++stream.done;
    advanced_.notify_all();
  }
}

void Streams::perform(const Stream& stream, const Item& item) {
  if (item.awaited.stream != nullptr) block_until(&stream, item.awaited);
  if (item.bytes > 0) std::memcpy(item.target, item.from, item.bytes);
  if (item.work == nullptr) return;
  try {
    call(item.work, item.target);
  } catch (const Error& error) {
    const std::lock_guard lock(mutex_);
    fail(error.status(), error.what());
  }
}

void Streams::block_until(const Stream* waiter, Event event) {
  std::unique_lock lock(mutex_);
  while (event.stream->done < event.count && status_ == M3D_OK && (waiter == nullptr || !waiter->closed)) {
    if (event.stream->closed)
      return fail(M3D_FAILED, "a stream was destroyed before the work that was waited for");
    advanced_.wait(lock);
  }
}

void Streams::fail(m3d_status status, const char* reason) {
  if (status_ != M3D_OK) return;
  reason_ = reason;
  status_ = status;
  advanced_.notify_all();
}

void Streams::check() const {
  if (status_ != M3D_OK) throw Error(status_, reason_);
}

}  // namespace m3d::cpu
