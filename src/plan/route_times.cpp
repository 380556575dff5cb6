#include "plan/route_times.hpp"

#include <algorithm>
#include <cmath>

#include "plan/cost_terms.hpp"
#include "plan/portable_thin.hpp"
#include "plan/rewrite_chunks.hpp"
#include "plan/rewrite_layout.hpp"

namespace lowmm::planning {

double mma_rate(DType operands, const DeviceModel& device) {
  const bool data_centre =
      device.compute_capability == 80 || (device.compute_capability >= 90 && device.compute_capability < 120);
  return (data_centre ? 2048.0 : 1024.0) / core::element_bytes(operands);
}

double memory_us(double bytes, const DeviceModel& device) {
  return std::max(bytes / (1e3 * device.memory_gbps),
                  us_of_clocks(bytes / (kRouteCosts.memory_bytes_per_clock * device.processors), device));
}

double rewrite_us(const RewriteLaunch& launch, const GemmTraits& traits, const DeviceModel& device) {
  const double batches = real(ceil_div(traits.batch, launch.batch));
  const bool skips = traits.groups_divide_m() && traits.groups && traits.groups->kind != Groups::ids;
  const auto operand_us = [&](const OperandTraits& from, const Rewrite& how, int64_t rows,
                              int64_t chunk_rows) {
    if (how.kind == Rewrite::keep) return 0.0;
    const double matrices = how.shared ? 1 : real(skips ? traits.expected().batch : traits.batch);
    const double launches = (how.shared ? 1 : batches) * real(ceil_div(rows, chunk_rows));
    const double elements = matrices * real(rows) * real(traits.k) / launches;
    const double read = elements * core::element_bits(from.format.element) / 8;
    const double written = how.terms * elements * core::element_bits(rewritten(from, how).format.element) / 8;
    // It has the thin kernel's tiles.
    const double tiles = matrices * real(ceil_div(rows, kThinTile.block_n)) *
                         real(ceil_div(traits.k, kThinTile.depth)) / launches;
    const double clocks = std::ceil(tiles / device.processors) * kRouteCosts.rewrite_tile_clocks +
                          when(!from.aligned && !from.transposed,
                               elements / (kRouteCosts.decodes_per_clock * device.processors));
    const double work_us =
        soft_max({memory_us(read + written, device), kRouteCosts.load_us + us_of_clocks(clocks, device)});
    return launches * (kRouteCosts.launch_us + work_us +
                       when(how.kind == Rewrite::fp16_rows, step_us(from.format.scaled ? 0 : read, device)));
  };
  const double chunks = real(chunks_of(launch, traits));
  const double out_bytes =
      real(traits.batch) * real(traits.m) * real(core::bytes_of(traits.out_type, traits.n));
  const double out_us = when(launch.transposes_out, chunks * step_us(2 * out_bytes / chunks, device));
  const double passes = launch.m < traits.m ? real(ceil_div(traits.n, launch.n)) : 1;
  return out_us + passes * operand_us(traits.a, launch.a, traits.m, launch.m) +
         operand_us(traits.w, launch.w, traits.n, launch.n);
}

// An SM takes one such store in a clock.
double single_stores_us(const GemmTraits& traits, const DeviceModel& device, BackendId backend) {
  const bool lacks_tma = backend == BackendId::hopper && !traits.tma_store && traits.out_type != DType::f32;
  if (traits.groups || !(traits.out_transposed || lacks_tma)) return 0;
  return us_of_clocks(real(traits.batch) * real(traits.m) * real(traits.n) / device.processors, device);
}

}  // namespace lowmm::planning
