// A rough model of waves. It counts time in MMA steps: what one output of a tile takes in one stage.
#include "plan/hopper_shortlist.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "plan/hopper_cost.hpp"

namespace lowmm::planning {
namespace {

constexpr size_t kKept = 5;
constexpr double kMostSlowdown = 1.3;  // of a kept kernel, beside the best
constexpr double kRowLoad = 60;        // one row of a stage, from L2
constexpr double kExposedRowLoad = 4;  // the part of that which the MMAs never hide
constexpr double kStore = 6;           // of one output
constexpr double kSplitKStore = 15;

double rough_time(const HopperKernel& kernel, const GemmTraits& traits, const DeviceModel& device) {
  const int64_t tiles =
      traits.batch * ceil_div(traits.m, kernel.block_m) * ceil_div(traits.n, kernel.block_n);
  const double outputs = kernel.block_m * kernel.block_n;
  const double rows = kernel.block_m + kernel.block_n;
  const double main_loop =
      static_cast<double>(steps_of(traits)) * (std::max(outputs, kRowLoad * rows) + kExposedRowLoad * rows);
  const auto waves = [&](int split_k) {
    return static_cast<double>(ceil_div(tiles * split_k, std::max(reachable_sms(split_k, device), 1)));
  };
  double best = waves(1) * (main_loop + kStore * outputs);
  if (kernel.scheduling == HopperKernel::tiled) return best;
  const int64_t slots = int64_t{device.processors} * kernel.ctas_per_sm;
  for (int split_k = 2; split_k <= kMaxClusterCtas && tiles * split_k <= slots; ++split_k)
    best = std::min(best, waves(split_k) * (main_loop / split_k + kSplitKStore * outputs));
  return best;
}

}  // namespace

void keep_shortlist(std::vector<const HopperKernel*>& kernels, const GemmTraits& traits,
                    const DeviceModel& device) {
  if (kernels.size() <= kKept) return;
  std::vector<std::pair<double, const HopperKernel*>> times;
  times.reserve(kernels.size());
  for (const HopperKernel* kernel : kernels) times.emplace_back(rough_time(*kernel, traits, device), kernel);
  std::ranges::partial_sort(times, times.begin() + kKept);
  kernels.clear();
  for (size_t i = 0; i < kKept && times[i].first <= kMostSlowdown * times[0].first; ++i)
    kernels.push_back(times[i].second);
  std::ranges::sort(kernels);
}

}  // namespace lowmm::planning
