// Which GEMMs the skinny kernels take, and how a CTA's warps divide its rows and K.
#include <algorithm>
#include <optional>

#include "plan/backends.hpp"
#include "plan/hopper_support.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMaxExtent = int64_t{1} << 24;
constexpr int kByteTileBytes = SkinnyLaunch::kTileRows * core::KBlockLayout::kKBlockBytes;
constexpr int kLeastSharedBytes = 96 << 10;

constexpr double kStepUs = 0.4;  // of one warp, among the others

bool is_16bit(DType type) { return type == DType::bf16 || type == DType::f16; }
bool is_fp8_under_fp32(const Format& format) {
  return format.element == DType::e4m3 && format.scaled && format.narrow_scale == DType::none;
}

// The tokens' format at the MMA, if the kernel can bring them there.
std::optional<Format> tokens_of(const GemmTraits& traits) {
  const FusionTraits& fusion = traits.fusion;
  const Format& a = traits.a.format;
  if (!traits.a.aligned || traits.a.packed || traits.k % 8 != 0 || (fusion.norm && !fusion.simple_gain))
    return {};
  if (is_fp8_under_fp32(a) && a.block_rows <= 1) return a;
  if (!is_16bit(a.element)) return {};
  const Format& to = fusion.converts_to;
  if (to.element == DType::none) return a;
  if (!is_fp8_under_fp32(to)) return {};
  if (fusion.input_scale) return Format{.element = to.element, .scaled = true};
  return to.block_rows == 1 ? std::optional(to) : std::nullopt;
}

std::optional<SkinnyLoop> loop_of(const GemmTraits& traits, const Format& tokens) {
  using enum SkinnyLoop;
  const Format& w = traits.w.format;
  const bool whole_tiles = traits.w.aligned && traits.n % SkinnyLaunch::kTileRows == 0 &&
                           core::bytes_of(w.element, traits.k) % core::KBlockLayout::kKBlockBytes == 0;
  if (!traits.w.packed && (!whole_tiles || core::is_4bit(w.element))) return {};
  if (is_fp8_under_fp32(w)) return e4m3;
  if (w.element == DType::i4 && w.block_k == SkinnyLaunch::kBlockDepth) return w.offset ? int4z : int4;
  if (w.element == DType::i4 && w.block_k != 0) return w.offset ? int4z_g32 : int4_g32;
  if (w.element == DType::e2m1 && w.narrow_scale == DType::e8m0) return mxfp4;
  if (tokens.scaled) return {};
  if (w.element == DType::e2m1) return nvfp4;
  if (w.element == DType::i8 && w.block_k % SkinnyLaunch::kBlockDepth == 0) return int8;
  return w.element == tokens.element ? std::optional(half) : std::nullopt;
}

// Whether gate and up rows lie apart, so that CTAs take pairs of tiles.
bool takes_pairs(const GemmTraits& traits) { return traits.fusion.gated && !traits.fusion.interleaved; }

// The tiles of the CTA that has the most.
int64_t most_tiles(const GemmTraits& traits, const DeviceModel& device) {
  const int unit = takes_pairs(traits) ? 2 : 1;
  return unit * ceil_div(ceil_div(traits.n, unit * SkinnyLaunch::kTileRows), device.processors);
}

// Gives the panel what the rings leave, in equal rounds. False if that is nothing.
bool size_panel(SkinnyLaunch& launch, int blocks, const DeviceModel& device) {
  const int budget =
      shares_sm(device) ? device.shared_bytes_per_sm / 2 - kReservedSharedBytes : device.shared_bytes_per_cta;
  launch.panel_blocks = 0;
  const int most =
      (budget - launch.used_bytes()) / (launch.tokens * 2 * SkinnyLaunch::kBlockDepth +
                                        (launch.group_scales ? 4 * SkinnyLaunch::kMostPanelRows : 0));
  if (most <= 0) return false;
  launch.panel_blocks = ceil_div(blocks, ceil_div(blocks, most));
  // With room for a third CTA, two of one grid would come to share an SM.
  launch.shared_bytes = std::max(launch.used_bytes(), shares_sm(device) ? device.shared_bytes_per_sm / 3 : 0);
  return true;
}

}  // namespace

