#include "plan/hopper_shortlist.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>
#include <variant>

#include "plan/hopper_cost.hpp"
#include "plan/hopper_fitted_direct_network.hpp"
#include "plan/hopper_fitted_network.hpp"
#include "plan/hopper_routes.hpp"
#include "plan/known_devices.hpp"

namespace lowmm::planning {
namespace {

// The sweeps' range.
constexpr int64_t kMostTokens = 16384;
constexpr int64_t kLeastSide = 512;
constexpr int64_t kMostSide = 32768;
constexpr double kLongestUs = 700;

double log_of(auto value, double usual) { return std::log(static_cast<double>(value) / usual) / 2; }
double share(auto part, auto whole) { return static_cast<double>(part) / static_cast<double>(whole); }
double flag(bool value) { return value ? 1 : 0; }

// Rows that lie a large power of two apart meet in the same memory channels.
double alignment_of(int64_t bytes) {
  return std::min(std::countr_zero(static_cast<uint64_t>(bytes)), 14) / 4.0 - 2;
}

}  // namespace

std::optional<HopperParts> hopper_parts(const Schedule& schedule, const GemmTraits& traits) {
  const auto* conversion = std::get_if<ConvertLaunch>(&schedule.launches.front());
  const auto* launch = std::get_if<HopperLaunch>(&schedule.launches.at(conversion != nullptr ? 1 : 0));
  if (launch == nullptr) return {};
  HopperParts parts{.conversion = {}, .launch = *launch, .seen = traits};
  if (conversion != nullptr) parts.conversion = *conversion;
  const std::string_view name = std::string_view(schedule.text).substr(schedule.text.rfind('=') + 1);
  for (const Route& route : hopper_routes(traits, /*grouped=*/false)) {
    if (route.name == name) parts.seen = route.traits;
  }
  return parts;
}

bool has_shortlist(const GemmTraits& traits, const DeviceModel& device, double least_us) {
  const auto [shorter, longer] = std::minmax(traits.n, traits.k);
  return device.processors == kH100.processors && !device.capped && traits.batch == 1 &&
         traits.m <= kMostTokens && shorter >= kLeastSide && longer <= kMostSide && least_us <= kLongestUs &&
         traits.a.format.element != DType::f32;
}

NetworkKind network_kind(const HopperParts& least) {
  return cost_set_of(least.launch, least.seen) == kDirectCosts ? NetworkKind::direct : NetworkKind::general;
}

const Network& fitted_network(NetworkKind kind) {
  return kind == NetworkKind::direct ? kFittedDirectNetwork : kFittedNetwork;
}

Network::Inputs features_of(const HopperParts& parts, double estimate_us, double least_us,
                            const DeviceModel& device) {
  const HopperLaunch& launch = parts.launch;
  const HopperKernel& tile = launch.config();
  const GemmTraits& traits = parts.seen;
  const Breakdown model = breakdown_of(launch, traits, device, kFittedCosts[cost_set_of(launch, traits)]);
  const int64_t steps = ceil_div(steps_of(traits), launch.split_k);
  const int64_t row_bytes = core::bytes_of(traits.w.format.element, traits.k);
  const double ctas = std::ceil(model.load);
  const std::array own{
      // The problem.
      log_of(traits.m, 128), log_of(traits.n, 4096), log_of(row_bytes, 4096),
      log_of(traits.n * row_bytes, 1.6e7), alignment_of(core::bytes_of(traits.a.format.element, traits.k)),
      flag(traits.m <= kFewTokens), flag(weights_stay_in_l2(traits, device)),
      flag(bit_width(traits.a.format.element) == 8), flag(traits.w.format.element == DType::e2m1),
      share(launch.atom_bytes, 16 * kStageBytes),
      // The kernel.
      flag(tile.loop == HopperKernel::direct), flag(tile.loop == HopperKernel::promoted),
      flag(tile.loop == HopperKernel::microscaled), flag(tile.loop == HopperKernel::int4_fp8),
      flag(tile.family == HopperKernel::tiled), flag(tile.swap_ab), flag(tile.mma_tiles > 1),
      flag(tile.warpgroups > 2), log_of(tile.block_m(), 64), 2 * log_of(tile.block_n(), 128),
      flag(launch.converted), flag(launch.upcasts),
      // The launch.
      flag(launch.split_k > 1), flag(launch.cluster_ctas() > 4), flag(launch.reuse_ring),
      flag(launch.cluster_n > 2), 2 * log_of(launch.stages, 6), flag(launch.stages >= steps),
      log_of(steps, 16), 4 * (1 - share(steps_of(traits), round_up(steps, tile.k_slices) * launch.split_k)),
      4 * (1 - share(traits.n, launch.tiles_along_n(traits.n) * launch.cluster_n * tile.block_n())),
      log_of(launch.tiles_along_m(traits.m), 1),
      log_of(ceil_div(tiles_of(launch, traits), launch.clusters), 1),
      // The model's view of it.
      2 * model.load - 2, 2 * model.load / ctas - 1, std::min(model.room, 4.0) - 2, model.crowd - ctas,
      log_of(estimate_us, 16), 8 * log_of(estimate_us, least_us), 2 * model.chain_us / estimate_us - 1,
      2 * model.memory_us / estimate_us - 1, 4 * model.epilogue_us / estimate_us, log_of(model.step_us, 0.3),
      log_of(model.ring_bytes, 8e6)};
  // Which tiles are neighbours, and the rows that a CTA fetches for its work.
  const std::array sharing{
      flag(launch.raster_group == 1),
      4 * log_of(share(1, tile.block_m() * launch.cluster_m) + share(1, tile.block_n() * launch.cluster_n),
                 0.01)};
  static_assert(own.size() + kLaunchTraits + sharing.size() == Network::kInputs);
  Network::Inputs inputs;
  const auto narrow = [](double value) { return static_cast<float>(std::clamp(value, -4.0, 4.0)); };
  auto* next = std::ranges::transform(own, inputs.data(), narrow).out;
  next = std::ranges::transform(model.traits, next, narrow).out;
  std::ranges::transform(sharing, next, narrow);
  return inputs;
}

double corrected_log(double estimate_us, float output) {
  return std::log(estimate_us) + kMostCorrection * std::tanh(output);
}

void order_shortlist(std::vector<Schedule>& schedules, const GemmTraits& traits, const DeviceModel& device) {
  if (schedules.empty() || !has_shortlist(traits, device, schedules.front().estimate_us)) return;
  const double least_us = schedules.front().estimate_us;
  const std::optional<HopperParts> least = hopper_parts(schedules.front(), traits);
  const Network& network = fitted_network(least ? network_kind(*least) : NetworkKind::general);
  std::vector<std::pair<double, Schedule>> shortlist;
  for (Schedule& schedule : std::span(schedules).first(std::min(schedules.size(), kShortlist))) {
    const std::optional<HopperParts> parts = hopper_parts(schedule, traits);
    const float output = parts ? network(features_of(*parts, schedule.estimate_us, least_us, device)) : 0;
    const double key = corrected_log(schedule.estimate_us, output);
    shortlist.emplace_back(key, std::move(schedule));
  }
  std::ranges::stable_sort(shortlist, {}, &std::pair<double, Schedule>::first);
  for (size_t i = 0; i < shortlist.size(); ++i) schedules[i] = std::move(shortlist[i].second);
}

}  // namespace lowmm::planning
