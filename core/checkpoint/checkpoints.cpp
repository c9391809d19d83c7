#include "core/checkpoint/checkpoints.hpp"

#include <cstring>

#include "core/checkpoint/changes.hpp"
#include "core/checkpoint/watchdog.hpp"

namespace m3d::core {

namespace fs = std::filesystem;

namespace {

/// Allocates the snapshot, unless that is done. False if host memory has no room for it.
bool reserve(std::unique_ptr<Allocation>& snapshot, const SavedBuffers& buffers, const Setup& setup) {
  uint64_t bytes = 0;
  for (const auto& [name, buffer] : buffers) bytes += aligned(bytes_of(buffer->part));
  // Main memory is granted on credit, so running out of it would show too late.
  const uint64_t used = setup.plan->memory().total() + setup.plan->store.bytes(M3D_SPACE_HOST);
  if (setup.device_facts.shared_by_node != 0 && used + bytes > setup.device_facts.free_bytes / 10 * 9)
    return false;
  try {
    if (!snapshot) snapshot = std::make_unique<Allocation>(*setup.device, M3D_SPACE_HOST, bytes);
  } catch (const Error&) {
    return false;
  }
  return true;
}

}  // namespace

Checkpoints::Checkpoints(Setup& setup, World& world, Machine& machine)
    : setup_(setup), world_(world), machine_(machine), buffers_(buffers_to_write(*setup.plan)) {
  const fs::path run = setup.config().at("run.dir").text;
  world.together([&] {
    if (setup.mesh.rank == 0)
      watch_disk(timeout_, 0, "open " + run.string(),
                 [&] { folder_ = std::make_unique<CheckpointFolder>(run); });
  });
  unfinished_ =
      run / "checkpoints" / world.gather(folder_ ? folder_->unfinished() : "", "opening the run").front();
  const int64_t every = setup.config().at("checkpoint.every").integer;
  if (every == 0) return;
  require_shared();
  // The first touch of its pages takes far longer than a copy, so that is done during the first steps.
  if (every < setup.config().at("train.steps").integer && reserve(snapshot_, buffers_, setup))
    written_ = start(std::launch::async, [this] { std::memset(snapshot_->data(), 0, snapshot_->bytes()); });
}

void Checkpoints::require_shared() {
  if (std::exchange(shared_, true)) return;
  const std::string& run = setup_.config().at("run.dir").text;
  world_.together([&] {
    if (folder_ || CheckpointFolder::is_shared(run, unfinished_.filename())) return;
    throw bad_input(
        "run.dir ({}) is not the folder that rank 0 sees; checkpoints need one that all ranks share", run);
  });
}

std::optional<CheckpointIndex> Checkpoints::load() {
  std::map<int64_t, fs::path> untried;
  world_.together([&] {
    if (folder_) untried = folder_->all();
  });
  Messages& messages = setup_.host.messages();
  std::vector<fs::path> damaged;
  for (;;) {
    const fs::path newest =
        untried.empty() ? "" : untried.extract(untried.rbegin()->first).mapped().filename();
    const std::string name = world_.gather(newest, "choosing a checkpoint").front();
    if (name.empty()) break;
    require_shared();
    CheckpointIndex index;
    const std::string problem = try_loading(unfinished_.parent_path() / name, index);
    if (problem.empty()) {
      world_.together([&] {
        for (const fs::path& each : folder_ ? damaged : std::vector<fs::path>())
          messages.note("warning: the damaged checkpoint is kept as " +
                        CheckpointFolder::set_aside(each).string());
      });
      earlier_data_ = index.earlier_data;
      if (index.config.at("data.fingerprint").text != setup_.config().at("data.fingerprint").text)
        earlier_data_.children.push_back(index.config.at("data"));
      return index;
    }
    messages.note("warning: " + problem);
    damaged.push_back(unfinished_.parent_path() / name);
  }
  world_.together([&] {
    if (damaged.empty()) return;
    throw bad_input(
        "no good checkpoint is left in {}; restore one, or to start over, remove that folder or change "
        "run.dir",
        unfinished_.parent_path().string());
  });
  return {};
}

/// Returns the damage that any rank found.
std::string Checkpoints::try_loading(const fs::path& checkpoint, CheckpointIndex& index) {
  std::string problem;
  world_.together([&] {
    std::string changes;
    const auto read = [&] {
      index = read_index(checkpoint / "index.json");
      if (checkpoint.filename() != fmt::format("step-{}", index.position.step))
        throw bad_input("{} holds step {}; give it back its name", checkpoint.string(), index.position.step);
      if (folder_) changes = review_changes(index.config, setup_.config());
      load_tensors(checkpoint, index, machine_, *setup_.plan);
    };
    try {
      watch_disk(timeout_, setup_.mesh.rank, "read " + checkpoint.string(), read);
    } catch (const Error& error) {
      if (error.status() != M3D_DECLINED) throw Error(error.status(), error.what() + changes);
      problem = error.what();
    }
  });
  return std::ranges::max(world_.gather(problem, "reading a checkpoint"));
}

void Checkpoints::save(CheckpointIndex index, bool in_background) {
  wait();
  require_shared();
  step_ = index.position.step;
  index.earlier_data = earlier_data_;
  world_.together([&] {
    const bool copied = in_background && take_snapshot();
    written_ =
        start(copied ? std::launch::async : std::launch::deferred, [this, copied] { write_part(copied); });
    if (!copied) written_.wait();  // Only this thread may use the device.
    if (folder_)
      published_ = start(std::launch::async, [this, all = std::move(index)]() mutable {
        written_.get();
        watch_disk(timeout_, 0, "finish " + unfinished_.string(), [&] { publish(all); });
      });
  });
  if (!in_background) wait();
}

std::shared_future<void> Checkpoints::start(std::launch how, std::function<void()> work) {
  return std::async(how, [this, body = std::move(work)] {
    try {
      body();
    } catch (const std::exception& error) {
      failed_ = true;
      throw failure("step {} was not saved, and earlier checkpoints are untouched: {}", step_, error.what());
    }
  });
}

void Checkpoints::wait() {
  if (step_ == 0) return;
  try {
    world_.together([&] { written_.get(); });
    world_.together([&] {
      if (folder_) published_.get();
    });
  } catch (const Error&) {
    abandoned_ = true;
    published_ = {};
    if (folder_) folder_->clear();  // The disk may be full.
    throw;
  }
  step_ = 0;
}

bool Checkpoints::take_snapshot() {
  if (!reserve(snapshot_, buffers_, setup_)) return false;
  if (written_.valid()) written_.wait();
  std::byte* next = snapshot_->data();
  for (const auto& [name, buffer] : buffers_)
    machine_.fetch(std::exchange(next, next + aligned(bytes_of(buffer->part))), *buffer,
                   bytes_of(buffer->part));
  machine_.finish();
  return true;
}

void Checkpoints::write_part(bool from_snapshot) {
  const char* next = from_snapshot ? reinterpret_cast<const char*>(snapshot_->data()) : nullptr;
  std::string copy;
  const auto contents = [&](const Buffer& buffer) -> std::string_view {
    const uint64_t bytes = bytes_of(buffer.part);
    if (from_snapshot) return {std::exchange(next, next + aligned(bytes)), bytes};
    copy.resize(bytes);
    machine_.read(buffer, [&](uint64_t offset, std::span<std::byte> piece) {
      std::memcpy(&copy[offset], piece.data(), piece.size());
    });
    return copy;
  };
  const int rank = setup_.mesh.rank;
  const fs::path shard = unfinished_ / rank_file(rank, "safetensors");
  watch_disk(timeout_, rank, "write " + shard.string(), [&] {
    fs::create_directories(unfinished_);
    write_index(unfinished_ / rank_file(rank, "json"), write_shard(shard, buffers_, contents));
  });
}

/// A part that is still being written reads as a damaged one.
CheckpointIndex Checkpoints::await_part(int rank) const {
  using namespace std::chrono;
  for (milliseconds pause = 1ms, waited = 0ms;; waited += pause, pause = std::min(2 * pause, 100ms)) {
    try {
      return read_index(unfinished_ / rank_file(rank, "json"));
    } catch (const Error& error) {
      if (error.status() != M3D_DECLINED || abandoned_) throw;
    }
    if (duration<double>(waited).count() > timeout_) {
      end_process(
          fmt::format("step {} was not saved: rank 0 waited {} s (run.timeout) for rank {} to write {}",
                      step_, timeout_, rank, (unfinished_ / rank_file(rank, "safetensors")).string()));
    }
    std::this_thread::sleep_for(pause);
  }
}

void Checkpoints::publish(CheckpointIndex& index) const {
  for (int rank = 0; rank < setup_.mesh.ranks(); ++rank) {
    CheckpointIndex part = await_part(rank);
    index.shards.merge(part.shards);
    index.tensors.merge(part.tensors);  // This leaves behind those that are known.
    for (const auto& [name, tensor] : part.tensors) index.tensors[name].boxes.push_back(tensor.boxes.at(0));
    fs::remove(unfinished_ / rank_file(rank, "json"));
  }
  write_index(unfinished_ / "index.json", index);
  folder_->publish(step_, index.config.at("checkpoint.keep").integer);
}

}  // namespace m3d::core
