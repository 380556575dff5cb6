// The constants by name, and the headers that hold fitted values.
#include <fmt/core.h>

#include <array>
#include <utility>

#include "tune/tune.hpp"

namespace lowmm::tune {
namespace {

constexpr size_t kColumns = 110;

// clang-format off
#define COST(name) Constant{#name, &planning::HopperCosts::name}
constexpr std::array kConstants{
    COST(outputs_per_us), COST(column_overhead), COST(block_scaling), COST(full_chip), COST(own_loads),
    COST(loop_us), COST(scaled_loop_us), COST(awaited_mma), COST(gather_us), COST(shared_bytes_per_us),
    COST(sm_bytes_per_us), COST(l2_bytes_per_us), COST(refill_us), COST(int4_us), COST(e2m1_us),
    COST(bytes_us), COST(promotion_us), COST(promotion_us_per_column), COST(lone_warp), COST(exposed_work),
    COST(handover_us), COST(first_scales_us), COST(upcast_us), COST(upcast_us_per_stage),
    COST(multicast_us), COST(wave_us), COST(launch_us),
    COST(late_launch_us), COST(first_lap), COST(partial_overlap), COST(least_us), COST(least_us_per_cta),
    COST(store_us), COST(store_us_per_output), COST(deferred_stores), COST(split_us), COST(split_us_per_part),
    COST(split_us_per_sum), COST(reuse_us), COST(early_crowding), COST(late_crowding), COST(filled_crowding),
    COST(cluster_crowding), COST(memory_efficiency), COST(write_cost), COST(cost_of_token_row), COST(drift),
    COST(shared_weights), COST(shared_tokens), COST(idle_sms), COST(uneven_sms), COST(cold_start_us),
    COST(idle_at_handover), COST(halving_ring_bytes), COST(convert_us), COST(early_convert_us),
    COST(convert_room_us), COST(convert_efficiency)};
#undef COST
// clang-format on
static_assert(sizeof(planning::HopperCosts) ==
                  (kConstants.size() + size_t{2} * planning::kLaunchTraits) * sizeof(double),
              "list each one, in order");

std::string filled(const std::vector<std::string>& items) {
  std::string text;
  std::string line = "    " + items.front();
  for (const std::string& item : std::span(items).subspan(1)) {
    if (line.size() + 1 + item.size() > kColumns) text += std::exchange(line, "    ") + "\n";
    line += " " + item;
  }
  return text + line + "\n";
}

void append_list(std::vector<std::string>& items, std::string_view name, std::span<const double> values) {
  items.push_back(fmt::format(".{} =", name));
  for (size_t i = 0; i < values.size(); ++i)
    items.push_back(
        fmt::format("{}{:.3g}{},", i == 0 ? "{" : "", values[i], i + 1 == values.size() ? "}" : ""));
}

std::string initializer_of(const planning::HopperCosts& costs) {
  std::vector<std::string> items;
  for (const auto& [name, field] : kConstants) {
    if (costs.*field != 0) items.push_back(fmt::format(".{} = {:.3g},", name, costs.*field));
  }
  append_list(items, "shares", costs.shares);
  append_list(items, "short_shares", costs.short_shares);
  items.back().insert(items.back().size() - 1, "}");
  items.front().insert(0, "{");
  return filled(items);
}

}  // namespace

std::span<const Constant> constants() { return kConstants; }

std::string header_for(const planning::CostSets& costs) {
  std::string sets;
  for (const planning::HopperCosts& set : costs) sets += (sets.empty() ? "" : "\n") + initializer_of(set);
  return "// The cost model's constants for an H100 SXM, as `lowmm_tune fit` prints them. See "
         "docs/development.md.\n"
         "#pragma once\n\n#include \"plan/hopper_costs.hpp\"\n\nnamespace lowmm::planning {\n\n"
         "// clang-format off\ninline constexpr CostSets kFittedCosts{{\n" +
         sets + "}};\n// clang-format on\n\n}  // namespace lowmm::planning\n";
}

}  // namespace lowmm::tune
