#include "tune/alternatives.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "plan/general_route.hpp"

namespace lowmm::tune {
namespace {

constexpr std::string_view kBar = " | ";

// FNV-1a, since std::hash differs between standard libraries.
uint32_t hash_of(std::string_view text) {
  uint32_t hash = 0x811C9DC5;
  for (const char each : text) hash = (hash ^ static_cast<uint8_t>(each)) * 0x01000193;
  return hash;
}

// The words for the part's GEMM, and those for the other.
std::pair<std::string, std::string> halves_of(const planning::Schedule& schedule, int part) {
  const std::string text = describe(schedule);
  const size_t bar = text.find(kBar);
  if (bar == std::string::npos) return {text, {}};
  std::pair halves(text.substr(0, bar), text.substr(bar + kBar.size()));
  if (part == 1) std::swap(halves.first, halves.second);
  return halves;
}

bool is_tuned(const planning::Schedule& schedule) {
  const std::string text = describe(schedule);
  return text.find("portable") == std::string::npos && text.find("naive") == std::string::npos &&
         !planning::is_routed(schedule);
}

}  // namespace

std::vector<Alternative> alternatives(const planning::Request& request, int part) {
  planning::Schedules all = planning::candidates(request);
  if (!is_tuned(all.front())) return {};
  // The list goes route by route, and the skinny kernels' estimates do not compare with the others.
  const auto is_skinny = [](const planning::Schedule& one) {
    return one.find<planning::HopperLaunch>() == nullptr;
  };
  std::ranges::stable_sort(all.begin() + 1, all.end(), {}, [&](const planning::Schedule& one) {
    return std::pair(is_skinny(one) != is_skinny(all.front()), one.estimate_us);
  });
  const std::string fixed = halves_of(all.front(), part).second;
  std::vector<Alternative> found;
  std::set<uint32_t> keys;
  for (planning::Schedule& schedule : all) {
    auto [text, other] = halves_of(schedule, part);
    const uint32_t key = hash_of(text);
    if (is_tuned(schedule) && other == fixed && keys.insert(key).second)
      found.push_back({std::move(schedule), std::move(text), key});
  }
  return found;
}

}  // namespace lowmm::tune
