// Limits of control groups, on trees that are laid out as cgroups(7) and proc_pid_mountinfo(5) describe.
#include <gmock/gmock.h>

#include <m3d/support/os/resources.hpp>

#include "tests/support/files.hpp"

namespace m3d::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class ControlGroups : public testing::Test {
 protected:
  void mount(const std::string& top, const std::string& point, const std::string& type_and_options) {
    mounts_ += "37 36 0:33 " + top + " " + point + " rw,relatime shared:9 - " + type_and_options + "\n";
    root.write("proc/self/mountinfo", mounts_);
    root.write("proc/meminfo", "MemAvailable:     100000 kB\n");
  }
  void set(const std::string& file, const std::string& text) const {
    root.write("sys/fs/cgroup/" + file, text + "\n");
  }
  void set_v1_quota(const std::string& group, const std::string& quota) const {
    set(group + "/cpu.cfs_quota_us", quota);
    set(group + "/cpu.cfs_period_us", "100000");
  }

  std::vector<double> quotas() const {
    std::vector<double> cores;
    for (const os::CpuQuota& quota : os::cpu_quotas(root.path())) cores.push_back(quota.cores);
    return cores;
  }
  std::pair<int, int> total_and_free() const {
    const os::MemoryLimits limits = os::memory_limits(root.path());
    return {limits.total, limits.free};
  }

  TempDir root;

 private:
  std::string mounts_;
};

TEST_F(ControlGroups, EveryLevelOfV2Counts) {
  mount("/", "/sys/fs/cgroup", "cgroup2 cgroup2 rw,nsdelegate");
  root.write("proc/self/cgroup", "0::/slurm/job:7/step\n");
  set("slurm/job:7/step/cpu.max", "max 100000");
  EXPECT_THAT(quotas(), IsEmpty());
  set("slurm/job:7/cpu.max", "150000 50000");
  set("slurm/cpu.max", "250000 100000");
  set("slurm/other/cpu.max", "1000 100000");
  EXPECT_THAT(quotas(), ElementsAre(3, 2.5));

  set("slurm/job:7/step/memory.max", "max");
  set("slurm/job:7/memory.max", "9000");
  set("slurm/job:7/memory.stat", "anon 1000\nfile 5000\nshmem 200\nanon_thp 7");
  EXPECT_EQ(total_and_free(), std::pair(9000, 7800));
  set("slurm/memory.high", "8000");
  EXPECT_EQ(total_and_free(), std::pair(8000, 7800));
}

TEST_F(ControlGroups, AContainerWithItsOwnNamespaceIsTheTop) {
  mount("/", "/sys/fs/cgroup", "cgroup2 cgroup rw");
  root.write("proc/self/cgroup", "0::/\n");
  set("cpu.max", "50000 100000");
  EXPECT_THAT(quotas(), ElementsAre(0.5));
}

TEST_F(ControlGroups, V1ControllersAreFoundWhereverTheyAreMounted) {
  mount("/", "/sys/fs/cgroup/unified", "cgroup2 cgroup2 rw");
  mount("/", "/sys/fs/cgroup/cpuset", "cgroup cgroup rw,cpuset");
  mount("/", "/sys/fs/cgroup/cpu\\040time", "cgroup cgroup rw,cpu,cpuacct");
  root.write("proc/self/cgroup", "5:cpuset:/other\n3:cpu,cpuacct:/batch/job\n0::/user\n");
  set_v1_quota("cpu time/batch/job", "-1");
  set_v1_quota("cpu time/batch", "400000");
  set_v1_quota("cpu time/other", "100000");
  EXPECT_THAT(quotas(), ElementsAre(4));
}

TEST_F(ControlGroups, AV1ContainersMountStartsAtItsOwnGroup) {
  mount("/docker/abc", "/sys/fs/cgroup/cpu", "cgroup cgroup rw,cpu");
  mount("/docker/abc", "/sys/fs/cgroup/memory", "cgroup cgroup rw,memory");
  root.write("proc/self/cgroup", "4:memory:/docker/abc/inner\n1:cpu:/docker/abc/inner\n");
  set_v1_quota("cpu/inner", "200000");
  set_v1_quota("cpu", "800000");
  EXPECT_THAT(quotas(), ElementsAre(2, 8));

  set("memory/memory.limit_in_bytes", "9223372036854771712");
  set("memory/inner/memory.limit_in_bytes", "6000");
  set("memory/inner/memory.stat", "rss 1\ntotal_rss 500\ntotal_rss_huge 3\ntotal_shmem 100");
  EXPECT_EQ(total_and_free(), std::pair(6000, 5400));
  set("memory/memory.stat", "hierarchical_memory_limit 4000\ntotal_rss 700");
  EXPECT_EQ(total_and_free(), std::pair(4000, 3300));
}

}  // namespace
}  // namespace m3d::test
