#include <fmt/core.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <m3d/support/os/resources.hpp>
#include <sstream>
#include <thread>

namespace m3d::os {
namespace {

bool lists_controller(const std::string& list, const std::string& controller) {
  return ("," + list + ",").find("," + controller + ",") != std::string::npos;
}

/// mountinfo writes a space, a tab, a newline and a backslash as three octal digits.
std::string without_octal_escapes(std::string path) {
  for (std::size_t at = 0; (at = path.find('\\', at)) != std::string::npos && at + 3 < path.size(); ++at)
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  return path;
}

/// Adds the folders of `group` and of those above it, wherever its hierarchy is mounted. A container's mount
/// may start below the hierarchy's top. `controller` is empty for v2. See proc_pid_mountinfo(5).
void add_group_folders(const std::string& root, const std::string& controller, const std::string& group,
                       std::vector<std::string>& folders) {
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::string skipped, top, mount_point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount_point;
    std::istringstream(line.substr(std::min(line.find(" - "), line.size()))) >> skipped >> type >> skipped >>
        options;
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !lists_controller(options, controller))
      continue;
    top = top == "/" ? "" : without_octal_escapes(top);
    if (!(group + "/").starts_with(top + "/")) continue;
    for (std::string below = group == "/" ? "" : group.substr(top.size());; below.resize(below.rfind('/'))) {
      folders.push_back(fmt::format("{}{}{}/", root, without_octal_escapes(mount_point), below));
      if (below.empty()) break;
    }
  }
}

/// The folders of all control groups that may limit this process with a controller. See cgroups(7).
std::vector<std::string> control_groups(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string id, list, group; std::getline(memberships, id, ':') &&
                                    std::getline(memberships, list, ':') &&
                                    std::getline(memberships, group);) {
    if (list.empty() || lists_controller(list, controller))
      add_group_folders(root, list.empty() ? "" : controller, group, folders);
  }
  return folders;
}

/// The number after `key` at the start of one of the file's lines, or `otherwise`.
uint64_t number_in(const std::string& path, const std::string& key, uint64_t otherwise) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::size_t digits = line.find_first_of("0123456789", key.size());
    if (line.starts_with(key) && digits != std::string::npos) return std::stoull(line.substr(digits));
  }
  return otherwise;
}

void restrict_to(MemoryLimits& limits, uint64_t most, uint64_t used) {
  limits.total = std::min(limits.total, most);
  limits.free = std::min(limits.free, most - std::min(used, most));
}

}  // namespace

std::vector<CpuQuota> cpu_quotas(const std::string& root) {
  std::vector<CpuQuota> quotas;
  for (const std::string& folder : control_groups(root, "cpu")) {
    // No limit is "max" under v2, and -1 under v1.
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(folder + "cpu.max") >> quota >> period)) {
      std::ifstream(folder + "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "cpu.cfs_period_us") >> period;
    }
    if (struct stat facts{}; quota > 0 && period > 0 && stat(folder.c_str(), &facts) == 0)
      quotas.push_back({fmt::format("{}:{}", facts.st_dev, facts.st_ino), quota / period});
  }
  return quotas;
}

int allowed_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0
             ? CPU_COUNT(&allowed)
             : static_cast<int>(std::thread::hardware_concurrency());
}

MemoryLimits memory_limits(const std::string& root) {
  const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const uint64_t total = page * static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES));
  MemoryLimits limits{total, number_in(root + "/proc/meminfo", "MemAvailable:", total / 1024) * 1024};
  for (const std::string& folder : control_groups(root, "memory")) {
    const auto held = [&](const char* key) { return number_in(folder + "memory.stat", key, 0); };
    const auto limit = [&](const char* file) { return number_in(folder + file, "", UINT64_MAX); };
    // Above memory.high a group is throttled until it has given memory back, which a run never does.
    restrict_to(limits, std::min(limit("memory.max"), limit("memory.high")), held("anon ") + held("shmem "));
    // v1 also reports the limits of groups above a container's mount.
    restrict_to(limits,
                std::min(limit("memory.limit_in_bytes"),
                         number_in(folder + "memory.stat", "hierarchical_memory_limit ", UINT64_MAX)),
                held("total_rss ") + held("total_shmem "));
  }
  rlimit address_space{};
  if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY)
    restrict_to(limits, address_space.rlim_cur, page * number_in(root + "/proc/self/statm", "", 0));
  return limits;
}

// Not from getrusage, whose figure includes the peak of the process that started this one.
uint64_t peak_resident_bytes() { return number_in("/proc/self/status", "VmHWM:", 0) * 1024; }

}  // namespace m3d::os