std::optional<SkinnyLaunch> skinny_kernel_for(const GemmTraits& traits) {
  if (traits.k == 0 || std::max(traits.n, traits.k) > kMaxExtent ||
      (takes_pairs(traits) && traits.n % (2 * SkinnyLaunch::kTileRows) != 0))
    return {};
  // The general route makes 16-bit operands with scales, which these kernels would not apply.
  for (const Format& format : {traits.a.format, traits.w.format}) {
    if (is_16bit(format.element) && format.scaled) return {};
  }
  const std::optional<Format> tokens = tokens_of(traits);
  const std::optional<SkinnyLoop> loop = tokens ? loop_of(traits, *tokens) : std::nullopt;
  if (!tokens || !loop) return {};
  const int scale_bytes = scaled_along_k(traits.w.format) ? 4 * SkinnyLaunch::kTileRows : 0;
  return SkinnyLaunch{
      .loop = *loop,
      .mma_type = tokens->scaled ? DType::f16 : tokens->element,
      .group_scales = scaled_along_k(*tokens),
      .tokens = static_cast<int>(traits.m),
      .slot_bytes = SkinnyLaunch::reads_atoms(*loop) ? traits.w.atom_bytes : kByteTileBytes + scale_bytes,
      .evict_first = traits.decodes_layer()};
}

bool shares_sm(const DeviceModel& device) {
  return device.compute_capability >= 90 && device.shared_bytes_per_sm / 2 > kLeastSharedBytes;
}

Schedules skinny_schedules(const GemmTraits& traits, const DeviceModel& device) {
  if (traits.m > SkinnyLaunch::kMostTokens || traits.batch != 1 || traits.groups || traits.taps > 0)
    return {};
  const std::optional<SkinnyLaunch> kernel = skinny_kernel_for(traits);
  if (!kernel) return {};
  SkinnyLaunch launch = *kernel;
  launch.ctas = device.processors;
  const int64_t tiles = most_tiles(traits, device);
  const auto blocks = static_cast<int>(ceil_div(traits.k, SkinnyLaunch::kBlockDepth));
  const auto steps = static_cast<int>(ceil_div(traits.k, SkinnyLaunch::step_depth(launch.loop)));
  const int unit = takes_pairs(traits) ? 2 : 1;

  Schedules all;
  for (launch.pass_tiles = unit; launch.pass_tiles <= SkinnyLaunch::kWarps; launch.pass_tiles += unit) {
    launch.passes = static_cast<int>(ceil_div(tiles, launch.pass_tiles));
    if (int64_t{launch.passes} * (launch.pass_tiles - unit) >= tiles) continue;  // fewer need no more passes
    // One slice fewer leaves the panel more room.
    const int most = std::min(SkinnyLaunch::kWarps / launch.pass_tiles, steps);
    for (launch.k_slices = most; launch.k_slices >= std::max(most - 1, 1); --launch.k_slices) {
      if (!size_panel(launch, blocks, device)) continue;
      const int rounds = ceil_div(blocks, launch.panel_blocks);
      const int fillings = rounds > 1 ? rounds * launch.passes : 1;
      all.push_back(
          {.launches = {{launch}},
           .estimate_us = launch.passes * (ceil_div(steps, launch.k_slices) * kStepUs + kSkinnyPassUs) +
                          fillings * kSkinnyPanelUs});
    }
  }
  return all;
}

// Every CTA reads and converts all the tokens, which beyond these counts costs more than Hopper's streaming
// kernels lose between launches. A CTA of a separate step would push two skinny CTAs onto one SM.
bool skinny_pays(const GemmTraits& traits, const DeviceModel& device) {
  if (!device.has(BackendId::hopper)) return true;
  const FusionTraits& fusion = traits.fusion;
  if (fusion.after_step || fusion.before_step || traits.a.format.scaled) return false;
  // A GEMM by itself gains only from the shorter main loop, and only if each SM has a tile.
  if (!traits.in_layer) {
    return core::is_4bit(traits.w.format.element) && !traits.w.format.offset && traits.m <= 2 &&
           traits.n >= int64_t{SkinnyLaunch::kTileRows} * device.processors;
  }
  if (!fusion.converts_to.scaled) return true;
  if (core::is_4bit(traits.w.format.element)) return traits.m <= 4;
  return traits.m <= (scaled_along_k(fusion.converts_to) ? 2 : 1);
}

}  // namespace lowmm::planning
