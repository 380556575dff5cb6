// All that the tests ask of the CUDA runtime. Each thread works on a non-blocking stream of its own.
#pragma once

#include <cstddef>
#include <functional>

#include "lowmm/context.hpp"

namespace lowmm::test::gpu {

// Asks the runtime and not lowmm, so that a test can still make the first call into the library.
bool present();

CUstream_st* stream();
size_t free_bytes();

// An exact allocation is one whose ends a sanitizer watches. The others come from a pool, which is faster.
std::byte* allocate(size_t bytes, bool exact);
void release(std::byte* data, bool exact);

void fill(std::byte* data, std::byte value, size_t bytes);
void copy(void* to, const void* from, size_t bytes);  // in either direction; waits before and after

// After a fault or a hang no GPU test can pass, so this then reports the running test and ends the process.
void wait(CUstream_st* on = stream());

// Records what `work` puts on stream(), where this thread may neither allocate nor wait. The result replays
// it there.
std::function<void()> capture(const std::function<void()>& work);

}  // namespace lowmm::test::gpu
