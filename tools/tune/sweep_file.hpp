// A stored sweep. Its first line describes the GPU. Each other line has a case, one of its parts, and for
// each timed plan its key in hex, with a star if its kernel was shared, and its microseconds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/device_model.hpp"
#include "tune/cases.hpp"

namespace lowmm::tune {

struct Timing {
  uint32_t key = 0;
  double us = 0;
  bool shared = false;  // a neighbouring call ran the same kernel
};

struct TimedPart {
  Case one;
  int part = 0;
  std::vector<Timing> timings;
};

struct SweepFile {
  planning::DeviceModel device;
  std::vector<TimedPart> parts;
};

std::string line_for(const planning::DeviceModel& device, std::string_view name);
std::string line_for(const TimedPart& part);

// Both throw BadInput, which names the line.
SweepFile parse_sweep(std::string_view text, const std::string& name);
std::vector<Case> parse_cases(std::string_view text, const std::string& name);

}  // namespace lowmm::tune
