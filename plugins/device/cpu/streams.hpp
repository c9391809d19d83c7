// Streams on a CPU: a background stream has a thread, and any other runs its work as it is queued.
#pragma once

#include <m3d/device.h>

#include <atomic>
#include <condition_variable>
#include <list>
#include <m3d/error.hpp>
#include <mutex>
#include <thread>
#include <vector>

namespace m3d::cpu {

struct Stream;

/// The point at which a stream has done `count` items. With no stream, it has been reached.
struct Event {
  Stream* stream = nullptr;
  uint64_t count = 0;
};

/// A copy, some work, or a wait.
struct Item {
  m3d_work* work = nullptr;
  void* target = nullptr;  ///< The work's argument, or where the copy goes.
  const void* from = nullptr;
  uint64_t bytes = 0;
  Event awaited;
};

struct Stream {
  bool background = false;
  bool closed = false;
  uint64_t queued = 0;
  uint64_t done = 0;
  std::vector<Item> ring;  ///< Item i is at i % size. It grows until a step's work fits.
  std::condition_variable fed;
  std::thread worker;
};

/// A device's streams. The first failure on any of them drops the work of all.
class Streams {
 public:
  Streams() = default;
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams();

  Stream& open(bool background);
  /// Drops the work that has not started, and waits for the item that has.
  void close(Stream& stream);

  void submit(Stream& stream, const Item& item);
  static Event record(Stream& stream) { return stream.background ? Event{&stream, stream.queued} : Event{}; }
  /// Blocks the caller until the event is reached.
  void wait(Event event);

 private:
  void enqueue(Stream& stream, const Item& item);
  void serve(Stream& stream);
  /// Does an item for `stream`, and keeps its failure.
  void perform(const Stream& stream, const Item& item);
  void block_until(const Stream* waiter, Event event);
  void fail(m3d_status status, const char* reason);
  void check() const;

  std::mutex mutex_;
  std::condition_variable advanced_;
  std::list<Stream> streams_;  ///< Closed ones stay, since an event may outlive its stream.
  std::atomic<m3d_status> status_ = M3D_OK;
  std::string reason_;  ///< Written once, before `status_`.
};

}  // namespace m3d::cpu
