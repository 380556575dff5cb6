// The cost model draws up a shortlist of a dense product's Hopper schedules, and a network puts that in
// order. It has learnt what the model leaves unexplained, such as where the GPU places the CTAs of a small
// grid.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plan/network.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

inline constexpr size_t kShortlist = 40;
inline constexpr double kMostCorrection = 0.4;  // of an estimate's logarithm

// The launches of a schedule that take its time. After a fold, those are the ones that run if it succeeds.
struct HopperParts {
  std::optional<ConvertLaunch> conversion;
  HopperLaunch launch;
  GemmTraits seen;  // by that launch
};
std::optional<HopperParts> hopper_parts(const Schedule& schedule, const GemmTraits& traits);

// Whether the network was trained on such problems. `least_us` is the least of the estimates.
bool has_shortlist(const GemmTraits& traits, const DeviceModel& device, double least_us);

// Products whose least estimate is that of the direct loop with many tokens have a network of their own.
enum class NetworkKind : uint8_t { general, direct };
NetworkKind network_kind(const HopperParts& least);
const Network& fitted_network(NetworkKind kind);

// What the network is told of a schedule, each value about between -2 and 2.
Network::Inputs features_of(const HopperParts& parts, double estimate_us, double least_us,
                            const DeviceModel& device);

// The logarithm of an estimate, corrected by the network's output.
double corrected_log(double estimate_us, float output);

// `schedules` are in the order of their estimates, which stay as they are.
void order_shortlist(std::vector<Schedule>& schedules, const GemmTraits& traits, const DeviceModel& device);

}  // namespace lowmm::planning
