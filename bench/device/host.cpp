#include "device/host.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string_view>

namespace lowmm::bench {
namespace {

// The first line of a file that starts with `key`, from after its colon if there is a key.
std::string field(const std::string& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (key.empty()) return line;
    if (!line.starts_with(key)) continue;
    const size_t start = line.find_first_not_of(": \t", key.size());
    return start == std::string::npos ? "" : line.substr(start);
  }
  return {};
}

size_t leading_number(const std::string& text) { return std::strtoull(text.c_str(), nullptr, 10); }

}  // namespace

std::string cpu_name() {
  const std::string name = field("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

int64_t cpu_cache_bytes() {
  for (const int index : {3, 2}) {
    std::set<std::string> seen;
    size_t kibibytes = 0;
    for (int64_t cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); ++cpu) {
      const std::string folder = fmt::format("/sys/devices/system/cpu/cpu{}/cache/index{}/", cpu, index);
      if (seen.insert(field(folder + "shared_cpu_list")).second) {
        kibibytes += leading_number(field(folder + "size"));
      }
    }
    if (kibibytes > 0) return static_cast<int64_t>(kibibytes << 10);
  }
  return int64_t{64} << 20;
}

size_t available_memory_bytes() {
  size_t bytes = leading_number(field("/proc/meminfo", "MemAvailable")) << 10;
  if (bytes == 0) bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) / 2;
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (const size_t limit = leading_number(field(path))) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace lowmm::bench
