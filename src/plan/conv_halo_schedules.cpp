// The convolutions that the halo kernels take: up to 3x3 within a frame, at a stride of 1 there.
#include <algorithm>

#include "plan/conv_schedules.hpp"
#include "plan/halo_grid.hpp"
#include "plan/hopper_cost.hpp"
#include "plan/hopper_launches.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMostRows = int64_t{1} << 30;
constexpr int kMmaBytes = 32;  // of K

}  // namespace

void add_halo(const ConvTraits& traits, const DeviceModel& device, const Search& search, Schedules& all) {
  const core::ConvShape& shape = traits.shape;
  GemmTraits gemm = traits.filter(core::FilterOrder::taps).gemm;
  gemm.taps = shape.taps();
  const bool whole_slices = core::bytes_of(traits.operands, gemm.k / gemm.taps) % kStageBytes == 0;
  if (!device.has(BackendId::hopper) || traits.fp4_block != 0 || !HaloGrid::covers(shape) ||
      shape.channels == 0 || !whole_slices || gemm.batch != 1 || shape.rows() > kMostRows)
    return;
  const std::vector<Route> routes = hopper_routes(gemm);
  if (routes.empty()) return;
  Route route = routes.front();
  route.source = HopperKernel::halo;
  const Schedule start = with_ready_operands(traits, device, core::FilterOrder::taps);

  for (const HopperKernel& kernel : hopper_kernels()) {
    if (kernel.source != route.source || kernel.loop != route.loop ||
        (device.is_built != nullptr && !device.is_built(kernel)))
      continue;
    route.traits.m = HaloGrid::of(shape, kernel.block_m, traits.out_planar).tiles(shape) * kernel.block_m;
    if (route.traits.m > kMostRows ||
        ceil_div(gemm.n, kernel.block_n) * (route.traits.m / kernel.block_m) > kMostRows)
      continue;
    // The wgmmas that would meet only padding are left out.
    GemmTraits multiplied = route.traits;
    multiplied.k =
        int64_t{gemm.taps} * round_up(shape.channels, kMmaBytes / core::element_bytes(traits.operands));
    for_each_launch(kernel, route, route.traits, device, search, [&](const HopperLaunch& launch) {
      if (traits.accumulates && !launch.tma_store) return;
      Schedule& schedule = all.emplace_back(start);
      schedule.launches.push_back({launch});
      schedule.estimate_us += estimate_us(launch, multiplied, device);
    });
  }
}

}  // namespace lowmm::planning
