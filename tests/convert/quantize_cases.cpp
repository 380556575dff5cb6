#include "convert/quantize_cases.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <limits>

#include "core/element.hpp"
#include "core/portability.hpp"
#include "core/sizes.hpp"
#include "support/nearest_code.hpp"
#include "support/random.hpp"

namespace lowmm::test {
namespace {

using Limits = std::numeric_limits<float>;
using enum QuantizeCase::Values;
using enum QuantizeCase::Option;

constexpr std::array kRoundings{ScaleRounding::rceil, ScaleRounding::floor, ScaleRounding::ceil,
                                ScaleRounding::even};

float ordinary_value(Random& random, int64_t row) {
  constexpr std::array kRowSizes{1.0F, 0.01F, 37.0F, 3.0F, 0.2F};
  return random.normal() * kRowSizes[row % kRowSizes.size()] * (random.one_in(500) ? 20.0F : 1.0F);
}

float special_value(const QuantizeCase& problem, Random& random, int64_t row, int64_t column) {
  const bool half = problem.source_type == DType::f16;
  switch (problem.values) {
    case zeros:
      if (row % 3 == 0 || column / 128 % 2 == 1 || random.one_in(8)) return random.pick({0.0F, -0.0F});
      break;
    case all_zero: return 0;
    case non_finite:
      if (row % 64 < 6 && row % 2 == 1 && column == (row * 53) % problem.shape[problem.shape.size() - 1]) {
        return std::array{-Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}[row % 64 / 2];
      }
      break;
    case tiny: return random.normal() * (half ? 1e-6F : std::array{1e-39F, 1e-13F, 1e-17F}[row % 3]);
    case huge: return random.between(-1, 1) * (half ? 65504 : 3e38F);
    case scale_edges: {
      const float edge =
          std::ldexp(1 + static_cast<float>(column / 96 % 16) / 16, static_cast<int>(row) * 9 - 142);
      const float amax = std::nextafter(edge, edge * static_cast<float>(column / 32 % 3));
      return column % 32 == row ? -amax : amax * random.between(-1, 1);
    }
    default: break;
  }
  return ordinary_value(random, row);
}

Pattern source_pattern(const QuantizeCase& problem) {
  if (problem.values == boundaries) {
    std::vector<float> values = rounding_boundaries(problem.format.element);
    // Where no scale can be given, the largest element leads each block, and the search finds 1.
    const bool searched = problem.format.narrow_scale != DType::none;
    const float largest = searched ? static_cast<float>(largest_value(problem.format.element)) : 0;
    if (searched) std::erase_if(values, [=](float value) { return !(std::abs(value) <= largest); });
    return [=, next = size_t{0}](int64_t /*row*/, int64_t column) mutable {
      return searched && column % 16 == 0 ? largest : values[next++ % values.size()];
    };
  }
  return [problem, random = Random(1)](int64_t row, int64_t column) mutable {
    return special_value(problem, random, row, column);
  };
}

Pattern option_pattern(const QuantizeCase& problem) {
  if (problem.option == scale_ub) return constant(2.5F);
  if (problem.option == one_scale) return constant(problem.values == boundaries ? 1 : 0.013F);
  // Some clip, and some cannot be inverted.
  return [random = Random(2)](int64_t /*row*/, int64_t /*column*/) mutable {
    return random.one_in(8) ? random.pick({0.0F, 1e-40F}) : random.between(0.001F, 0.3F);
  };
}

DType any_source(Random& random) { return random.pick({DType::bf16, DType::bf16, DType::f16, DType::f32}); }

void add_shapes(std::vector<QuantizeCase>& cases, const Format& format, Random& random) {
  // Row lengths on both sides of what a warp, a CTA or its registers can hold.
  for (const Dims& shape : std::to_array<Dims>({
           {1, 1},      {3, 17},    {300, 8},   {129, 129},    {130, 384}, {257, 272}, {5, 1000},
           {9, 1024},   {7, 2880},  {3, 4099},  {20, 8192},    {3, 16384}, {2, 20008}, {2, 70000},
           {1, 131073}, {3000, 32}, {3, 5, 72}, {2, 131, 256}, {4, 1, 33},
       })) {
    for (const DType type : {DType::bf16, random.pick({DType::f16, DType::f32})}) {
      if (!core::is_16bit_or_fp8(format) && type != DType::bf16 && !random.one_in(3)) continue;
      cases.push_back({.format = format, .shape = shape, .source_type = type, .cap = random.pick({0, 0, 3})});
    }
  }
}

void add_layouts(std::vector<QuantizeCase>& cases, const Format& format, Random& random) {
  for (const Layout& layout : std::to_array<Layout>({{.offset = 1},
                                                     {.offset = 8, .pad = 8},
                                                     {.pad = 3},
                                                     kAlignedRows,
                                                     {.step = 2},
                                                     {.transposed = true},
                                                     {.exact = true}})) {
    const Dims shape = layout == kAlignedRows ? Dims{130, 141} : random.pick<Dims>({{130, 272}, {2, 6, 528}});
    cases.push_back({.format = format, .shape = shape, .source_type = any_source(random), .source = layout});
    cases.push_back(
        {.format = format, .shape = shape, .source_type = any_source(random), .out = {.elements = layout}});
    cases.push_back({format, shape, any_source(random), ordinary, search, layout, {layout, layout}});
  }
  // Large enough for a GPU to transpose it first.
  if (random.one_in(3))
    cases.push_back({format, {2, 259, 528}, any_source(random), ordinary, search, {.transposed = true}});
  // With whole vectors, which FP8 needs no copy for.
  if (bit_width(format.element) == 8 && format.scale_type() == DType::f32) {
    cases.push_back(
        {format, {2, 264, 520}, any_source(random), ordinary, search, {.multiple = 16, .transposed = true}});
  }
  cases.push_back({.format = format, .shape = {5, 272}, .source = {.same_rows = true}});
}

bool takes(const Format& format, QuantizeCase::Option option) {
  if (option == search) return true;
  return format.scaled && !format.offset && (option == scale_ub || format.narrow_scale != DType::e8m0);
}

Dims option_shape(const QuantizeCase& problem) {
  if (problem.option != block_scales) return {};
  if (problem.format.global) return {problem.shape.size() == 3 ? problem.shape[0] : 1};
  return problem.format.scale_shape(problem.shape);
}

void add_values(std::vector<QuantizeCase>& cases, const Format& format, Random& random) {
  for (const QuantizeCase::Values values : {ordinary, zeros, all_zero, non_finite, tiny, huge}) {
    for (const QuantizeCase::Option option : {search, scale_ub, one_scale, block_scales}) {
      if (!takes(format, option)) continue;
      cases.push_back(
          {format, random.pick<Dims>({{131, 272}, {2, 6, 4096}}), any_source(random), values, option});
      cases.push_back({format, {7, 301}, any_source(random), values, option});
    }
  }
  if (format.narrow_scale == DType::e8m0) {
    for (const ScaleRounding rounding : kRoundings)
      cases.push_back({.format = format,
                       .shape = {30, 1536},
                       .source_type = DType::f32,
                       .values = scale_edges,
                       .rounding = rounding});
  }
  if (format.element == DType::f32 || format.offset) return;
  const int64_t rows = ceil_div(std::ssize(rounding_boundaries(format.element)), 480);
  cases.push_back(
      {format, {rows, 512}, DType::f32, boundaries, takes(format, one_scale) ? one_scale : search});
}

}  // namespace

std::string text(const QuantizeCase& problem) {
  constexpr std::array kValues{"ordinary", "zeros", "all_zero",    "non_finite",
                               "tiny",     "huge",  "scale_edges", "boundaries"};
  constexpr std::array kOptions{"search", "scale_ub", "one_scale", "block_scales"};
  return fmt::format("{}{} from {} {} {} {} rounding={} int4_rule={} cap={}{}{}{}", problem.format.name(),
                     text(problem.format, problem.out.types), name(problem.source_type),
                     core::text(problem.shape), kValues[problem.values], kOptions[problem.option],
                     static_cast<int>(problem.rounding), static_cast<int>(problem.int4_rule), problem.cap,
                     text("source", problem.source), text("out", problem.out.elements),
                     text("scales", problem.out.scales));
}

std::vector<QuantizeCase> quantize_cases() {
  Random random(1);
  std::vector<QuantizeCase> cases;
  for (const NamedFormat& format : formats()) {
    add_shapes(cases, format.format, random);
    add_layouts(cases, format.format, random);
    add_values(cases, format.format, random);
  }
  for (QuantizeCase& each : cases) {
    const Format& format = each.format;
    each.out.types = kScaleTypes[random.below(kScaleTypes.size())];
    if (format.element == DType::i4 && !format.offset && random.one_in(3))
      each.int4_rule = Int4Rule::amax_over_8;
    if (format.narrow_scale == DType::e8m0 && each.values < scale_edges)
      each.rounding = kRoundings[random.below(4)];
  }
  return cases;
}

QuantizeRig::QuantizeRig(const QuantizeCase& problem, Device device)
    : source(device, problem.source_type, problem.shape, problem.source),
      out(device, problem.format, problem.shape, problem.out),
      option(device, DType::f32, option_shape(problem)),
      options{.rounding = problem.rounding, .int4_rule = problem.int4_rule} {
  source.fill(source_pattern(problem));
  if (problem.option == search) return;
  option.fill(option_pattern(problem));
  View& given = problem.format.global ? options.global_scale : options.scale;
  (problem.option == scale_ub ? options.scale_ub : given) = option.view();
}

}  // namespace lowmm::test
