// Ranks the portable kernel's tiles and split-K factors by waves and bytes.
#include <algorithm>
#include <cstdint>

#include "plan/backends.hpp"
#include "plan/portable_launch.hpp"
#include "plan/portable_layout.hpp"
#include "plan/portable_typed.hpp"

namespace lowmm::planning {
namespace {

constexpr int kFewTokens = 16;  // the general loop has a tile for these, and the typed one has not
constexpr double kWorkspaceLimit = kMaxWorkspaceBytes - kWorkspaceAlignment;

// Rough figures, which only have to order the candidates.
constexpr double kLaunchUs = 2.0;
constexpr double kMemoryLatencyUs = 0.8;
constexpr double kStageUs = 0.4;  // a warp's own chain of instructions, which only other CTAs can hide
constexpr double kReachableBandwidth = 0.85;
constexpr double kSharedBytesPerClock = 128;
constexpr double kDequantsPerClock = 64;
constexpr double kOutputsPerClock = 4;
constexpr double kTypedStageUs = 0.1;
constexpr double kTypedOutputsPerClock = 10;
constexpr double kL2BytesPerClock = 40;  // for one SM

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

// Multiply-adds that one SM's mma.sync does in a clock.
double mma_rate(const GemmTraits& traits, const DeviceModel& device, bool typed) {
  const bool data_centre =
      device.compute_capability == 80 || (device.compute_capability >= 90 && device.compute_capability < 120);
  const PortableArithmetic arithmetic = portable_arithmetic(traits);
  const DType operands = typed ? traits.a.format.element : operand_type(arithmetic);
  return (data_centre ? 2048.0 : 1024.0) / core::element_bytes(operands) /
         (arithmetic == PortableArithmetic::tf32x3 ? 3 : 1);
}

double bytes_each(const Format& format) { return bit_width(format.element) / 8.0; }

// The clocks of one SM to bring `elements` from shared memory to the tensor cores.
double fragment_clocks(double elements, const Format& format) {
  const double bytes = bytes_each(format);
  return elements * (bytes / kSharedBytesPerClock + (bytes <= 1 ? bytes / kDequantsPerClock : 0));
}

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
    const auto depth =
        static_cast<double>(ceil_div(ceil_div(traits_.k, kPortableBlockK), split_k) * kPortableBlockK);
    const double item_clocks =
        depth * clocks_per_k() +
        rows_of_a() * tile_.block_n / (typed_ ? kTypedOutputsPerClock : kOutputsPerClock);
    const double compute_us =
        static_cast<double>(ceil_div(items, device_.processors)) * item_clocks / (device_.clock_ghz * 1e3);
    const double stages = depth / (typed_ ? typed_row_bytes(tile_) / bytes_each(traits_.a.format)
                                          : stage_depth(tile_, operand_type(portable_arithmetic(traits_))));
    const double item_us = (1 + stages * round_trips_per_stage()) * kMemoryLatencyUs +
                           stages * (typed_ ? kTypedStageUs : kStageUs);
    const double latency_us = static_cast<double>(ceil_div(items, slots())) * item_us;
    const double reduce_us = split_k > 1 ? kLaunchUs + memory_us(partial_sum_bytes(traits_, split_k)) : 0;
    const double bound_us = std::max({compute_us, latency_us, memory_us(operand_bytes())});
    // The three bounds never overlap perfectly, which also settles ties between memory-bound candidates.
    return kLaunchUs + bound_us + 0.1 * (compute_us + latency_us) + reduce_us;
  }

 private:
  int shared_bytes() const {
    return typed_ ? typed_shared_bytes(tile_, traits_.a.format.element)
                  : PortableLayout::of(tile_, traits_).shared_bytes;
  }

  double rows_of_a() const { return static_cast<double>(std::min<int64_t>(traits_.m, tile_.block_m)); }

  // However idle the memory is, a CTA gets only what it has in flight in each round trip. Misaligned rows
  // may pass through registers, which hold half a panel. So do 4-bit ones, unless they are copied as atoms.
  double round_trips_per_stage() const {
    const auto through_registers = [&](const OperandTraits& operand) {
      return !operand.aligned || (core::is_4bit(operand.format.element) && !tile_.atoms) ? 1 : 0;
    };
    const int misaligned = through_registers(traits_.a) + through_registers(traits_.w);
    return misaligned > 0 ? 2.0 * misaligned : 1.0 / (tile_.stages - 1);
  }

  // Each warp fetches its own fragments, so those that warps share are fetched several times.
  double clocks_per_k() const {
    const double mma_clocks = tile_.block_m * tile_.block_n / mma_rate(traits_, device_, typed_);
    if (typed_) {
      // Its copies and fragments mostly overlap the MMAs.
      const double bytes = bytes_each(traits_.a.format);
      const int fragment_rows = tile_.block_m * tile_.weight_warps + tile_.block_n * tile_.token_warps;
      const double load_clocks = bytes * std::max(fragment_rows / kSharedBytesPerClock,
                                                  (rows_of_a() + tile_.block_n) / kL2BytesPerClock);
      return std::max(mma_clocks, load_clocks) + 0.25 * std::min(mma_clocks, load_clocks);
    }
    return mma_clocks + fragment_clocks(tile_.block_m * tile_.weight_warps, traits_.a.format) +
           fragment_clocks(tile_.block_n * tile_.token_warps, traits_.w.format);
  }

  double operand_bytes() const {
    return static_cast<double>(traits_.batch) * static_cast<double>(traits_.k) *
           (static_cast<double>(traits_.m) * bytes_each(traits_.a.format) +
            static_cast<double>(traits_.n) * bytes_each(traits_.w.format));
  }

  double memory_us(double bytes) const { return bytes / (device_.memory_gbps * kReachableBandwidth * 1e3); }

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
  schedule.estimate_us = model.estimate_us(1);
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
  if (traits.groups && !traits.groups_divide_m()) return {for_list(traits)};
  const GemmTraits expected = traits.expected();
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
