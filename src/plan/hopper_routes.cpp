#include "plan/hopper_routes.hpp"

#include <algorithm>

#include "core/sizes.hpp"
#include "plan/hopper_cost.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMaxPieces = int64_t{1} << 30;
constexpr int64_t kMaxExtent = int64_t{1} << 27;  // of what is converted
constexpr int64_t kMaxInt8K = (1 << 17) - 1;      // whose sums fit 32 bits

bool is_16bit(const Format& format) { return core::element_bits(format.element) == 16; }
bool is_mxfp8(const Format& format) {
  return format.element == DType::e4m3 && format.narrow_scale == DType::e8m0;
}
bool is_mxfp4(const Format& format) {
  return format.element == DType::e2m1 && format.narrow_scale == DType::e8m0;
}
bool has_fp32_scales(const Format& format) { return format.scaled && format.narrow_scale == DType::none; }

bool has_int4_scale_per_stage(const OperandTraits& w) {
  return w.packed && w.format.element == DType::i4 && w.format.block_k % core::AtomLayout::kDepth == 0;
}

std::optional<HopperKernel::Loop> loop_for(const GemmTraits& traits) {
  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  if (!traits.a.tma || !traits.w.tma) return {};
  if (a.element == w.element && (is_16bit(a) || (a.element == DType::f32 && traits.math == Math::tf32) ||
                                 (a.element == DType::i8 && traits.k <= kMaxInt8K))) {
    return HopperKernel::direct;
  }
  if (is_16bit(a) && (traits.w.atom_bytes > 0 ||
                      ((w.element == DType::e4m3 || w.element == DType::i8) && has_fp32_scales(w))))
    return HopperKernel::dequant;
  if (a.element == DType::f32 && w.element == DType::f32) return HopperKernel::fp32;
  if (is_mxfp8(w) && (is_mxfp8(a) || (a.element == DType::e4m3 && !scaled_along_k(a))))
    return HopperKernel::microscaled;
  if (!core::is_fp8(a.element) || !has_fp32_scales(a)) return {};
  if (a.element == DType::e4m3 && !scaled_along_k(a) && has_int4_scale_per_stage(traits.w))
    return HopperKernel::int4_fp8;
  if (!core::is_fp8(w.element) || !has_fp32_scales(w) ||
      (scaled_along_k(w) && w.block_rows == 1 && scaled_along_k(a)))
    return {};
  const bool direct = traits.fast_accum && !scaled_along_k(a) && !scaled_along_k(w);
  return direct ? HopperKernel::direct : HopperKernel::promoted;
}

// In bytes, short of overflow.
int64_t dense_size(int64_t matrices, int64_t rows, int64_t row_bytes) {
  return core::capped_product(core::capped_product(matrices, rows), row_bytes);
}

int64_t matrices_of(const OperandTraits& operand, const GemmTraits& traits) {
  return operand.shared ? 1 : traits.batch;
}

// 32 MiB, and for many tokens both operands in 16 bits besides.
int64_t workspace_limit(const GemmTraits& traits) {
  constexpr auto kLeast = static_cast<int64_t>(kMaxWorkspaceBytes - kWorkspaceAlignment);
  if (traits.m <= kFewTokens) return kLeast;
  return core::capped_sum(
      kLeast, core::capped_sum(dense_size(matrices_of(traits.a, traits), traits.m, 2 * traits.k),
                               dense_size(matrices_of(traits.w, traits), traits.n, 2 * traits.k)));
}

// Lays out the workspace, and keeps the traits in step.
class Conversion {
 public:
  Conversion(std::string_view name, ConvertLaunch::Kind kind, const GemmTraits& traits)
      : name_(name), traits_(traits) {
    launch_.kind = kind;
    launch_.bytes = kRowwiseFlags;  // which a fallback must not overwrite either
  }

  Conversion& tokens(const Format& format, int64_t k) {
    launch_.a = place(traits_.a, format, traits_.m, k);
    return *this;
  }
  Conversion& weights(const Format& format) {
    launch_.w = place(traits_.w, format, traits_.n, traits_.k);
    return *this;
  }

  void add_to(std::vector<Route>& routes) const {
    const std::optional<HopperKernel::Loop> loop = loop_for(traits_);
    if (!loop) return;
    routes.push_back({name_, launch_, traits_,
                      launch_.kind == ConvertLaunch::split_bf16x3 ? HopperKernel::int4_bf16x3 : *loop});
  }

 private:
  Converted place(OperandTraits& operand, const Format& format, int64_t rows, int64_t k) {
    const int bytes = core::element_bytes(format.element);
    Converted to{format, matrices_of(operand, traits_), k, round_up(k, kStageBytes / bytes)};
    to.elements_at = take(dense_size(to.matrices, rows, to.pitch * bytes));
    if (format.scaled)
      to.scales_at =
          take(format.block_rows == 0 ? dense_size(traits_.batch, 1, 4)
                                      : dense_size(to.matrices, rows, 4 * block_count(k, format.block_k)));
    operand = {.format = format, .aligned = true, .tma = true, .shared = operand.shared};
    return to;
  }

