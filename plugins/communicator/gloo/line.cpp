#include "line.hpp"

namespace m3d::tcp {
namespace {

using exchange::Deadline;
using Kind = Frame::Kind;

/// The seconds that a live hub may take to answer.
constexpr double moment = 2;

}  // namespace

Line::Line(const Venue& venue, const m3d_job& job) : venue_(venue), rank_(job.rank), timeout_(job.timeout) {
  if (rank_ == 0) {
    hub_ = std::make_unique<Hub>(venue, job.ranks, timeout_);
    secret_ = hub_->secret();
  }
  reach_hub(job.local_rank == 0);
  thread_ = std::thread([this] { listen(); });
}

void Line::reach_hub(bool first_on_node) {
  const Deadline deadline(timeout_);
  const auto find_key = [&](const std::string& name) {
    if (secret_.key.empty() || secret_.name != name) secret_ = read_secret(venue_, name, rank_);
    return secret_.key;
  };
  PrivateFile request;
  constexpr std::chrono::milliseconds longest_pause(250);
  for (std::chrono::milliseconds pause(2);; pause = std::min(2 * pause, longest_pause)) {
    std::string error;
    socket_ = Socket::connect(hub_ ? hub_->address() : venue_.host, venue_.port, error);
    if (socket_) {
      const Handshake outcome = shake_hands(socket_, {Kind::hello, rank_, 0, venue_.job}, find_key,
                                            [&] { return deadline.passed(); });
      if (outcome == Handshake::accepted) return;
      if (outcome == Handshake::refused) {
        throw bad_input("rank ", rank_, " and the rank 0 at ", venue_.host, ", port ", venue_.port,
                        " have different secrets; give all ranks of a job the same M3D_JOB_SECRET, or none");
      }
      error = "what listens there does not answer as rank 0 would";
    }
    if (deadline.passed()) {
      throw failure("rank ", rank_, " tried for ", timeout_, " s (run.timeout) to reach rank 0 at ",
                    venue_.host, ", port ", venue_.port, ": ", error);
    }
    if (first_on_node && pause == longest_pause && !request) request = request_addresses(venue_);
    std::this_thread::sleep_for(pause);
  }
}

Line::~Line() {
  socket_.shut_down();
  thread_.join();
}

void Line::listen() {
  for (bool over = false; !over;) {
    Frame frame;
    if (socket_.await(frame, [] { return false; }) != Socket::Read::frame) {
      frame = {Kind::alarm, 0, M3D_FAILED,
               concat("rank 0 (at ", venue_.host, ", port ", venue_.port, ") has ended unexpectedly")};
    }
    const std::lock_guard lock(mutex_);
    if (frame.kind == Kind::welcome) address_ = frame.text;
    if (frame.kind == Kind::mail) mail_[{frame.rank, frame.number}] = frame.text;
    if (frame.kind == Kind::alarm) alarm_.raise(frame.number, frame.text);
    over = over_ = frame.kind == Kind::alarm || frame.kind == Kind::goodbye;
    heard_.notify_all();
  }
}

void Line::write(const Frame& frame) {
  const std::lock_guard lock(writing_);
  socket_.write(frame);
}

bool Line::await(double seconds, const std::function<bool()>& done) {
  std::unique_lock lock(mutex_);
  for (const Deadline deadline(seconds); !deadline.passed();) {
    if (heard_.wait_for(lock, Deadline::tick, [&] { return over_ || done(); })) return true;
  }
  return false;
}

std::string Line::meet() {
  std::string offered;
  const auto welcomed = [&] { return !(offered = address_).empty(); };
  if (!await(timeout_, welcomed)) {
    write({Kind::impatience});  // The hub knows who is missing.
    await(moment, welcomed);
  }
  alarm_.check();
  if (offered.empty()) throw exchange::timed_out(rank_, timeout_, std::array{0});
  const std::string own = socket_.address();
  return is_loopback(own) ? offered : own;
}

void Line::post(int32_t to, int32_t group, const std::string& text) { write({Kind::mail, to, group, text}); }

std::string Line::collect(int32_t from, int32_t group) {
  decltype(mail_)::node_type letter;
  await(timeout_, [&] { return !(letter = mail_.extract({from, group})).empty(); });
  alarm_.check();
  if (letter.empty()) throw exchange::timed_out(rank_, timeout_, {&from, 1});
  return letter.mapped();
}

void Line::abort(m3d_status status, const std::string& reason) {
  write({Kind::alarm, rank_, status == M3D_BAD_INPUT ? M3D_BAD_INPUT : M3D_FAILED, reason});
  await(moment);  // For its echo, so that the others hear it before they see connections close.
  alarm_.raise(status, reason);
}

Error Line::lost(int32_t other, const std::string& cause) {
  await(moment);
  alarm_.check();
  return failure("rank ", rank_, " has no connection to rank ", other, ": ", cause);
}

void Line::leave() {
  write({Kind::goodbye});
  await(timeout_);
}

}  // namespace m3d::tcp
