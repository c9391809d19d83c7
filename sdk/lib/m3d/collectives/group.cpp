// The rounds of the collectives, which group.hpp describes.
#include <bit>
#include <cstring>
#include <m3d/collectives/group.hpp>
#include <m3d/collectives/sums.hpp>

namespace m3d::collectives {
namespace {

bool is_point_to_point(const m3d_transfer& transfer) {
  return transfer.kind == M3D_SEND || transfer.kind == M3D_RECEIVE;
}

/// The room that some bytes take in a packed message, where every dtype must be aligned.
std::size_t padded(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

void copy(std::byte* to, std::span<const std::byte> from) {
  if (!from.empty() && to != from.data()) std::memcpy(to, from.data(), from.size());
}

}  // namespace

Group::Group(std::unique_ptr<Transport> transport, std::span<const int32_t> ranks, int member, double timeout,
             const AbortFlag& abort_flag)
    : members_(static_cast<int>(ranks.size())),
      member_(member),
      chunk_bytes_(std::max(static_cast<int64_t>((512U << 10U) / std::bit_ceil(ranks.size())),
                            2 * Chunk::small_bytes)),
      scratch_(new std::byte[std::tuple_size_v<decltype(rounds_)> * 2 * members_ * chunk_bytes_]),
      terms_(members_ + 1),
      abort_flag_(abort_flag),
      messages_(std::move(transport), ranks, member, timeout, abort_flag) {
  for (int i = 1; i < members_; ++i) others_.push_back((member + i) % members_);
  std::byte* scratch = scratch_.get();
  for (Round& round : rounds_) {
    round.scratch = scratch;
    round.batch.reserve(2 * others_.size());
    scratch += 2 * members_ * chunk_bytes_;
  }
}

void Group::exchange(std::span<const m3d_transfer> transfers) {
  abort_flag_.check();
  failed_.check();
  if (transfers.empty()) return;
  const bool point_to_point = is_point_to_point(transfers.front());
  for (const m3d_transfer& transfer : transfers) check(transfer, point_to_point);
  try {
    point_to_point ? send_and_receive(transfers) : run_collectives(transfers);
  } catch (const std::exception& error) {
    messages_.cancel(error.what());
    failed_.raise(M3D_FAILED, error.what());
    abort_flag_.check();  // An earlier abort is the cause, so report that instead.
    throw;
  }
}

void Group::check(const m3d_transfer& transfer, bool point_to_point) const {
  if (transfer.kind > M3D_RECEIVE) throw failure("transfers of kind ", transfer.kind, " are unknown");
  if (is_point_to_point(transfer) != point_to_point)
    throw failure("an exchange mixes collectives with sends or receives");
  const uint32_t bits = M3D_DTYPE_BITS(transfer.dtype);
  const bool moves = point_to_point || transfer.kind == M3D_ALL_GATHER;
  if (moves ? bits == 0 || bits % 8 != 0 : !can_sum(transfer.dtype)) {
    throw failure("elements of dtype ", transfer.dtype, " cannot be ", moves ? "sent" : "summed");
  }
  if (transfer.count < 0) throw failure("a transfer has ", transfer.count, " elements");
  if (point_to_point && (transfer.peer < 0 || transfer.peer >= members_ || transfer.peer == member_)) {
    throw failure("member ", member_, " of ", members_, " has no peer ", transfer.peer);
  }
  if (point_to_point || transfer.kind == M3D_ALL_REDUCE) return;
  const int64_t* bounds = transfer.bounds;
  if (bounds == nullptr || bounds[0] < 0 || bounds[members_] - bounds[0] > transfer.count ||
      !std::is_sorted(bounds, bounds + members_ + 1)) {
    throw failure("the shards of a transfer do not divide its ", transfer.count, " elements");
  }
}

void Group::send_and_receive(std::span<const m3d_transfer> transfers) {
  Messages::Batch& batch = rounds_[0].batch;
  for (const m3d_transfer& transfer : transfers) {
    const std::size_t bytes = transfer.count * (M3D_DTYPE_BITS(transfer.dtype) / 8);
    const int peer = static_cast<int>(transfer.peer);
    if (transfer.kind == M3D_SEND) {
      messages_.send(batch, peer, {static_cast<const std::byte*>(transfer.from), bytes});
    } else {
      messages_.receive(batch, peer, {static_cast<std::byte*>(transfer.to), bytes});
    }
  }
  messages_.wait(batch);
}

// All members start their messages in this one order, which is what matches them, and wait for them
// in the same order.
void Group::run_collectives(std::span<const m3d_transfer> transfers) {
  const auto at = [&](std::size_t index) -> Round& { return rounds_[index % rounds_.size()]; };
  int64_t offset = 0;
  std::size_t started = 0;
  for (std::size_t finished = 0; finished < started || !transfers.empty(); ++finished) {
    messages_.wait(at(finished + 1).batch);  // The all-gather of the round before last.
    while (started < finished + 2 && !transfers.empty()) {
      Round& round = at(started++);
      next_round(round, transfers, offset);
      round.packed ? start_packed(round) : start_chunk(round);
    }
    Round& round = at(finished);
    messages_.wait(round.batch);
    round.packed ? finish_packed(round) : finish_chunk(round);
  }
  for (std::size_t i = 0; i < rounds_.size(); ++i) messages_.wait(at(started + i).batch);
}

void Group::next_round(Round& round, std::span<const m3d_transfer>& transfers, int64_t& offset) const {
  std::size_t small = 0;
  for (int64_t room = chunk_bytes_; small < transfers.size(); ++small) {
    const Chunk chunk = chunk_of(transfers[small]);
    const int64_t widest = chunk.widest();
    room -= static_cast<int64_t>(padded(widest));
    if (chunk.gathers_sums() || widest > Chunk::small_bytes || room < 0) break;
  }
  round.packed = small > 0;
  round.transfers = transfers.first(round.packed ? small : 1);
  round.offset = offset;
  offset += chunk_bytes_;
  if (round.packed || offset >= chunk_of(transfers.front()).widest()) {
    transfers = transfers.subspan(round.transfers.size());
    offset = 0;
  }
}

void Group::start_chunk(Round& round) {
  const Chunk chunk = chunk_of(round.transfers.front(), round.offset);
  for (const int other : others_) {
    const std::span<std::byte> term(receive_buffer(round, other), chunk.incoming(other));
    messages_.receive(round.batch, other, chunk.gathers() ? chunk.result(other) : term);
    messages_.send(round.batch, other, chunk.outgoing(other));
  }
}

void Group::finish_chunk(Round& round) {
  const Chunk chunk = chunk_of(round.transfers.front(), round.offset);
  for (const int other : others_)
    terms_[other] = chunk.gathers() ? chunk.result(other).data() : receive_buffer(round, other);
  combine(chunk);
  if (!chunk.gathers_sums()) return;
  for (const int other : others_) {
    messages_.receive(round.batch, other, chunk.result(other));
    messages_.send(round.batch, other, chunk.result(member_));
  }
}

void Group::start_packed(Round& round) {
  for (const int other : others_) {
    std::size_t incoming = 0;
    std::size_t outgoing = 0;
    for (const m3d_transfer& transfer : round.transfers) {
      const Chunk chunk = chunk_of(transfer);
      const std::span<const std::byte> bytes = chunk.outgoing(other);
      std::byte* place = send_buffer(round, other) + outgoing;
      copy(place, bytes);
      std::fill(place + bytes.size(), place + padded(bytes.size()), std::byte{0});
      outgoing += padded(bytes.size());
      incoming += padded(chunk.incoming(other));
    }
    messages_.receive(round.batch, other, {receive_buffer(round, other), incoming});
    messages_.send(round.batch, other, {send_buffer(round, other), outgoing});
  }
}

void Group::finish_packed(Round& round) {
  for (const int other : others_) terms_[other] = receive_buffer(round, other);
  for (const m3d_transfer& transfer : round.transfers) {
    const Chunk chunk = chunk_of(transfer);
    combine(chunk);
    for (const int other : others_) terms_[other] += padded(chunk.incoming(other));
  }
}

void Group::combine(const Chunk& chunk) {
  terms_[member_] = chunk.outgoing(member_).data();
  if (chunk.gathers()) {
    for (int i = 0; i < members_; ++i) copy(chunk.result(i).data(), {terms_[i], chunk.incoming(i)});
    return;
  }
  std::byte* result = chunk.result(member_).data();
  terms_[members_] = result;
  sum(chunk.dtype(), std::span(terms_).first(members_ + (chunk.adds() ? 1 : 0)), result, chunk.count());
}

void Communicator::join(const m3d_job& job, const AbortFlag& abort_flag) {
  job_ = job;
  abort_flag_ = &abort_flag;
}

m3d_group* Communicator::group(int32_t id, std::span<const int32_t> ranks) {
  const auto found = std::ranges::find(ranks, job_.rank);
  if (found == ranks.end()) throw failure("rank ", job_.rank, " is not in the group of ", name_ranks(ranks));
  const int member = static_cast<int>(found - ranks.begin());
  groups_.push_back({std::make_unique<Group>(create_transport(id, ranks, member), ranks, member, job_.timeout,
                                             *abort_flag_),
                     member});
  return reinterpret_cast<m3d_group*>(&groups_.back());
}

void Communicator::exchange(m3d_group* group, m3d_stream* stream, std::span<const m3d_transfer> transfers) {
  Joined& joined = *reinterpret_cast<Joined*>(group);
  if (stream == nullptr) return joined.group->exchange(transfers);
  std::call_once(device_made_, [&] {
    device_ = create_device(context_, job_);
    context_.note("note: the device's memory travels between ranks through main memory, which is slow");
  });
  if (!joined.staging) joined.staging = std::make_unique<Staging>(device_, joined.member);
  joined.group->exchange(joined.staging->fetch(stream, transfers));
  joined.staging->deliver(stream, transfers);
}

}  // namespace m3d::collectives
