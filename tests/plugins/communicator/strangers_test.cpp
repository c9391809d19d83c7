// Gloo's ports, and those who call them without being ranks of the job. All of it is on loopback, in this
// process.
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "rank.hpp"
#include "tests/support/files.hpp"
#include "tests/support/launch.hpp"

namespace m3d::test {
namespace {

namespace fs = std::filesystem;

sockaddr_in loopback(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

/// Where the sockets of this process listen, but for those that TCP lets nobody connect to.
std::vector<sockaddr_in> own_listeners() {
  std::vector<sockaddr_in> all;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    int listens = 0;
    socklen_t size = sizeof(listens);
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0) continue;
    sockaddr_in address{};
    size = sizeof(address);
    getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
    if (address.sin_addr.s_addr != inet_addr("127.255.255.255")) all.push_back(address);
  }
  return all;
}

class Strangers : public testing::Test {
 protected:
  void SetUp() override { M3D_NEEDS_COMMUNICATOR("gloo"); }
  void TearDown() override {
    for (const int descriptor : descriptors_) close(descriptor);
  }

  /// Starts one of two ranks, which gives the sum of 1 and 10, or its error.
  std::future<std::string> start(
      int number, int at_port, const std::string& run = "run",
      const std::function<void()>& before_group = [] {}) const {
    return std::async(std::launch::async, [=, this] {
      const std::string path = folder / run;
      try {
        const Rank rank("gloo",
                        {sizeof(m3d_job), "torchrun", number, 2, number, 0, 20, nullptr, path.c_str()},
                        {{"host", host.c_str()}, {"port", int64_t{at_port}}});
        before_group();
        int64_t value = number == 0 ? 1 : 10;
        rank.exchange(rank.world(), {total_of(value)});
        return concat(value);
      } catch (const Error& error) {
        return concat(error.status(), ": ", error.what());
      }
    });
  }

  /// Starts rank 0, and returns its secret's file once that is written.
  fs::path start_leader() {
    leader = start(0, port);
    while (leader.wait_for(std::chrono::milliseconds(2)) != std::future_status::ready) {
      std::error_code absent;
      for (const fs::directory_entry& entry : fs::directory_iterator(folder / "run", absent)) {
        if (entry.file_size() > 0) return entry.path();
      }
    }
    throw std::runtime_error(leader.get());
  }

  void expect_job_to_finish() {
    EXPECT_EQ(start(1, port).get(), "11");
    EXPECT_EQ(leader.get(), "11");
  }

