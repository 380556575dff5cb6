#include "plan/hopper_support.hpp"

#include <algorithm>

#include "core/sizes.hpp"
#include "plan/workspace.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMaxTiles = int64_t{1} << 30;
constexpr int kMostStreamedGroupRows = 160;
constexpr int64_t kMaxPieces = int64_t{1} << 30;
constexpr int64_t kMaxExtent = int64_t{1} << 27;  // the most K that is converted
constexpr int64_t kMaxInt8K = (1 << 17) - 1;      // whose accumulators fit 32 bits

bool is_16bit(const Format& format) { return core::element_bits(format.element) == 16; }
bool is_mxfp8(const Format& format) {
  return format.element == DType::e4m3 && format.narrow_scale == DType::e8m0;
}
bool is_mxfp4(const Format& format) {
  return format.element == DType::e2m1 && format.narrow_scale == DType::e8m0;
}
bool has_fp32_scales(const Format& format) { return format.scaled && format.narrow_scale == DType::none; }
bool is_int8_by_rows(const Format& format) { return format.element == DType::i8 && !scaled_along_k(format); }

// Whether no FP8 operand has one block scale for a whole tile.
bool scales_both(const GemmTraits& traits) {
  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  return a.element == DType::e4m3 && w.element == DType::e4m3 && has_fp32_scales(a) && has_fp32_scales(w) &&
         scaled_along_k(a) && scaled_along_k(w) && w.block_rows == 1;
}

bool has_int4_scale_per_stage(const OperandTraits& w) {
  return w.packed && w.format.element == DType::i4 && w.format.block_k % core::AtomLayout::kDepth == 0;
}

std::optional<HopperKernel::Source> source_for(const GemmTraits& traits) {
  if (traits.taps > 0) return HopperKernel::windows;
  if (traits.groups && (traits.groups->list || traits.batch > kMaxHopperGroups)) return {};
  const bool divides_k = traits.groups && !traits.groups_divide_m();
  if (divides_k && scales_both(traits)) return HopperKernel::spans;
  if (!divides_k && !traits.w.transposed) return HopperKernel::matrices;
  if (!is_16bit(traits.a.format) || traits.w.format.element != traits.a.format.element ||
      !traits.w.transposed)
    return {};
  if (divides_k) return traits.a.transposed ? std::optional(HopperKernel::transposed) : std::nullopt;
  return !traits.groups && traits.a.transposed ? HopperKernel::transposed : HopperKernel::transposed_weights;
}

std::optional<HopperKernel::Loop> loop_for(const GemmTraits& traits) {
  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  if (!traits.a.tma || !traits.w.tma) return {};
  if (a.element == w.element && (is_16bit(a) || (a.element == DType::f32 && traits.math == Math::tf32) ||
                                 (is_int8_by_rows(a) && is_int8_by_rows(w) && traits.k <= kMaxInt8K))) {
    return HopperKernel::direct;
  }
  if (is_16bit(a) &&
      (traits.w.atom_bytes > 0 || (w.element == DType::e4m3 && has_fp32_scales(w)) || is_int8_by_rows(w)))
    return HopperKernel::dequant;
  if (a.element == DType::f32 && w.element == DType::f32) return HopperKernel::fp32;
  if (is_mxfp8(w) && (is_mxfp8(a) || (a.element == DType::e4m3 && !scaled_along_k(a))))
    return HopperKernel::microscaled;
  if (!core::is_fp8(a.element) || !has_fp32_scales(a)) return {};
  if (a.element == DType::e4m3 && has_int4_scale_per_stage(traits.w))
    return scaled_along_k(a) ? HopperKernel::fp4_fp8 : HopperKernel::int4_fp8;
  if (a.element == DType::e4m3 && traits.w.packed && is_mxfp4(w)) return HopperKernel::fp4_fp8;
  if (!core::is_fp8(w.element) || !has_fp32_scales(w)) return {};
  const bool direct = traits.fast_accum && !scaled_along_k(a) && !scaled_along_k(w);
  return direct ? HopperKernel::direct : HopperKernel::promoted;
}