  int64_t take(int64_t bytes) {
    const int64_t at = launch_.bytes;
    launch_.bytes = round_up(core::capped_sum(at, bytes), kWorkspaceAlignment);
    return at;
  }

  std::string_view name_;
  GemmTraits traits_;
  ConvertLaunch launch_;
};

// A conversion counts its pieces of rows in 32 bits.
bool is_countable(const ConvertLaunch& launch, const GemmTraits& traits) {
  const auto pieces = [&](const Converted& to, int64_t rows) {
    return to.present() ? dense_size(to.matrices, rows, ceil_div(traits.k, 256)) : 0;
  };
  return pieces(launch.a, traits.m) + pieces(launch.w, traits.n) <= kMaxPieces;
}

// Whatever their workspace and their M.
std::vector<Route> all_routes(const GemmTraits& traits, bool grouped) {
  if (std::min({traits.batch, traits.m, traits.n, traits.k}) == 0) return {};
  std::vector<Route> routes;
  if (const auto loop = loop_for(traits)) routes.push_back({"none", {}, traits, *loop});
  if (traits.k > kMaxExtent) return routes;

  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  const Format bf16{DType::bf16};
  const Format scaled_bf16{.element = DType::bf16, .scaled = true};
  const bool many = !grouped && traits.m > kFewTokens;
  const bool readable = traits.a.aligned && !traits.a.packed && traits.w.aligned && traits.k % 16 == 0;
  if (is_16bit(a) && w.scaled && many)
    Conversion("dequantize", ConvertLaunch::dequantize, traits).weights({a.element}).add_to(routes);
  if (a.element == DType::e4m3 && has_int4_scale_per_stage(traits.w) && scaled_along_k(w) && !w.offset &&
      many) {
    const Format groups{.element = DType::e4m3, .block_rows = 1, .block_k = w.block_k, .scaled = true};
    Conversion("recode", ConvertLaunch::recode, traits).weights(groups).add_to(routes);
  }
  if (a.element == DType::f32 && !traits.a.packed && has_int4_scale_per_stage(traits.w)) {
    const int64_t k = kFp32Parts * round_up(traits.k, core::AtomLayout::kDepth);
    Conversion("split", ConvertLaunch::split_bf16x3, traits).tokens(bf16, k).add_to(routes);
  }
  if (a.element == DType::e2m1 && w.element == DType::e2m1 && readable) {
    GemmTraits upcast = traits;
    upcast.a = {.format = scaled_bf16, .aligned = true, .tma = true};
    if (const auto loop = loop_for(upcast); loop && !grouped)
      routes.push_back({"none", {}, upcast, *loop, true});
    Conversion("widen_tokens", ConvertLaunch::upcast, traits).tokens(scaled_bf16, traits.k).add_to(routes);
    if (many)
      Conversion("widen", ConvertLaunch::upcast, traits)
          .tokens(scaled_bf16, traits.k)
          .weights(bf16)
          .add_to(routes);
  }
  if (a == w && (is_mxfp4(a) || (is_mxfp8(a) && traits.fast_accum)) && readable && !grouped) {
    const Format rows{.element = is_mxfp4(a) ? DType::e5m2 : DType::e4m3, .block_rows = 1, .scaled = true};
    if (many) {
      Conversion("fold", ConvertLaunch::mx_to_rowwise, traits)
          .tokens(rows, traits.k)
          .weights(rows)
          .add_to(routes);
    } else if (is_mxfp8(a) && traits.m > 32) {
      Conversion("fold_tokens", ConvertLaunch::mx_to_rowwise, traits).tokens(rows, traits.k).add_to(routes);
    }
  }
  return routes;
}

}  // namespace

std::vector<Route> hopper_routes(const GemmTraits& traits, bool grouped) {
  std::vector<Route> routes = all_routes(traits, grouped);
  std::erase_if(routes, [&](const Route& route) {
    return route.conversion &&
           (route.conversion->bytes > workspace_limit(traits) || !is_countable(*route.conversion, traits));
  });
  return routes;
}

int64_t conversion_bound(const GemmTraits& traits, bool grouped) {
  // One row has no stride to misalign it.
  GemmTraits aligned = traits;
  aligned.a.aligned = aligned.a.tma = true;
  int64_t most = 0;
  for (const Route& route : all_routes(aligned, grouped))
    most = std::max(most, route.conversion ? route.conversion->bytes : 0);
  return std::min(most, workspace_limit(traits));
}

}  // namespace lowmm::planning
