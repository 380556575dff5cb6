#include "tune/sweep_file.hpp"

#include <fmt/core.h>

#include <functional>
#include <sstream>

#include "errors.hpp"
#include "plan/known_devices.hpp"

namespace lowmm::tune {
namespace {

planning::DeviceModel read_device(std::istream& words) {
  planning::DeviceModel device = planning::kH100;  // for what all Hopper GPUs share
  std::string first;
  words >> first >> device.processors >> device.l2_bytes >> device.clock_ghz >> device.memory_gbps;
  for (int& stranded : device.stranded_sms) words >> stranded;
  if (!words || first != "device" || device.processors < 1 || device.clock_ghz <= 0 ||
      device.memory_gbps <= 0)
    throw bench::BadInput("expected the description of a GPU, as `lowmm_tune sweep` prints it");
  return device;
}

TimedPart read_part(std::istream& words) {
  TimedPart part{Case::read(words), 0, {}};
  if (!(words >> part.part) || part.part < 0 || part.part >= part.one.parts())
    throw bench::BadInput("expected the number of one of the case's parts");
  while (!(words >> std::ws).eof()) {
    Timing& timing = part.timings.emplace_back();
    words >> std::hex >> timing.key;
    timing.shared = words.peek() == '*' && words.ignore();
    if (!(words >> timing.us) || timing.us <= 0)
      throw bench::BadInput("expected a plan's key and a time above 0");
  }
  return part;
}

// Of those that are not blank.
void for_each_line(std::string_view text, const std::string& name,
                   const std::function<void(std::istream&)>& read) {
  if (text.empty()) throw bench::BadInput(name + " is empty");
  std::istringstream lines{std::string(text)};
  int number = 1;
  try {
    for (std::string line; std::getline(lines, line); ++number) {
      std::istringstream words(line);
      if (!(words >> std::ws).eof()) read(words);
    }
  } catch (const std::exception& error) {
    throw bench::BadInput(fmt::format("{}, line {}: {}", name, number, error.what()));
  }
}

}  // namespace

std::string line_for(const planning::DeviceModel& device, std::string_view name) {
  std::string line = fmt::format("device {} {} {:g} {:g}", device.processors, device.l2_bytes,
                                 device.clock_ghz, device.memory_gbps);
  for (const int stranded : device.stranded_sms) line += fmt::format(" {}", stranded);
  return fmt::format("{} {}\n", line, name);
}

std::string line_for(const TimedPart& part) {
  std::string line = fmt::format("{} {}", part.one.text(), part.part);
  for (const Timing& timing : part.timings)
    line += fmt::format(" {:x}{} {:.4g}", timing.key, timing.shared ? "*" : "", timing.us);
  return line + "\n";
}

SweepFile parse_sweep(std::string_view text, const std::string& name) {
  SweepFile sweep;
  for_each_line(text, name, [&](std::istream& words) {
    if (sweep.device.kind == Device::cpu) {
      sweep.device = read_device(words);
    } else {
      sweep.parts.push_back(read_part(words));
    }
  });
  return sweep;
}

std::vector<Case> parse_cases(std::string_view text, const std::string& name) {
  std::vector<Case> cases;
  for_each_line(text, name, [&](std::istream& words) { cases.push_back(Case::read(words)); });
  return cases;
}

}  // namespace lowmm::tune