// The bytes of dense matrices, saturating on overflow.
int64_t dense_size(int64_t matrices, int64_t rows, int64_t row_bytes) {
  return core::capped_product(core::capped_product(matrices, rows), row_bytes);
}

int64_t matrices_of(const OperandTraits& operand, const GemmTraits& traits) {
  return operand.shared ? 1 : traits.batch;
}

// 32 MiB, and for many tokens both operands in 16 bits besides.
int64_t workspace_limit(const GemmTraits& traits) {
  constexpr auto kLeast = static_cast<int64_t>(kMaxWorkspaceBytes - kWorkspaceAlignment);
  if (traits.m <= kSmallM) return kLeast;
  return core::capped_sum(
      kLeast, core::capped_sum(dense_size(matrices_of(traits.a, traits), traits.m, 2 * traits.k),
                               dense_size(matrices_of(traits.w, traits), traits.n, 2 * traits.k)));
}

// Lays out a conversion's workspace, and keeps the traits in step.
class Conversion {
 public:
  Conversion(ConvertLaunch::Kind kind, const GemmTraits& traits) : traits_(traits) {
    launch_.kind = kind;
    workspace_.take(kRowwiseFlags);  // the flags, which a fallback must not overwrite either
  }

  Conversion& a(const Format& format, int64_t k) {
    launch_.a = place(traits_.a, format, traits_.m, k);
    return *this;
  }
  Conversion& w(const Format& format) {
    launch_.w = place(traits_.w, format, traits_.n, traits_.k);
    return *this;
  }

  void add_to(std::vector<Route>& routes) {
    const std::optional<HopperKernel::Loop> loop = loop_for(traits_);
    if (!loop) return;
    launch_.bytes = round_up(workspace_.bytes(), kWorkspaceAlignment);
    routes.push_back({launch_, traits_,
                      launch_.kind == ConvertLaunch::split_bf16x3 ? HopperKernel::int4_bf16x3 : *loop,
                      HopperKernel::matrices});
  }

 private:
  Converted place(OperandTraits& operand, const Format& format, int64_t rows, int64_t k) {
    const int bytes = core::element_bytes(format.element);
    Converted to{format, matrices_of(operand, traits_), k, round_up(k, kStageBytes / bytes)};
    to.elements_at = workspace_.take(dense_size(to.matrices, rows, to.pitch * bytes));
    if (format.scaled) {
      to.scales_at = workspace_.take(format.block_rows == 0
                                         ? dense_size(traits_.batch, 1, 4)
                                         : dense_size(to.matrices, rows, 4 * block_count(k, format.block_k)));
    }
    operand = {.format = format, .aligned = true, .tma = true, .shared = operand.shared};
    return to;
  }

  GemmTraits traits_;
  ConvertLaunch launch_;
  WorkspaceLayout workspace_;
};

// A conversion counts its pieces of rows in 32 bits.
bool is_countable(const ConvertLaunch& launch, const GemmTraits& traits) {
  const auto pieces = [&](const Converted& to, int64_t rows) {
    return to.present() ? dense_size(to.matrices, rows, ceil_div(traits.k, 256)) : 0;
  };
  return pieces(launch.a, traits.m) + pieces(launch.w, traits.n) <= kMaxPieces;
}

