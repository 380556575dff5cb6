// Ranks the portable kernel's tiles and split-K factors by waves and bytes.
#include <algorithm>
#include <cstdint>

#include "plan/backends.hpp"
#include "plan/cost_terms.hpp"
#include "plan/portable_launch.hpp"
#include "plan/portable_layout.hpp"
#include "plan/portable_typed.hpp"
#include "plan/route_times.hpp"

namespace lowmm::planning {
namespace {

constexpr int kFewTokens = 16;  // the general loop has a tile for these, and the typed one has not
constexpr double kWorkspaceLimit = kMaxWorkspaceBytes - kWorkspaceAlignment;
constexpr double kBankBytes = 128;  // that shared memory gives in a clock

// In floating point, since these products can pass 2^63.
double partial_sum_bytes(const GemmTraits& traits, int64_t split_k) {
  return static_cast<double>(split_k) * static_cast<double>(traits.batch) * static_cast<double>(traits.m) *
         static_cast<double>(traits.n) * sizeof(float);
}

// INT8 GEMMs have no split-K, since the partials would be rounded.
int64_t most_parts(const GemmTraits& traits) {
  if (portable_arithmetic(traits) == PortableArithmetic::integer) return 1;
  return std::clamp<int64_t>(ceil_div(traits.k, kPortableBlockK), 1, kPortableMaxSplitK);
}

double bytes_each(const Format& format) { return bit_width(format.element) / 8.0; }

double scales_per_element(const Format& format) { return format.block_k > 0 ? 1 / real(format.block_k) : 0; }

class TileModel {
 public:
  TileModel(const GemmTraits& traits, const DeviceModel& device, int tile)
      : traits_(traits), device_(device), tile_(tile_of({tile})), typed_(is_typed({tile})) {}

  bool takes() const {
    if (shared_bytes() > device_.shared_bytes_per_cta) return false;
    if (typed_)
      return traits_.m > kFewTokens && typed_loop_takes(traits_, device_) &&
             has_typed_kernel(tile_, traits_.a.format.element);
    // The typed loop has the large tile too, and is faster.
    if (tile_.block_m >= 128 && typed_loop_takes(traits_, device_)) return false;
    return tile_.atoms == multiplies_atoms(traits_) && (traits_.taps == 0 || loads_windows(tile_));
  }

  int64_t tiles() const {
    return traits_.batch * ceil_div(traits_.m, tile_.block_m) * ceil_div(traits_.n, tile_.block_n);
  }

  // The CTAs that run at one time.
  int64_t slots() const {
    const int fitting = device_.shared_bytes_per_sm / (shared_bytes() + kReservedSharedBytes);
    return int64_t{device_.processors} * (device_.capped ? 1 : std::clamp(fitting, 1, tile_.ctas_per_sm));
  }

  double estimate_us(int split_k) const {
    const int64_t items = tiles() * split_k;
    const int64_t part = ceil_div(ceil_div(traits_.k, kPortableBlockK), split_k) * kPortableBlockK;
    const double stages = real(ceil_div(std::min(part, traits_.k), depth()));
    const double item_clocks =
        stages * depth() * clocks_per_k() + rows_of_a() * tile_.block_n / kRouteCosts.outputs_per_clock;
    const double compute_us = us_of_clocks(real(ceil_div(items, device_.processors)) * item_clocks, device_);
    const int chains = typed_ ? 0 : ceil_div(depth(), promotion_period(traits_));  // in a stage
    const double item_us =
        (1 + stages * round_trips_per_stage()) * kRouteCosts.load_us + stages * chains * kRouteCosts.chain_us;
    const double latency_us = real(ceil_div(items, slots())) * item_us;
    return kRouteCosts.launch_us + soft_max({compute_us + latency_us, memory_us(operand_bytes(), device_)}) +
           when(split_k > 1, step_us(partial_sum_bytes(traits_, split_k), device_));
  }

