// The benchmark's own small kernels. Each function queues one launch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/elementwise.hpp"
#include "lowmm/context.hpp"
#include "lowmm/view.hpp"

namespace lowmm::bench::kernels {

void fill_normal(CUstream_st* stream, void* values, DType type, int64_t count, uint64_t seed,
                 float deviation);
void copy(CUstream_st* stream, void* to, const void* from, size_t bytes);
void gather(CUstream_st* stream, void* to, const void* from, size_t run_bytes, const int64_t* runs,
            size_t run_count);
void count_non_finite(CUstream_st* stream, const void* data, DType type, int64_t count, uint64_t* total);
void elementwise(CUstream_st* stream, const Elementwise& step);
void foreign(CUstream_st* stream, const Elementwise& step, int sms);

// Holds the stream until the host writes `ticket` to `latch`. It gives up after a few milliseconds, since
// under a profiler the host waits for it in turn.
void wait_at_latch(CUstream_st* stream, const volatile uint32_t* latch, uint32_t ticket);

}  // namespace lowmm::bench::kernels