// Every route, whatever workspace it needs and whatever its M.
std::vector<Route> all_routes(GemmTraits traits) {
  const std::optional<HopperKernel::Source> source = source_for(traits);
  if (!source || std::min({traits.batch, traits.m, traits.n, traits.k}) == 0) return {};
  traits.a.tma |= source == HopperKernel::transposed || source == HopperKernel::windows;
  traits.w.tma |= source >= HopperKernel::transposed_weights;
  // A TMA store writes a box of adjacent rows.
  if (traits.groups && (traits.groups->kind == Groups::ids || traits.groups->scatter))
    traits.tma_store = false;

  std::vector<Route> routes;
  if (const auto loop = loop_for(traits)) routes.push_back({{}, traits, *loop, *source});
  if (source != HopperKernel::matrices || traits.k > kMaxExtent || traits.fusion.gathers) return routes;

  using enum ConvertLaunch::Kind;
  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  const Format bf16{DType::bf16};
  const Format scaled_bf16{.element = DType::bf16, .scaled = true};
  const bool large = !traits.groups && traits.m > kSmallM;
  const bool readable = traits.a.aligned && !traits.a.packed && traits.w.aligned && traits.k % 16 == 0;
  if (a.element == DType::e4m3 && has_int4_scale_per_stage(traits.w) && scaled_along_k(w) && !w.offset &&
      large) {
    const Format fp8_group{.element = DType::e4m3, .block_rows = 1, .block_k = w.block_k, .scaled = true};
    Conversion(recode, traits).w(fp8_group).add_to(routes);
  }
  if (a.element == DType::f32 && !traits.a.packed && has_int4_scale_per_stage(traits.w)) {
    const int64_t k = kFp32Parts * round_up(traits.k, core::AtomLayout::kDepth);
    Conversion(split_bf16x3, traits).a(bf16, k).add_to(routes);
  }
  if (a.element == DType::e2m1 && w.element == DType::e2m1 && readable) {
    GemmTraits in_kernel = traits;
    in_kernel.a = {.format = scaled_bf16, .aligned = true, .tma = true};
    if (const auto loop = loop_for(in_kernel); loop && !traits.groups)
      routes.push_back({{}, in_kernel, *loop, *source, /*upcasts=*/true});
    Conversion(upcast, traits).a(scaled_bf16, traits.k).add_to(routes);
    if (large) Conversion(upcast, traits).a(scaled_bf16, traits.k).w(bf16).add_to(routes);
  }
  if (is_mxfp8(a) && is_mxfp8(w) && readable && large)
    Conversion(dequantize, traits).a(bf16, traits.k).w(bf16).add_to(routes);
  if (a.element == DType::e4m3 && has_fp32_scales(a) && is_mxfp4(w) && readable && large) {
    const Format rows{.element = DType::e5m2, .block_rows = 1, .scaled = true};
    Conversion(mx_to_rowwise, traits).w(rows).add_to(routes);
  }
  if (a == w && (is_mxfp4(a) || (is_mxfp8(a) && traits.fast_accum)) && readable && !traits.groups) {
    const Format rows{.element = is_mxfp4(a) ? DType::e5m2 : DType::e4m3, .block_rows = 1, .scaled = true};
    if (large) {
      Conversion(mx_to_rowwise, traits).a(rows, traits.k).w(rows).add_to(routes);
    } else if (is_mxfp8(a) && traits.m > 32) {
      Conversion(mx_to_rowwise, traits).a(rows, traits.k).add_to(routes);
    }
  }
  return routes;
}

bool can_end(const HopperKernel& kernel, const Route& route) {
  const GemmTraits& traits = route.traits;
  const FusionTraits& fusion = traits.fusion;
  if (fusion.gathers && !kernel.may_gather()) return false;
  if (kernel.ending == HopperKernel::plain) return !fusion.activates;
  if (kernel.ending == HopperKernel::activated) return fusion.activates && !fusion.gated;
  // These dequantizers find their scales by the tile's first row.
  const bool scales_apart =
      kernel.dequantizes() && (traits.w.atom_bytes > 0) != scaled_along_k(traits.w.format);
  return fusion.gated && traits.n % kernel.block_n == 0 && !scales_apart && !route.upcasts;
}

bool can_compute(const HopperKernel& kernel, const Route& route) {
  const GemmTraits& traits = route.traits;
  if (kernel.loop != route.loop || kernel.source != route.source || !can_end(kernel, route)) return false;
  if (route.upcasts && (!kernel.may_upcast() || traits.m > kernel.block_m)) return false;
  if (kernel.loop == HopperKernel::direct)
    return traits.a.format.element != DType::i8 || kernel.multiplies_int8();
  if (kernel.loop == HopperKernel::promoted) {
    if (scales_both(traits) || kernel.scales_both) return scales_both(traits) && kernel.scales_both;
    const bool by_rows = scaled_along_k(traits.w.format) && traits.w.format.block_rows == 1;
    if (by_rows || kernel.scales_weight_rows()) return by_rows && kernel.scales_weight_rows();
    // The loop applies one block scale of the weights to the whole tile.
    return !scaled_along_k(traits.w.format) || 128 % kernel.block_n == 0;
  }
  return kernel.scheduling == HopperKernel::streaming || !kernel.dequantizes() || traits.w.atom_bytes > 0;
}

