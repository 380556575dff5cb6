// What the operating system says about this computer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace lowmm::bench {

std::string cpu_name();

// The total size of the last-level caches, or a generous guess if the system does not report it.
int64_t cpu_cache_bytes();

// The bytes of memory that can be used without swapping or passing a container's limit.
size_t available_memory_bytes();

}  // namespace lowmm::bench