 private:
  int shared_bytes() const {
    return typed_ ? typed_shared_bytes(tile_, traits_.a.format.element)
                  : PortableLayout::of(tile_, traits_).shared_bytes;
  }

  // The elements of K in a stage.
  int depth() const {
    return typed_ ? typed_row_bytes(tile_) / core::element_bytes(traits_.a.format.element)
                  : stage_depth(tile_, operand_type(portable_arithmetic(traits_)));
  }

  double rows_of_a() const { return static_cast<double>(std::min<int64_t>(traits_.m, tile_.block_m)); }

  // Misaligned rows may, and so do 4-bit ones, unless they are copied as atoms.
  bool passes_registers(const OperandTraits& operand) const {
    return !operand.aligned || (core::is_4bit(operand.format.element) && !tile_.atoms);
  }

  // However idle the memory is, a CTA gets only what it has in flight in each round trip. Registers hold half
  // a panel, and the general loop's block scales pass through them too.
  double round_trips_per_stage() const {
    const double operands = when(passes_registers(traits_.a)) + when(passes_registers(traits_.w));
    const double scales = when(!typed_ && traits_.a.format.block_k > 0) +
                          when(!typed_ && !tile_.atoms && traits_.w.format.block_k > 0);
    return scales + (operands > 0 ? 2 * operands : 1.0 / (tile_.stages - 1));
  }

  double clocks_per_k() const {
    const double outputs = tile_.block_m * tile_.block_n;
    if (typed_) {
      // Its fragments' loads overlap the MMAs.
      const int fragment_rows = tile_.block_m * tile_.weight_warps + tile_.block_n * tile_.token_warps;
      return soft_max({outputs / mma_rate(traits_.a.format.element, device_),
                       fragment_rows * bytes_each(traits_.a.format) / kBankBytes});
    }
    const PortableArithmetic arithmetic = portable_arithmetic(traits_);
    const DType type = operand_type(arithmetic);
    // Each warp fetches and converts its own fragments, so those that warps share count several times.
    const auto operand_clocks = [&](const OperandTraits& operand, double rows, double fetched_rows) {
      const Format& format = operand.format;
      const double decodes = when(format.element != type, fetched_rows) + when(!operand.aligned, rows);
      const double gathers =
          when(operand.transposed || (core::is_4bit(format.element) && !tile_.atoms), rows) +
          when(!tile_.atoms, rows * scales_per_element(format));
      return fetched_rows * bytes_each(format) / kBankBytes + decodes / kRouteCosts.decodes_per_clock +
             gathers / kRouteCosts.gathers_per_clock;
    };
    return (arithmetic == PortableArithmetic::tf32x3 ? 3 : 1) * outputs / mma_rate(type, device_) +
           outputs / promotion_period(traits_) / kRouteCosts.decodes_per_clock +
           operand_clocks(traits_.a, rows_of_a(), tile_.block_m * tile_.weight_warps) +
           operand_clocks(traits_.w, tile_.block_n, tile_.block_n * tile_.token_warps);
  }

  double operand_bytes() const {
    return static_cast<double>(traits_.batch) * static_cast<double>(traits_.k) *
           (static_cast<double>(traits_.m) * bytes_each(traits_.a.format) +
            static_cast<double>(traits_.n) * bytes_each(traits_.w.format));
  }

