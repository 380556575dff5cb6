#include "plan/hopper_cost.hpp"

#include <algorithm>

namespace lowmm::planning {

double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device) {
  const HopperKernel& tile = launch.config();
  const int64_t k_bytes = traits.k * core::element_bytes(traits.a.format.element);
  const int64_t tiles = traits.batch * ceil_div(traits.m, tile.tokens() * launch.cluster_m) *
                        ceil_div(traits.n, tile.weights() * launch.cluster_n);
  const int ctas = launch.clusters * launch.cluster_ctas();
  const auto rounds =
      static_cast<double>(ceil_div(tiles, launch.clusters) * ceil_div(ctas, device.processors));
  const auto steps = static_cast<double>(ceil_div(ceil_div(k_bytes, kStageBytes), launch.split));
  const double loads = (tile.tokens() / launch.cluster_n + tile.weights() / launch.cluster_m) * 128.0 / 42;
  const double step = std::max({tile.rows() * tile.columns / 32.0, loads, 100.0});
  const double epilogue =
      tile.rows() * tile.columns / (launch.split > 1 ? 8.0 : 24.0) + (launch.split > 1 ? 600 : 0);
  const double sm_us = rounds * (steps * step + epilogue) / 1700;
  const double memory_us = static_cast<double>(traits.batch * (traits.m + traits.n) * k_bytes) / 3.1e6;
  const bool overlaps =
      tile.residents > 1 && launch.shared_layout().bytes <= device.shared_bytes_per_sm / 2 - 1024;
  return std::max(sm_us + 2, memory_us) + 0.1 * sm_us + (overlaps ? 0 : 1.5);
}

}  // namespace lowmm::planning
