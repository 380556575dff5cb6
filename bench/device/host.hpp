// What the operating system says about this computer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace lowmm::bench {

std::string cpu_name();

// The sum of the last-level caches. Where the system does not say, a size that few exceed.
int64_t cpu_cache_bytes();

// What can be touched without swapping or passing a container's limit.
size_t available_memory_bytes();

}  // namespace lowmm::bench
