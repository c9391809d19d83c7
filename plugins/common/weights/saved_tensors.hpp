// A checkpoint's tensors, for many small reads from any threads.
#pragma once

#include <deque>
#include <m3d/support/checkpoint/reader.hpp>
#include <mutex>

namespace m3d::weights {

/// Runs `read`, and makes a damaged checkpoint the user's to replace: only a run falls back by itself.
template <class Read>
auto refusing_damage(const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.status() != M3D_DECLINED) throw;
    throw bad_input(error.what(), "; to use an earlier checkpoint, name its folder in place of the run's");
  }
}

/// It keeps the last few bands that it has read.
class SavedTensors {
 public:
  explicit SavedTensors(checkpoint::Reader reader) : reader_(std::move(reader)) {}

  const std::map<std::string, checkpoint::Tensor>& all() const { return reader_.tensors(); }
  void open_shards() {
    refusing_damage([&] { reader_.open_shards(); });
  }
  std::shared_ptr<const checkpoint::Band> band(const std::string& name, int64_t element) {
    return find(name, element, false);
  }
  std::shared_ptr<const checkpoint::Band> whole(const std::string& name) { return find(name, 0, true); }

 private:
  struct Kept {
    std::string name;
    bool whole;
    std::shared_ptr<const checkpoint::Band> band;
  };

  std::shared_ptr<const checkpoint::Band> find(const std::string& name, int64_t element, bool whole);

  checkpoint::Reader reader_;
  std::mutex mutex_;
  std::deque<Kept> kept_;
};

}  // namespace m3d::weights
