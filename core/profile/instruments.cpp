#include "core/profile/instruments.hpp"

#include "core/registry/library.hpp"

namespace m3d::core {
namespace {

using Clock = std::chrono::steady_clock;

m3d_status read_clock(void* reading, const m3d_sink* /*sink*/) {
  *static_cast<Clock::time_point*>(reading) = Clock::now();
  return M3D_OK;
}

const m3d_instruments* instruments_of(const ComponentSpec& device) {
  const auto* table = static_cast<const m3d_instruments*>(
      load_plugin(device.folder).find(M3D_INSTRUMENTS, device.name.c_str()));
  const bool complete = table != nullptr && M3D_HAS(m3d_instruments, table, close_range) &&
                        table->create_timed_event != nullptr && table->elapsed != nullptr;
  return complete ? table : nullptr;
}

}  // namespace

Instruments::Instruments(Runtime& runtime)
    : runtime_(runtime), device_(runtime.device()), table_(instruments_of(device_.spec())) {}

Instruments::~Instruments() {
  for (m3d_event* event : events_) device_.table<m3d_device>().destroy_event(device_.self(), event);
}

void Instruments::reserve(std::size_t timestamps) {
  if (table_ == nullptr) return readings_.resize(std::max(timestamps, readings_.size()));
  while (events_.size() < timestamps) {
    m3d_event* event = nullptr;
    device_.invoke(table_->create_timed_event, device_.self(), &event);
    events_.push_back(event);
  }
}

std::size_t Instruments::timestamp(Runtime::Stream stream) {
  const std::size_t number = streams_.size();
  streams_.push_back(stream);
  reserve(number + 1);
  if (table_ != nullptr) {
    runtime_.record(stream, events_[number]);
  } else {
    runtime_.queue(stream, read_clock, &readings_[number]);
  }
  return number;
}

Clock::time_point Instruments::first_timestamp() {
  const std::size_t first = timestamp(Runtime::main_stream);
  runtime_.finish();
  // An event has no time of the host's, but it was reached just before the wait ended.
  return table_ == nullptr ? readings_[first] : Clock::now();
}

std::vector<double> Instruments::take_times() {
  std::vector<double> times(streams_.size());
  // A device may give few digits, so each timestamp is measured from the last of its stream.
  std::array<std::size_t, 3> last{};
  for (std::size_t timestamp = 1; timestamp < times.size(); ++timestamp) {
    if (table_ == nullptr) {
      times[timestamp] = std::chrono::duration<double>(readings_[timestamp] - readings_[0]).count();
      continue;
    }
    const std::size_t before = std::exchange(last.at(streams_[timestamp]), timestamp);
    device_.invoke(table_->elapsed, device_.self(), events_[before], events_[timestamp], &times[timestamp]);
    times[timestamp] += times[before];
  }
  streams_.clear();
  return times;
}

}  // namespace m3d::core