  const GemmTraits& traits_;
  const DeviceModel& device_;
  const PortableTile& tile_;
  bool typed_;
};

void add_dense(int tile, const TileModel& model, const GemmTraits& traits, Schedules& schedules) {
  for (int split_k = 1; split_k <= most_parts(traits); split_k *= 2) {
    // Past a few waves, the last one's idle SMs cost less than the split-K partials.
    const bool enough_work = model.tiles() * (split_k / 2) >= 2 * model.slots();
    if (split_k > 1 && (enough_work || partial_sum_bytes(traits, split_k) > kWorkspaceLimit)) break;
    Schedule schedule{.launches = {{PortableLaunch{tile, split_k}}},
                      .estimate_us = model.estimate_us(split_k)};
    if (split_k > 1) {
      const auto bytes = static_cast<int64_t>(partial_sum_bytes(traits, split_k));
      schedule.launches.push_back({ReduceLaunch{split_k}, schedule.workspace.take(bytes)});
    }
    schedules.push_back(std::move(schedule));
  }
}

// The CTAs are persistent: a grid for the most tiles could be far larger than the work.
Schedule for_row_groups(int index, const TileModel& model, const GemmTraits& traits) {
  const PortableTile& tile = tile_of({index});
  const int64_t slots = model.slots();
  const int64_t tiles = std::min(slots, traits.most_row_tiles(tile.block_m)) *
                        std::min(slots, ceil_div(traits.n, tile.block_n));
  Schedule schedule = with_group_table(traits, tile.block_m);
  schedule.launches.push_back(
      {PortableLaunch{.tile = index, .group_ctas = static_cast<int>(std::min(slots, tiles))}});
  schedule.estimate_us = kRouteCosts.launch_us + model.estimate_us(1);
  return schedule;
}

Schedule for_list(const GemmTraits& traits) {
  const bool list = traits.groups && traits.groups->list;
  Schedule schedule = list ? Schedule{} : with_group_table(traits);
  const int64_t bytes = (list ? traits.batch : 1) * PortableListLaunch::kEntryBytes;
  schedule.launches.push_back({PortableListLaunch{}, schedule.workspace.take(bytes)});
  return schedule;
}

}  // namespace

bool typed_loop_takes(const GemmTraits& traits, const DeviceModel& device) {
  const DType element = traits.a.format.element;
  const bool fp8 = element == DType::e4m3 && device.compute_capability >= 89;
  const auto readable = [&](const OperandTraits& operand) {
    const Format& format = operand.format;
    const bool fp32_scales = format.scale_type() == DType::f32 && !format.offset && !format.global;
    const bool scales_fit = format.block_k == 0 || (fp8 && format.block_k == kPortableBlockK);
    return operand.aligned && format.element == element && (format.scaled ? fp32_scales && scales_fit : !fp8);
  };
  // An INT32 accumulator holds fewer than 2^17 products.
  const int64_t k_limit = element == DType::i8 ? 1 << 17 : 1 << 30;
  return device.has(BackendId::portable) && (is_16bit(element) || element == DType::i8 || fp8) &&
         readable(traits.a) && readable(traits.w) && traits.k > 0 && traits.k < k_limit && traits.taps == 0 &&
         (!traits.groups || traits.groups_divide_m());
}

Schedules portable_schedules(const GemmTraits& traits, const DeviceModel& device) {
  if (traits.groups && traits.groups->list) return {for_list(traits)};
  const GemmTraits expected = traits.expected();
  if (traits.groups && !traits.groups_divide_m()) {
    Schedule schedule = for_list(traits);
    // The table and the problem's entry come first.
    schedule.estimate_us =
        2 * kRouteCosts.launch_us + TileModel(expected, device, PortableListLaunch::kTile).estimate_us(1);
    return {schedule};
  }
  Schedules schedules;
  for (int tile = 0; tile < kFirstTypedTile + std::ssize(kTypedTiles); ++tile) {
    const TileModel model(expected, device, tile);
    if (!model.takes()) continue;
    if (traits.groups) {
      schedules.push_back(for_row_groups(tile, model, traits));
    } else {
      add_dense(tile, model, traits, schedules);
    }
  }
  return schedules;
}

int64_t portable_workspace_bound(const GemmTraits& traits) {
  if (traits.groups) return for_list(traits).workspace.bytes();
  if (most_parts(traits) == 1) return 0;
  return static_cast<int64_t>(std::min(partial_sum_bytes(traits, most_parts(traits)), kWorkspaceLimit));
}

}  // namespace lowmm::planning
