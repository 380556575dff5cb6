// A launch takes as long as the slower of two things: memory delivering its bytes, and one CTA's way
// from the previous kernel's end through its waves of tiles. Times are in microseconds.
//
// The terms follow in-kernel timelines. The constants were fitted to 31,000 timings of forced plans on an
// H100 SXM, most on random shapes, for the choices they lead to. They rank plans; they predict no time well.
#include "plan/hopper_cost.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace lowmm::planning {
namespace {

// One stage.
constexpr double kOutputsPerUs = 32 * 1800;  // an SM's tensor cores, over 128 bytes of K
constexpr double kColumnOverhead = 5.5;      // of a wgmma, in columns
constexpr double kPromotion = 0.016;         // slow-downs of the tensor cores
constexpr double kBlockScaling = 0.16;

constexpr double kLoneWarpgroup = 0.081;  // nothing runs during its promotion
constexpr double kFullChip = 0.18;        // the clock falls with the SMs at work
constexpr double kOwnLoads = 0.0036;      // where no multicast shares them
constexpr double kLoopUs = 0.076;         // a warp's instructions, however small the tile
constexpr double kScaledLoopUs = 0.036;
constexpr double kSmBytesPerUs = 2.1e5;
constexpr double kL2BytesPerUs = 1e7;
constexpr double kRefillUs = 0.5;  // one lap of the ring

// Around the main loop.
constexpr double kHandoverUs = 1.2;  // from the previous kernel's end to the first tokens
constexpr double kFirstScalesUs = 0.34;
constexpr double kMulticastUs = 0.19;
constexpr double kColdStartUs = 0.64;  // of a CTA that could not start beside the previous kernel
constexpr double kWaveUs = 0.029;      // to start and end a CTA on every SM
constexpr double kLateLaunchUs = 1.8;  // the least that a kernel takes unless the next starts early
constexpr double kStoreUsPerOutput = 1.7e-5;
constexpr double kDeferredStores = 0.13;  // the share that the next tile does not hide
constexpr double kSplitUs = 0.16;
constexpr double kSplitUsPerSum = 1.8e-4;
// Where an SM has room to spare, waiting CTAs of later kernels push this one's together.
constexpr double kEarlyCrowding = 0.66;
constexpr double kLateCrowding = 0.2;

// Memory.
constexpr double kMemoryEfficiency = 0.94;
constexpr double kWriteCost = 1.2;
constexpr double kCostOfTokenRow = 0.15 / 256;  // tokens are not packed, so a taller tile opens more pages
constexpr double kIdleSms = 0.11;
constexpr double kUnevenSms = 0.095;
constexpr double kIdleAtHandover = 0.59;   // the share of the handover and the epilogue
constexpr double kHalvingRingBytes = 3e7;  // weights in flight that halve that share

// A maximum that lets close rivals count, since limits that are near each other interfere.
double soft_max(std::initializer_list<double> values) {
  double sum = 0;
  for (const double value : values) sum += value * value * value * value;
  return std::sqrt(std::sqrt(sum));
}

double real(int64_t value) { return static_cast<double>(value); }
double when(bool condition, double value) { return condition ? value : 0; }

// How a launch lies on the device.
struct Occupancy {
  Occupancy(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device) {
    const HopperKernel& tile = launch.config();
    const int64_t tiles = tiles_of(launch, traits);
    const int residents = std::min(
        tile.residents, device.shared_bytes_per_sm / (launch.shared_layout().bytes + kReservedSharedBytes));
    ctas = launch.clusters * launch.cluster_ctas();
    rounds = real(ceil_div(tiles, launch.clusters));
    steps = rounds * real(ceil_div(steps_of(traits), launch.split));
    const double load = ctas / reachable_sms(launch, device);
    spare = residents > std::ceil(load);
    crowd =
        std::ceil(load) + when(spare, std::min(load, 1.0) * (launch.early ? kEarlyCrowding : kLateCrowding));
    overlap = std::clamp(residents / load - 1, 0.0, 1.0);
    use = real(tiles * launch.cluster_ctas()) /
          (rounds * std::ceil(ctas / device.processors) * device.processors);
  }