bool suits(const HopperKernel& kernel, const GemmTraits& traits, int64_t m) {
  const int block_m = kernel.block_m;
  const bool streaming = kernel.scheduling == HopperKernel::streaming;
  // In an MoE layer, split-K inside a CTA is slower, and so are tall streaming tiles.
  if (traits.groups && (kernel.k_slices > 1 || (streaming && block_m > kMostStreamedGroupRows))) return false;
  if (kernel.wave_filler) return may_fill_waves(kernel, traits);
  if (kernel.scales_both)
    return streaming ? m <= 16 * block_m : m > 32 || kernel.source == HopperKernel::spans;
  if (kernel.scales_weight_rows()) return true;
  // Groups of K leave no K to split.
  if (kernel.source == HopperKernel::transposed) return !streaming || (!traits.groups && m <= 16 * block_m);
  if (kernel.source >= HopperKernel::transposed_weights)
    return !streaming || (m <= int64_t{8} * block_m && (block_m <= 16 || block_m < 4 * m));
  if (!streaming) return block_m > 16 ? m > 32 : traits.groups && m <= 32;
  if (kernel.source == HopperKernel::windows) return block_m == 64 || m > 64;
  if (kernel.loop == HopperKernel::fp32 || kernel.loop == HopperKernel::int4_bf16x3)
    return block_m == 16 ? m <= 128 : m > 16;
  // More padding than the next smaller tile would need only costs time, and so do many small tiles.
  const int64_t most = traits.groups && traits.groups->routed && block_m <= 64 ? m + m / 4 : m;
  return (block_m <= 16 || block_m < 2 * most) &&
         (block_m >= (kernel.loop == HopperKernel::microscaled ? 64 : 128) ||
          m <= int64_t{block_m >= 64 ? 16 : 4} * block_m);
}

}  // namespace

std::vector<Route> hopper_routes(const GemmTraits& traits) {
  const FusionTraits& fusion = traits.fusion;
  if (fusion.has_prologue() || fusion.residual || fusion.interleaved ||
      (fusion.activates && !traits.tma_store))
    return {};
  // Tiles are counted in 32 bits, and none is smaller than 8 by 64.
  if (core::capped_product(most_tile_rows(traits, 8), ceil_div(traits.n, 64)) > kMaxTiles) return {};
  std::vector<Route> routes = all_routes(traits);
  std::erase_if(routes, [&](const Route& route) {
    return route.conversion &&
           (route.conversion->bytes > workspace_limit(traits) || !is_countable(*route.conversion, traits));
  });
  return routes;
}

bool takes(const HopperKernel& kernel, const Route& route, int64_t m) {
  return can_compute(kernel, route) && suits(kernel, route.traits, m);
}

bool may_fill_waves(const HopperKernel& kernel, const GemmTraits& traits) {
  return kernel.loop == HopperKernel::direct && kernel.source == HopperKernel::matrices && !traits.groups &&
         traits.m > kSmallM;
}

int64_t most_tile_rows(const GemmTraits& traits, int block_m) {
  return traits.groups && traits.groups->kind == Groups::ids ? traits.batch * ceil_div(traits.m, block_m)
                                                             : traits.most_row_tiles(block_m);
}

int64_t conversion_bound(const GemmTraits& traits) {
  // The bound covers M = 1, whose one row has no stride to misalign it.
  GemmTraits aligned = traits;
  aligned.a.aligned = aligned.a.tma = true;
  int64_t most = 0;
  for (const Route& route : all_routes(aligned))
    most = std::max(most, route.conversion ? route.conversion->bytes : 0);
  return std::min(most, workspace_limit(traits));
}

}  // namespace lowmm::planning