  int open_socket() { return descriptors_.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

  int call(const sockaddr_in& address, const std::string& bytes = "") {
    const int descriptor = open_socket();
    EXPECT_EQ(connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    send(descriptor, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return descriptor;
  }

  /// A port scan, a web client, a rank of release 1.0, and more silent callers than are kept.
  void pester(const sockaddr_in& address) {
    shutdown(call(address), SHUT_RDWR);
    call(address, "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\nConnection: close\r\n\r\n");
    const std::array<int32_t, 4> hello{0x6D336401, 1, 0, 7};
    call(address, std::string(reinterpret_cast<const char*>(&hello), sizeof(hello)) + "2 ranks");
    for (int silent = 0; silent < 100; ++silent) call(address);
  }

  /// Runs rank 1 through a relay, and returns what went to rank 0 and what came from it.
  std::array<std::string, 2> record_job() {
    const int listening = open_socket();
    const int relay_port = free_port();
    const sockaddr_in address = loopback(relay_port);
    const int on = 1;
    setsockopt(listening, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(listening, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
        listen(listening, 1) != 0)
      throw std::runtime_error("the relay cannot listen");
    std::future<std::string> other = start(1, relay_port);
    const int caller = descriptors_.emplace_back(accept(listening, nullptr, nullptr));
    std::array<pollfd, 2> ends{{{caller, POLLIN, 0}, {call(loopback(port)), POLLIN, 0}}};
    std::array<std::string, 2> heard;
    for (std::array<char, 4096> bytes; poll(ends.data(), ends.size(), -1) > 0;) {
      const int from = ends[0].revents != 0 ? 0 : 1;
      const ssize_t count = recv(ends[from].fd, bytes.data(), bytes.size(), 0);
      if (count <= 0) break;
      heard[from].append(bytes.data(), count);
      send(ends[1 - from].fd, bytes.data(), count, MSG_NOSIGNAL);
    }
    EXPECT_EQ(other.get(), "11");
    EXPECT_EQ(leader.get(), "11");
    return heard;
  }

  TempDir folder;
  std::string host = "localhost";
  int port = free_port();
  std::future<std::string> leader;

 private:
  std::vector<int> descriptors_;
};

TEST_F(Strangers, FindOnlyTheAddressThatTheNameResolvesTo) {
  for (const auto& [name, address] : {std::pair("LOCALHOST", "127.0.0.1"), std::pair("127.257", "127.0.1.1"),
                                      std::pair("0.0.0.0", "127.0.0.1")}) {
    host = name;
    start_leader();
    std::vector<in_addr_t> bound;
    for (const sockaddr_in& listener : own_listeners()) {
      if (listener.sin_family == AF_INET) bound.push_back(listener.sin_addr.s_addr);
    }
    EXPECT_THAT(bound, testing::ElementsAre(inet_addr(address))) << name;
    expect_job_to_finish();
  }
}

TEST_F(Strangers, NeitherJoinNorStallNorEndTheRendezvous) {
  start_leader();
  pester(loopback(port));
  expect_job_to_finish();
}

TEST_F(Strangers, CannotTakeAPortForData) {
  start_leader();
  const auto pester_all = [&] {
    // The rendezvous has closed, and rank 0 now waits for this rank's data connection.
    std::vector<sockaddr_in> listeners;
    while ((listeners = own_listeners()).empty()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    for (const sockaddr_in& address : listeners) {
      EXPECT_NE(ntohs(address.sin_port), port);
      pester(address);
    }
  };
  EXPECT_EQ(start(1, port, "run", pester_all).get(), "11");
  EXPECT_EQ(leader.get(), "11");
}

TEST_F(Strangers, AnotherRunOfTheSameOwnerIsRefused) {
  start_leader();
  EXPECT_THAT(start(1, port, "other").get(), testing::StartsWith("2: rank 1 finds no secret of the rank 0"));
  EXPECT_THAT(start(0, port, "other").get(), testing::HasSubstr("rank 0 cannot listen on port"));
  expect_job_to_finish();
}

TEST_F(Strangers, ARankBelievesOnlyAPrivateFileThatRankZeroKnows) {
  const fs::path file = start_leader();
  const std::string secret = read_file(file);
  ASSERT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::permissions(file, fs::perms::group_read, fs::perm_options::add);
  EXPECT_THAT(start(1, port).get(), testing::HasSubstr("finds no secret"));
  fs::permissions(file, fs::perms::group_read, fs::perm_options::remove);
  if (chown(file.c_str(), geteuid() + 1, getegid()) == 0) {  // Only root can, and can then still read it.
    EXPECT_THAT(start(1, port).get(), testing::HasSubstr("finds no secret"));
    ASSERT_EQ(chown(file.c_str(), geteuid(), getegid()), 0);
  }
  folder.write(file, std::string(secret.size(), '0'));
  EXPECT_THAT(start(1, port).get(), testing::HasSubstr("have different secrets"));
  folder.write(file, secret);
  expect_job_to_finish();
}

TEST_F(Strangers, LearnNothingFromARecording) {
  const fs::path file = start_leader();
  const std::string secret = read_file(file);
  const std::array<std::string, 2> heard = record_job();
  for (const std::string& bytes : heard) EXPECT_EQ(bytes.find(secret.substr(0, 16)), std::string::npos);
  EXPECT_TRUE(fs::is_empty(folder / "run"));

  // NFS clients cache names, so the next job's is new.
  const fs::path next = start_leader();
  EXPECT_NE(next, file);
  EXPECT_NE(read_file(next), secret);
  for (const std::string& bytes : heard) call(loopback(port), bytes);
  expect_job_to_finish();
}

}  // namespace
}  // namespace m3d::test
