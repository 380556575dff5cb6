#include "plan/k_parts.hpp"

#include <algorithm>

#include "core/sizes.hpp"
#include "plan/rewrite_choices.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kPartStep = 128;  // no block of scales is longer
constexpr int64_t kLeastPartK = 512;
constexpr int64_t kLongK = 16384;
constexpr int64_t kMostParts = 256;
constexpr int64_t kMostExactK = int64_t{1} << 17;  // past it, no kernel's INT8 sums are exact

// Whether Hopper may have only kernels with large tiles and no split-K.
bool has_few_kernels(const GemmTraits& traits) {
  const Format& w = traits.w.format;
  return traits.w.transposed || (core::is_fp8(traits.a.format.element) && w.block_rows == 1 &&
                                 w.block_k == 128 && core::is_fp8(w.element));
}

// The short last part runs after the others, so its length counts as theirs does.
int64_t part_k(int64_t k, int64_t most_parts) {
  const int64_t least = round_up(ceil_div(k, most_parts), kPartStep);
  const auto length = [&](int64_t part) { return part + (k % part == 0 ? 0 : kLeastPartK + k % part); };
  int64_t best = least;
  for (int64_t part = least; part <= std::min({2 * least, least + 64 * kPartStep, k / 2});
       part += kPartStep) {
    if (length(part) < length(best)) best = part;
  }
  return best;
}

}  // namespace

int64_t most_parts(const GemmTraits& traits) {
  if (traits.batch != 1 || traits.groups || traits.fusion.has_epilogue() ||
      (sums_integers(traits) && traits.k < kMostExactK) || (traits.k < kLongK && !has_few_kernels(traits)))
    return 0;
  return traits.k < 4 * kLeastPartK ? 0 : std::min(kMostParts, traits.k / kLeastPartK);
}

int64_t part_length(const GemmTraits& traits, const DeviceModel& device, bool needed) {
  const int64_t filling =
      device.processors / core::capped_product(ceil_div(traits.m, 128), ceil_div(traits.n, 256));
  if (!needed && !has_few_kernels(traits) && filling < 16) return 0;
  const int64_t most = std::min({most_parts(traits), kMostPartialBytes / partial_bytes(traits, 1) - 1,
                                 std::max(filling, needed ? ceil_div(traits.k, kLongK) : 0)});
  return most < 2 ? 0 : part_k(traits.k, most);
}

GemmTraits part_of(GemmTraits traits, int64_t parts, int64_t k) {
  traits.batch = parts;
  traits.k = k;
  traits.out_type = DType::f32;
  traits.tma_store = traits.tma_accumulates = traits.out_transposed = traits.in_layer = false;
  return traits;
}

int64_t partial_bytes(const GemmTraits& traits, int64_t parts) {
  return core::capped_product(core::capped_product(traits.m, traits.n), parts * int64_t{sizeof(float)});
}

}  // namespace lowmm::planning