  double ctas;
  double rounds;   // tiles of the busiest CTA
  double steps;    // and its stages
  bool spare;      // every SM has room for another CTA
  double crowd;    // CTAs that share the busiest SM
  double overlap;  // the share of CTAs that start beside the previous kernel
  double use;      // the share of the SMs' turns that have a tile
};

double step_us(const HopperLaunch& launch, const Occupancy& occupancy, bool block_scales) {
  const HopperKernel& tile = launch.config();
  const bool promoted = tile.sums == HopperKernel::promoted;
  // Without bands, neighbouring SMs ask for the same tokens at once, and the L2 serves them together.
  // Under promotion they drift apart within a few tiles.
  const bool in_step =
      tile.family == HopperKernel::tiled && launch.band == 1 && (!promoted || occupancy.rounds <= 2);
  const int token_sharers = std::max(launch.cluster_n, in_step ? 2 : 1);
  const double fetched =
      kStageBytes * (real(tile.tokens()) / token_sharers + real(tile.weights()) / launch.cluster_m);
  const double mma = tile.rows() * (tile.columns + kColumnOverhead) / kOutputsPerUs *
                     (1 + when(promoted, kPromotion) + when(block_scales, kBlockScaling)) *
                     (1 + kFullChip * occupancy.use) * (1 + kOwnLoads * fetched / tile.stage_bytes());
  return soft_max({occupancy.crowd * mma, when(promoted && tile.groups == 1, mma * (1 + kLoneWarpgroup)),
                   kLoopUs + when(block_scales, kScaledLoopUs),
                   occupancy.crowd * tile.stage_bytes() / kSmBytesPerUs,
                   occupancy.ctas * fetched / kL2BytesPerUs});
}

double epilogue_us(const HopperLaunch& launch, const Occupancy& occupancy) {
  const double outputs = launch.config().rows() * launch.config().columns;
  if (launch.split == 1) return kStoreUsPerOutput * outputs;
  return kSplitUs + kSplitUsPerSum * outputs * (launch.split - 1) / launch.split * occupancy.crowd;
}

double memory_bytes(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device) {
  const double row_bytes = real(steps_of(traits) * kStageBytes);
  const int band_tokens = launch.config().tokens() * launch.cluster_m * launch.band;
  const double weight_passes = weights_stay_in_l2(traits, device) ? 1 : real(ceil_div(traits.m, band_tokens));
  const double m = real(traits.m);
  const double token_cost = 1 + kCostOfTokenRow * launch.config().tokens();
  const double n = real(traits.n);
  return real(traits.batch) * ((m * token_cost + n * weight_passes) * row_bytes +
                               kWriteCost * m * n * core::element_bytes(traits.out_type));
}

}  // namespace

double estimate_us(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device) {
  const HopperKernel& tile = launch.config();
  const Occupancy occupancy(launch, traits, device);
  const bool block_scales = scaled_along_k(traits.a.format) || scaled_along_k(traits.w.format);
  const double epilogue = epilogue_us(launch, occupancy);
  const double first_lap = std::min(real(launch.stages), occupancy.steps);

  const double main_loop =
      soft_max({occupancy.steps * step_us(launch, occupancy, block_scales),
                (occupancy.steps - first_lap * occupancy.overlap) / launch.stages * kRefillUs});
  const double start = kHandoverUs + when(block_scales, kFirstScalesUs) +
                       when(launch.cluster_m * launch.cluster_n > 1, kMulticastUs) +
                       (1 - occupancy.overlap) * kColdStartUs + kWaveUs * occupancy.ctas / device.processors;
  const double stores =
      epilogue * (1 + (occupancy.rounds - 1) * (tile.defers_stores() ? kDeferredStores : 1));

  const double in_flight = occupancy.ctas * first_lap * tile.weights() * kStageBytes / launch.cluster_m;
  const double memory =
      memory_bytes(launch, traits, device) / (kMemoryEfficiency * 1e3 * device.memory_gbps) *
          (1 + kIdleSms * (1 - occupancy.use) + when(occupancy.spare, kUnevenSms)) +
      kIdleAtHandover * (kHandoverUs + epilogue) * kHalvingRingBytes / (kHalvingRingBytes + in_flight);

  return soft_max({start + main_loop + stores, memory, when(!launch.early, kLateLaunchUs)});
}

}  // namespace lowmm::planning
