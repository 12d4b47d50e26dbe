// How many threads the kernels use.
#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "cpu/pool.h"

namespace pd {
namespace {

constexpr int kMaxThreads = 1024;
std::atomic<int> thread_count = 0;

// The cores' worth of time that a cgroup's folder allows. "max", -1 and a missing file all set no limit.
i64 quota_in(const std::string& folder) {
  i64 quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? cpu::ceil_div(quota, period) : kMaxThreads;
}

// The tightest limit on our cgroup and those above it.
i64 cgroup_cores() {
  i64 cores = kMaxThreads;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path;
       getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    path += '/';
    for (size_t end = 0; end != std::string::npos; end = path.find('/', end + 1)) {
      cores = std::min(cores, quota_in("/sys/fs/cgroup/" + controllers + path.substr(0, end)));
    }
  }
  return cores;
}

int default_threads() {
  if (const char* setting = std::getenv("OMP_NUM_THREADS"); setting && *setting) {
    // OpenMP allows a list, whose first entry is for the outermost level.
    std::istringstream stream(setting);
    int count = 0;
    char next = ',';
    stream >> count >> next;
    if (count < 1 || count > kMaxThreads || next != ',') {
      fail(ValueError, "OMP_NUM_THREADS is '", setting, "'; set it to a number from 1 to ", kMaxThreads,
           ", or unset it");
    }
    return count;
  }
  cpu_set_t mask;
  const i64 cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
  return std::min(cores, cgroup_cores());
}

}  // namespace

int cpu_threads() {
  if (int unset = 0; thread_count == unset) thread_count.compare_exchange_strong(unset, default_threads());
  return thread_count;
}

void set_cpu_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail(ValueError, "set_num_threads: the count must be from 1 to ", kMaxThreads, ", not ", count);
  }
  thread_count = count;
}

}  // namespace pd
