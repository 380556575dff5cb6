// From a call's traits to the schedule that it runs. choose() is the overload for those traits.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "api/argument.hpp"
#include "plan/device_model.hpp"

namespace lowmm::api {

// Ranking every plan takes longer than a decode-sized product, and a model repeats a few shapes.
// The result holds until this thread's next call.
template <class Traits>
const auto& cached_schedule(const Traits& traits, const planning::DeviceModel& device) {
  using Schedule = decltype(choose(traits, device));
  thread_local struct {
    std::array<Schedule, 64> entries;  // an unused one has empty traits, which no request has
    size_t oldest = 0;
  } cache;
  for (const Schedule& entry : cache.entries) {
    if (entry.traits == traits && entry.device == device) return entry;
  }
  Schedule& entry = cache.entries[cache.oldest];
  entry = choose(traits, device);
  cache.oldest = (cache.oldest + 1) % cache.entries.size();
  return entry;
}

template <class Schedule>
void require_planned_for(const planning::DeviceModel& device, const Schedule& schedule) {
  if (schedule.device == device) return;
  fail(Error::value, {"plan"}, "\"{}\" was made for another device, or another cap on threads or SMs",
       schedule.text);
}

// The schedule of a caller's plan, if it was made for this call. `sizes_of(traits)` is text for the refusal.
template <class Plan, class Traits, class SizesOf>
const auto& fitting_schedule(const Plan& plan, const Traits& traits, const planning::DeviceModel& device,
                             SizesOf sizes_of) {
  const auto& schedule = plan.schedule();
  require_planned_for(device, schedule);
  if (schedule.traits != traits) {
    const std::string planned = sizes_of(schedule.traits);
    const std::string given = sizes_of(traits);
    fail(Error::value, {"plan"}, "\"{}\" was made for {}, but this problem has {}", schedule.text, planned,
         planned != given ? given : "other formats, strides, alignment or options");
  }
  return schedule;
}

}  // namespace lowmm::api
