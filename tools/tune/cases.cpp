#include "tune/cases.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <istream>
#include <random>
#include <span>

#include "errors.hpp"

namespace lowmm::tune {
namespace {

constexpr std::array<std::string_view, 5> kKindNames{"layer", "gemms", "chain", "moe", "grouped"};
constexpr std::array kKindsInTurn{Case::layer, Case::gemms, Case::layer, Case::gemms,
                                  Case::moe,   Case::layer, Case::gemms, Case::grouped,
                                  Case::layer, Case::gemms, Case::moe};

// Two cases in three take one of the first list.
constexpr std::array<std::string_view, 5> kUsualKernels{"bf16:int4_g128", "fp8_row", "fp8_group:fp8_block",
                                                        "bf16", "bf16:int4_g128"};
constexpr std::array<std::string_view, 3> kExpertKernels{"bf16:mxfp4", "fp8_row:int4_g128", "bf16:mxfp4"};
constexpr std::array<std::string_view, 8> kLayerKernels{
    "bf16:mxfp4",   "bf16:nvfp4",        "bf16:int4z_g128", "bf16:int4_g32",
    "bf16:fp8_row", "fp8_row:int4_g128", "fp8_group:mxfp4", "int8_row"};
constexpr std::array<std::string_view, 14> kGemmKernels{"bf16:mxfp4",
                                                        "bf16:nvfp4",
                                                        "bf16:int4z_g128",
                                                        "bf16:fp8_row",
                                                        "fp8_row:int4_g128",
                                                        "fp8_row",
                                                        "int8_row",
                                                        "fp8_group",
                                                        "mxfp8",
                                                        "mxfp8",
                                                        "mxfp4",
                                                        "nvfp4",
                                                        "fp32",
                                                        "fp32:int4_g128"};

// These keep a sweep to minutes.
constexpr double kMostMultiplies = 2.5e11;
constexpr double kMostWeights = 1.5e9;

class Draw {
 public:
  explicit Draw(uint64_t seed) : engine_(seed) {}

  Case next(Case::Kind kind) {
    Case one{.kind = kind, .kernel = Kernel::parse(kernel_name(kind))};
    one.fast_accum = calls_gemm(kind) && one.kernel.a.element == DType::e4m3 && one_in(2);
    one.skewed = kind >= Case::moe && one_in(2);
    while (!draw_sizes(one)) {
    }
    return one;
  }

 private:
  static bool calls_gemm(Case::Kind kind) { return kind == Case::gemms || kind == Case::chain; }

  bool one_in(int count) { return engine_() % count == 0; }

  int64_t between(double least, double most) {
    const double fraction = static_cast<double>(engine_() >> 11) * 0x1p-53;
    return static_cast<int64_t>(least * std::pow((most + 1) / least, fraction));
  }

  std::string_view kernel_name(Case::Kind kind) {
    std::span<const std::string_view> names = kUsualKernels;
    if (calls_gemm(kind) && one_in(2)) names = kGemmKernels;
    if (kind == Case::layer && one_in(3)) names = kLayerKernels;
    if (kind >= Case::moe && one_in(4)) names = kExpertKernels;
    return names[engine_() % names.size()];
  }

  // False if the case would take too long.
  bool draw_sizes(Case& one) {
    auto& sizes = one.sizes;
    int64_t widest = 0;  // the weights that a token meets in one call
    int64_t weights = 0;
    if (one.kind == Case::layer) {
      const int64_t hidden = between(7, 64);
      const auto times = [&](double least, double most) {
        return between(static_cast<double>(hidden) * least, static_cast<double>(hidden) * most);
      };
      const int64_t heads = times(0.25, 1.4);
      sizes = {128 * hidden, 128 * times(0.6, 4.5), 128 * (heads + 2 * between(1, 12)), 128 * heads};
      one.tokens = one_in(4) ? between(1, 4096) : between(8, 256);
      widest = sizes[0] * std::max(2 * sizes[1], sizes[2]);
    } else if (one.kind == Case::gemms) {
      for (int64_t& size : sizes) size = 64 * between(8, 400);
      one.tokens = between(1, 16384);
      widest = std::max(sizes[0] * sizes[1], sizes[2] * sizes[3]) * bit_width(one.kernel.a.element) / 8;
    } else if (one.kind == Case::chain) {
      sizes = {1, 1, 128 * between(5, 100), 128 * between(5, 100)};
      one.tokens = one_in(5) ? between(1, 8) : between(9, 256);
      widest = sizes[2] * sizes[3];
    } else if (one.kind == Case::moe) {
      sizes = {8 * between(1, 32), between(2, 8), 128 * between(12, 56), 128 * between(4, 64)};
      one.tokens = between(9, 8192);
      widest = 3 * sizes[1] * sizes[2] * sizes[3];
      weights = 3 * sizes[0] * sizes[2] * sizes[3];
    } else {
      sizes = {between(4, 128), 1, 128 * between(8, 56), 128 * between(8, 56)};
      one.tokens = sizes[0] * between(2, 4096);
      widest = sizes[2] * sizes[3];
      weights = sizes[0] * widest;
    }
    return static_cast<double>(one.tokens * widest) <= kMostMultiplies &&
           static_cast<double>(weights) <= kMostWeights;
  }

  std::mt19937_64 engine_;  // whose values, unlike a distribution's, are the same everywhere
};

}  // namespace

std::string_view Case::kind_name() const { return kKindNames.at(kind); }

std::string Case::text() const {
  return fmt::format("{} {} {:d} {} {} {} {} {} {:d}", kind_name(), kernel.name(), fast_accum, tokens,
                     sizes[0], sizes[1], sizes[2], sizes[3], skewed);
}

Case::Kind Case::kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end())
    throw bench::BadInput(fmt::format("the kind {} is none of {}", name, fmt::join(kKindNames, ", ")));
  return static_cast<Kind>(found - kKindNames.begin());
}

Case Case::read(std::istream& words) {
  Case one;
  std::string kind;
  std::string kernel;
  words >> kind >> kernel >> one.fast_accum >> one.tokens;
  for (int64_t& size : one.sizes) words >> size;
  words >> one.skewed;
  if (!words || one.tokens < 1 || std::ranges::min(one.sizes) < 1)
    throw bench::BadInput("expected a kind, a kernel, fast_accum, the tokens, four sizes and the skew");
  one.kind = kind_named(kind);
  one.kernel = Kernel::parse(kernel);
  return one;
}

std::vector<Case> draw_cases(int count, uint64_t seed, std::optional<Case::Kind> kind) {
  Draw draw(seed);
  std::vector<Case> cases;
  cases.reserve(count);
  for (int i = 0; i < count; ++i)
    cases.push_back(draw.next(kind.value_or(kKindsInTurn.at(i % kKindsInTurn.size()))));
  return cases;
}

}  // namespace lowmm::tune
