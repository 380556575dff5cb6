// How each planner orders its schedules, and takes one.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "lowmm/error.hpp"
#include "plan/device_model.hpp"
#include "plan/force.hpp"

namespace lowmm::planning {

// Estimates rank the schedules of one back end; the back ends have a fixed order.
template <class AnySchedule>
void append_ranked(std::vector<AnySchedule>& all, std::vector<AnySchedule> more) {
  std::ranges::stable_sort(more, {}, &AnySchedule::estimate_us);
  std::ranges::move(more, std::back_inserter(all));
}

template <class AnySchedule, class Traits>
std::vector<AnySchedule> planned_for(const Traits& traits, const DeviceModel& device,
                                     std::vector<AnySchedule> all) {
  for (AnySchedule& schedule : all) {
    schedule.traits = traits;
    schedule.device = device;
  }
  return all;
}

// The first of `ranked(force)` that has every word of `text`. `what` names the problem in the error.
template <class Ranked>
auto first_admitted(std::string_view text, std::string_view what, const Ranked& ranked) {
  const Force force(text);
  for (auto& schedule : ranked(force)) {
    if (force.admits(schedule.text)) return std::move(schedule);
  }
  throw Error(Error::value, "plan",
              fmt::format("'{}' matches no plan that is legal for {}, such as '{}'", text, what,
                          ranked(Force()).front().text));
}

}  // namespace lowmm::planning
