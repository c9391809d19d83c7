// A rank's connection to the hub. It stays open, so that news of a failure reaches every rank.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>

#include "hub.hpp"

namespace m3d::tcp {

class Line {
 public:
  /// On rank 0 it starts the hub.
  Line(const Venue& venue, const m3d_job& job);
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line();

  /// Waits for all ranks, and returns an address of this one that they can reach.
  std::string meet();
  void post(int32_t to, int32_t group, const std::string& text);
  std::string collect(int32_t from, int32_t group);
  /// Raises the alarm on all ranks.
  void abort(m3d_status status, const std::string& reason);
  /// The error of a broken connection to `other`. If the reason for it arrives within a moment, it throws
  /// that.
  Error lost(int32_t other, const std::string& cause);
  /// Waits until no rank needs this one's connections.
  void leave();

  const exchange::Alarm& alarm() const { return alarm_; }
  const Secret& secret() const { return secret_; }
  double timeout() const { return timeout_; }

 private:
  void reach_hub(bool first_on_node);
  void listen();
  void write(const Frame& frame);
  /// Waits until `done`, or the hub has said its last, and returns false if the time ran out first.
  bool await(
      double seconds, const std::function<bool()>& done = [] { return false; });

  Venue venue_;
  int32_t rank_;
  double timeout_;
  std::unique_ptr<Hub> hub_;
  Secret secret_;
  Socket socket_;
  exchange::Alarm alarm_;
  std::mutex writing_;

  std::mutex mutex_;
  std::condition_variable heard_;
  std::string address_;
  std::map<std::pair<int32_t, int32_t>, std::string> mail_;  ///< By sender and group.
  bool over_ = false;
  std::thread thread_;
};

}  // namespace m3d::tcp
