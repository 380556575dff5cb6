// Two GPUs, for planning with none at hand: in tests, and to fit the cost model.
#pragma once

#include "plan/device_model.hpp"

namespace lowmm::planning {

inline constexpr DeviceModel kH100{.kind = Device::cuda,
                                   .processors = 132,
                                   .compute_capability = 90,
                                   .backends = kHopperBackends,
                                   .shared_bytes_per_sm = 233472,
                                   .shared_bytes_per_cta = 232448,
                                   .l2_bytes = int64_t{50} << 20,
                                   .clock_ghz = 1.98,
                                   .memory_gbps = 3352,
                                   .stranded_sms = {0, 0, 0, 15, 12, 22, 30, 27, 12}};

// From its data sheet. Only the portable kernels run on it.
inline constexpr DeviceModel kA100{.kind = Device::cuda,
                                   .processors = 108,
                                   .compute_capability = 80,
                                   .backends = kPortableBackends,
                                   .shared_bytes_per_sm = 164 << 10,
                                   .shared_bytes_per_cta = 163 << 10,
                                   .l2_bytes = 40 << 20,
                                   .clock_ghz = 1.41,
                                   .memory_gbps = 2039};

}  // namespace lowmm::planning
