// What the cost model lacks for groups of rows.
#include <algorithm>

#include "plan/cost_terms.hpp"
#include "plan/hopper_cost.hpp"

namespace lowmm::planning {
namespace {

constexpr double kNoRoomUs = 3;         // where a layer's next kernel cannot start beside this one
constexpr double kSmallCtaCost = 1.25;  // in an MoE layer under PDL, small CTAs crowd onto few SMs
// Uneven groups leave half of their last tile empty on average, which only a tall group makes up for.
constexpr double kTallTileCost = 1.15;
constexpr int kTallGroupTiles = 4;
constexpr int kMostScatteredRows = 512;  // beyond it an expert's last tile matters little
constexpr int kMostPoissonRows = 32;     // up to here chance alone moves a size by a sixth
constexpr double kShortTileCost = 1.1;   // where several tiles of an expert dequantize the same weights
// Where a warp's two atoms share the fragments of few tokens; and if these leave the second unit empty.
constexpr double kSharedTokensCost = 0.87;
constexpr double kSparseCost = 0.72;
constexpr double kLoneCtaCost = 1.2;  // the warps of one such CTA cannot fill an SM

}  // namespace

double estimate_for_groups(const HopperLaunch& launch, const GemmTraits& expected, const GemmTraits& given,
                           const DeviceModel& device) {
  const auto with_rows = [&](int64_t m) {
    GemmTraits traits = expected;
    traits.m = m;
    return estimate_us(launch, traits, device, kFittedCosts[cost_set_of(launch, traits)]);
  };
  // Sizes scatter round the expected one, so a tile that it just fills is no bargain.
  const int64_t m = expected.m;
  const auto around = [&](int64_t spread) {
    return (with_rows(m - spread) + with_rows(std::min(m + spread, given.m))) / 2;
  };
  const bool routed = given.groups && given.groups->routed && m <= kMostScatteredRows;
  const HopperKernel& tile = launch.config();
  const int64_t near = !routed ? 0 : m <= kMostPoissonRows ? m / 6 : tile.dequantizes() ? m / 32 : 0;
  const double mean = 0.4 * around(m / 3) + 0.6 * (near > 0 ? around(near) : with_rows(m));

  // Without a cluster, only the direct loop has shorter tiles that are as fast. So has the promoted loop, for
  // experts that need several tiles.
  const int64_t height = int64_t{tile.block_m} * launch.cluster_m;
  const bool has_shorter =
      tile.loop == HopperKernel::direct || (routed && tile.loop == HopperKernel::promoted && m >= height);
  const bool tall = (launch.cluster_m > 1 || (has_shorter && height > 128)) && m < kTallGroupTiles * height;
  const bool small = tile.warpgroups() == 1 || launch.split_k > 1;
  const bool no_room = 2 * (launch.shared_layout().bytes + kReservedSharedBytes) > device.shared_bytes_per_sm;
  const bool short_tile =
      routed && tile.dequantizes() && given.fusion.activates && m > tile.block_m && tile.block_m < 128;
  const bool shares_tokens = tile.may_use_mma_sync() && tile.mma_tiles == 2;
  const double sharing = !shares_tokens ? 1 : 2 * m >= tile.block_m ? kSharedTokensCost : kSparseCost;
  const bool lone = shares_tokens && no_room;
  // A router's large groups end anywhere within a tile, which the term of the expected size misses.
  const bool ragged = given.groups && given.groups->routed && !routed;
  return mean * (lone ? kLoneCtaCost : 1) * (ragged ? 1 + 0.6 * real(height) / real(2 * m) : 1) * sharing *
             (short_tile ? kShortTileCost : 1) * (tall ? kTallTileCost : 1) * (small ? kSmallCtaCost : 1) +
         (no_room ? kNoRoomUs : 0);
}

}  // namespace lowmm::planning
