#include "core/execute/machine.hpp"

namespace m3d::core {
namespace {

constexpr uint64_t staging_bytes = 4U << 20U;
/// The first event orders the streams and the host. Background exchanges take turns with the next: to
/// wait for a later one on the same stream is only to wait longer.
constexpr std::size_t background_events = 8;

m3d_status launch_kernel(void* argument, const m3d_sink* sink) {
  const auto& launch = *static_cast<const Launch*>(argument);
  return guard(sink, [&] {
    if (launch.follows) return;
    const m3d_kernel& kernel = *launch.choice.kernel;
    Reasons reasons;
    launch.choice.provider->check(
        launch.series.size() > 1
            ? kernel.launch_series(launch.prepared, launch.series.data(), launch.series.size(), &launch.where,
                                   reasons.sink())
            : kernel.launch(launch.prepared, &launch.call, &launch.where, reasons.sink()),
        reasons);
  });
}

m3d_status exchange_on_host(void* argument, const m3d_sink* sink) {
  const auto& exchange = *static_cast<const Exchange*>(argument);
  return guard(sink, [&] {
    exchange.world->exchange(exchange.group, nullptr, exchange.transfers, exchange.label.c_str());
  });
}

m3d_status use_stash(void* argument, const m3d_sink* /*sink*/) {
  const auto& stash = *static_cast<const Stash*>(argument);
  stash.program->use_stash(stash.memory);
  return M3D_OK;
}

}  // namespace

Allocation::Allocation(const Component& device, m3d_space space, uint64_t bytes)
    : device_(device), space_(space), bytes_(std::max<uint64_t>(bytes, 1)) {
  device.call(&m3d_device::allocate, space, bytes_, &data_);
}

Machine::Machine(const Component& device, const Store& store, uint64_t arena_bytes, World* world)
    : device_(device),
      table_(device.table<m3d_device>()),
      store_(store),
      world_(world),
      persistent_(device, M3D_SPACE_DEVICE, store.bytes()),
      offloaded_(device, M3D_SPACE_HOST, store.bytes(M3D_SPACE_HOST)),
      arena_(std::make_unique<Allocation>(device, M3D_SPACE_DEVICE, arena_bytes)),
      staging_(device, M3D_SPACE_HOST, staging_bytes) {
  for (m3d_stream*& stream : streams_)
    device.call(&m3d_device::create_stream, &stream == streams_.data() ? 0U : uint32_t{M3D_STREAM_BACKGROUND},
                &stream);
  spare_event(0);
}

Machine::~Machine() {
  for (m3d_stream* stream : streams_) table_.destroy_stream(device_.self(), stream);
  for (m3d_event* event : events_) table_.destroy_event(device_.self(), event);
}

m3d_event* Machine::spare_event(std::size_t index) {
  while (events_.size() <= 1 + background_events + index) {
    m3d_event* event = nullptr;
    device_.call(&m3d_device::create_event, &event);
    events_.push_back(event);
  }
  return events_[1 + background_events + index];
}

void Machine::reserve(uint64_t arena_bytes) {
  if (arena_bytes <= arena_->bytes()) return;
  finish();
  arena_.reset();
  arena_ = std::make_unique<Allocation>(device_, M3D_SPACE_DEVICE, arena_bytes);
}

void Machine::attach(std::initializer_list<Program*> programs) {
  if (store_.bytes() > persistent_.bytes())
    throw failure("{} was declared after memory was allocated", store_.all().back().path);
  recordings_.clear();
  for (const Program* program : programs) reserve(program->scratch_bytes());
  for (Program* program : programs)
    program->attach({{persistent_.data(), offloaded_.data()}, arena(), streams_[main_stream], world_});
}

void Machine::queue(Stream stream, m3d_work* work, const void* argument) {
  if (table_.run != nullptr)
    return ask(&m3d_device::run, streams_.at(stream), work, const_cast<void*>(argument));
  Reasons reasons;
  if (const m3d_status status = work(const_cast<void*>(argument), reasons.sink()); status != M3D_OK)
    throw Error(status, reasons.text());
}

void Machine::exchange(Stream stream, const Exchange& exchange, const Launch* launch) {
  if (stream != main_stream) {
    record(main_stream, events_[0]);
    hold(stream, events_[0]);
  }
  observed({.stream = stream, .launch = launch, .exchange = &exchange}, [&] {
    if (table_.run != nullptr) return queue(stream, exchange_on_host, &exchange);
    world_->exchange(exchange.group, streams_.at(stream), exchange.transfers, exchange.label.c_str());
  });
}

void Machine::join() {
  for (const Stream stream : {data_stream, pipeline_stream}) {
    record(stream, events_[0]);
    wait(stream, events_[0]);
  }
}

void Machine::replay(const Stash& stash, uint32_t backward, bool last) {
  queue(main_stream, use_stash, &stash);
  queue_pass(*stash.program, backward, last, stash.memory);
}

void Machine::launch(const Launch& launch) { queue(main_stream, launch_kernel, &launch); }

void Machine::queue_pass(const Program& program, uint32_t backward, bool last, const std::byte* stash) {
  if (!observer && recordings_.replay(program.pass(backward), stash, streams_[main_stream], launch_kernel))
    return;
  observed({.pass = &program}, [&] {
    for (const std::unique_ptr<Launch>& launch : program.pass(backward)) queue_launch(*launch, last);
  });
}

void Machine::queue_launch(const Launch& launch, bool last) {
  const Node& node = launch.node;
  m3d_event* done = events_[1 + launch.ordinal % background_events];
  if (node.action != Action::exchange) {
    observed({.launch = &launch}, [&] {
      if (node.action == Action::compute) return queue(main_stream, launch_kernel, &launch);
      if (node.action == Action::await) return hold(main_stream, done);
      const m3d_tensor& from = launch.tensors[0];
      ask(&m3d_device::copy, streams_[main_stream], launch.tensors[1].data, from.data,
          bytes_of(make_type(from.dtype, {from.shape, from.rank})));
    });
  } else if (last || !node.last_only) {
    exchange(node.background ? data_stream : main_stream, launch.exchange, &launch);
    if (node.background) record(data_stream, done);
  }
  if (table_.discard == nullptr) return;
  for (const std::span<std::byte> dead : launch.freed)
    ask(&m3d_device::discard, streams_[main_stream], dead.data(), dead.size());
}

std::byte* Machine::address(const Buffer& buffer) const {
  if (!buffer.present) throw failure("this rank does not hold {}", buffer.path);
  return (buffer.space == M3D_SPACE_HOST ? offloaded_ : persistent_).data() + buffer.offset;
}

void Machine::send(const Buffer& to, const void* from, uint64_t bytes) {
  ask(&m3d_device::copy, streams_[main_stream], address(to), from, bytes);
}

void Machine::fetch(void* to, const void* from, uint64_t bytes) {
  ask(&m3d_device::copy, streams_[main_stream], to, from, bytes);
}

void Machine::finish() {
  record(main_stream, events_[0]);
  ask(&m3d_device::wait, nullptr, events_[0]);
}

void Machine::write(const Buffer& buffer, const Piece& produce) {
  const uint64_t total = bytes_of(buffer.part);
  for (uint64_t offset = 0; offset < total; offset += staging_bytes) {
    const uint64_t bytes = std::min(staging_bytes, total - offset);
    produce(offset, {staging_.data(), bytes});
    ask(&m3d_device::copy, streams_[main_stream], address(buffer) + offset, staging_.data(), bytes);
    finish();
  }
}

void Machine::read(const Buffer& buffer, const Piece& consume) {
  const uint64_t total = bytes_of(buffer.part);
  for (uint64_t offset = 0; offset < total; offset += staging_bytes) {
    const uint64_t bytes = std::min(staging_bytes, total - offset);
    ask(&m3d_device::copy, streams_[main_stream], staging_.data(), address(buffer) + offset, bytes);
    finish();
    consume(offset, {staging_.data(), bytes});
  }
}

}  // namespace m3d::core
