// The client's side of the rendezvous: retries, timeouts, and a thread that reads the store's frames.
#include "connection.hpp"

namespace m3d::tcp {
namespace {

using collectives::Deadline;
using Kind = Frame::Kind;

/// The seconds that a live store may take to answer.
constexpr double reply_seconds = 2;

}  // namespace

Connection::Connection(const Rendezvous& rendezvous, const m3d_job& job)
    : rendezvous_(rendezvous), rank_(job.rank), timeout_(job.timeout) {
  if (rank_ == 0) {
    store_ = std::make_unique<Store>(rendezvous, job.ranks, timeout_);
    secret_ = store_->secret();
  }
  connect_to_store(job.local_rank == 0);
  thread_ = std::jthread([this] { read_frames(); });
}

void Connection::connect_to_store(bool first_on_node) {
  const Deadline deadline(timeout_);
  const auto find_key = [&](const std::string& name) {
    if (secret_.key.empty() || secret_.name != name) secret_ = read_secret(rendezvous_, name, rank_);
    return secret_.key;
  };
  PrivateFile request;
  constexpr std::chrono::milliseconds longest_pause(250);
  for (std::chrono::milliseconds pause(2);; pause = std::min(2 * pause, longest_pause)) {
    std::string error;
    socket_ = Socket::connect(store_ ? store_->address() : rendezvous_.host, rendezvous_.port, error);
    if (socket_) {
      const Handshake outcome = handshake(socket_, {Kind::hello, rank_, 0, rendezvous_.job}, find_key,
                                          [&] { return deadline.passed(); });
      if (outcome == Handshake::accepted) return;
      if (outcome == Handshake::refused) {
        throw bad_input("rank ", rank_, " and the rank 0 at ", rendezvous_.host, ", port ", rendezvous_.port,
                        " have different secrets; give all ranks of a job the same M3D_JOB_SECRET, or none");
      }
      error = "what listens there does not answer as rank 0 would";
    }
    if (deadline.passed()) {
      throw failure("rank ", rank_, " tried for ", timeout_, " s (run.timeout) to reach rank 0 at ",
                    rendezvous_.host, ", port ", rendezvous_.port, ": ", error);
    }
    if (first_on_node && pause == longest_pause && !request) request = request_addresses(rendezvous_);
    std::this_thread::sleep_for(pause);
  }
}

void Connection::read_frames() {
  for (bool over = false; !over;) {
    Frame frame;
    if (socket_.await(frame, [] { return false; }) != Socket::Read::frame) {
      frame = {
          Kind::abort, 0, M3D_FAILED,
          concat("rank 0 (at ", rendezvous_.host, ", port ", rendezvous_.port, ") has ended unexpectedly")};
    }
    const std::lock_guard lock(mutex_);
    if (frame.kind == Kind::ready) address_ = frame.text;
    if (frame.kind == Kind::message) messages_[{frame.rank, frame.number}] = frame.text;
    if (frame.kind == Kind::abort) abort_flag_.raise(frame.number, frame.text);
    over = over_ = frame.kind == Kind::abort || frame.kind == Kind::leave;
    received_.notify_all();
  }
}

void Connection::write(const Frame& frame) {
  const std::lock_guard lock(writing_);
  socket_.write(frame);
}

bool Connection::await(double seconds, const std::function<bool()>& done) {
  std::unique_lock lock(mutex_);
  for (const Deadline deadline(seconds); !deadline.passed();) {
    if (received_.wait_for(lock, Deadline::tick, [&] { return over_ || done(); })) return true;
  }
  return false;
}

std::string Connection::join() {
  std::string offered;
  const auto is_ready = [&] { return !(offered = address_).empty(); };
  if (!await(timeout_, is_ready)) {
    write({Kind::timeout});  // The store knows which ranks are missing.
    await(reply_seconds, is_ready);
  }
  abort_flag_.check();
  if (offered.empty()) throw collectives::timed_out(rank_, timeout_, std::array{0});
  const std::string own = socket_.address();
  return is_loopback(own) ? offered : own;
}

void Connection::send(int32_t to, int32_t group, const std::string& text) {
  write({Kind::message, to, group, text});
}

std::string Connection::receive(int32_t from, int32_t group) {
  decltype(messages_)::node_type message;
  await(timeout_, [&] { return !(message = messages_.extract({from, group})).empty(); });
  abort_flag_.check();
  if (message.empty()) throw collectives::timed_out(rank_, timeout_, {&from, 1});
  return message.mapped();
}

void Connection::abort(m3d_status status, const std::string& reason) {
  write({Kind::abort, rank_, status == M3D_BAD_INPUT ? M3D_BAD_INPUT : M3D_FAILED, reason});
  await(reply_seconds);  // For the store's broadcast, so the others learn why before sockets close.
  abort_flag_.raise(status, reason);
}

Error Connection::lost(int32_t other, const std::string& cause) {
  await(reply_seconds);
  abort_flag_.check();
  return failure("rank ", rank_, " has no connection to rank ", other, ": ", cause);
}

void Connection::leave() {
  write({Kind::leave});
  await(timeout_);
}

}  // namespace m3d::tcp
