#include "gemm/cases.hpp"

#include <fmt/core.h>

#include <array>

#include "core/element.hpp"
#include "gemm/drawing.hpp"
#include "lowmm/registry.hpp"

namespace lowmm::test {
namespace {

// One kernel for each way of applying scales to accumulators.
constexpr std::array kMainKernels{"bf16", "fp8_row", "fp8_group:fp8_block"};

const char* other_kernel(Random& random) {
  return random.pick({"fp16", "fp16", "fp8_tensor", "e5m2_row", "e5m2_tensor:fp8_row", "fp8_row:e5m2_tensor",
                      "fp8_group:e5m2_row", "e5m2_row:fp8_block", "fp8_block:fp8_tensor"});
}

}  // namespace

std::string text(const GemmCase& problem) {
  constexpr std::array kShared{"", " shared=a", " shared=w", " shared=scales", " shared=bias"};
  std::string result = fmt::format("{} {}x{}x{} out={}", problem.kernel, problem.m, problem.n, problem.k,
                                   name(problem.out_type));
  if (problem.batch > 0)
    result += fmt::format(" batch={}{}", problem.batch, kShared[static_cast<int>(problem.shared)]);
  if (problem.bias_type != DType::none) result += fmt::format(" bias={}", name(problem.bias_type));
  if (problem.accumulate) result += " accumulate";
  if (problem.fast_accum) result += " fast_accum";
  if (problem.packed) result += " packed";
  if (problem.constant) result += " constant";
  if (problem.cap > 0) result += fmt::format(" cap={}", problem.cap);
  const Kernel kernel = Kernel::parse(problem.kernel);
  result += text(kernel.a, problem.scale_types) + text(kernel.w, problem.scale_types);
  return result + text("a", problem.a) + text("w", problem.w) + text("out", problem.out) +
         text("factors", problem.factors);
}

std::vector<GemmCase> size_cases() {
  Random random(1);
  std::vector<GemmCase> cases;
  for (const NamedFormat& format : formats()) {
    if (core::is_16bit_or_fp8(format.format)) add_small_m(cases, std::string(format.name), random);
  }
  constexpr auto kShapes = std::to_array<Shape>({
      {1, 1, 1},       {2, 15, 17},     {1, 300, 7},     {300, 1, 32},    {33, 8, 16},
      {65, 65, 129},   {129, 257, 255}, {128, 128, 128}, {256, 256, 256}, {257, 16, 32},
      {3, 50257, 32},  {35, 50257, 16}, {5, 136, 2880},  {34, 72, 2880},  {16, 70, 4304},
      {40, 129, 4304}, {2, 72, 10944},  {36, 40, 10944}, {3, 20, 0},      {70, 72, 0},
  });
  for (const Shape& shape : kShapes) {
    for (const char* kernel : kMainKernels) {
      cases.push_back(drawn(random, kernel, shape));
      if (shape.k % 16 == 0) continue;
      // Aligned rows with a ragged end: the poison after them must not be summed.
      GemmCase& padded = cases.emplace_back(drawn(random, kernel, shape));
      padded.a = padded.w = kAlignedRows;
    }
  }
  return cases;
}

std::vector<GemmCase> format_cases() {
  Random random(2);
  std::vector<GemmCase> cases;
  for (const NamedFormat& a : formats()) {
    for (const NamedFormat& w : formats()) {
      if (is_narrow({a.format, w.format})) continue;
      const std::string kernel = Kernel{a.format, w.format}.name();
      cases.push_back(drawn(random, kernel, {3, 137, 272}));
      cases.push_back(drawn(random, kernel, {131, 136, 272}));
    }
  }
  return cases;
}

std::vector<GemmCase> epilogue_cases() {
  Random random(3);
  std::vector<GemmCase> cases;
  for (const DType out_type : {DType::bf16, DType::f16, DType::f32}) {
    for (const DType bias_type : {DType::none, DType::bf16, DType::f16, DType::f32}) {
      for (const bool accumulate : {false, true}) {
        for (const Shape& shape : {Shape{3, 77, 528}, Shape{70, 136, 528}, Shape{130, 77, 80}}) {
          GemmCase& each = cases.emplace_back(drawn(random, kMainKernels[random.below(3)], shape));
          each.out_type = out_type;
          each.bias_type = bias_type;
          each.accumulate = accumulate;
        }
      }
    }
  }
  return cases;
}

std::vector<GemmCase> layout_cases() {
  constexpr auto kLayouts = std::to_array<Layout>({
      {.offset = 1},
      {.offset = 4, .pad = 4},
      {.offset = 16, .pad = 16},
      {.pad = 1},
      {.step = 2},
      {.transposed = true},
      {.same_rows = true},
      {.exact = true},
  });
  Random random(4);
  std::vector<GemmCase> cases;
  for (const auto part : {&GemmCase::a, &GemmCase::w, &GemmCase::out, &GemmCase::factors}) {
    for (const Layout& layout : kLayouts) {
      if (part == &GemmCase::out && layout.same_rows) continue;
      for (const char* kernel : kMainKernels) {
        for (const int64_t m : {4, 70}) {
          cases.emplace_back(drawn(random, kernel, {m, 136, 272})).*part = layout;
        }
      }
    }
  }
  return cases;
}

std::vector<GemmCase> batch_cases() {
  Random random(5);
  std::vector<GemmCase> cases;
  for (const Shared shared : {Shared::nothing, Shared::a, Shared::w, Shared::scales, Shared::bias}) {
    for (const Shape& shape :
         {Shape{1, 72, 144}, Shape{9, 131, 400}, Shape{140, 136, 144, 3}, Shape{37, 21, 19}}) {
      for (const char* kernel : {"bf16", "fp8_tensor", "fp8_row", "fp8_group:fp8_block", "fp8_block"}) {
        GemmCase& each = cases.emplace_back(drawn(random, kernel, shape));
        each.batch = random.pick({1, 2, 3, 5});
        each.shared = shared;
        if (shared == Shared::bias) each.bias_type = DType::f32;
        if (random.one_in(3)) each.a = each.w = each.out = each.factors = {.pad = 16};
      }
    }
  }
  // More matrices than a grid has rows.
  cases.push_back({.kernel = "fp8_row", .m = 1, .n = 3, .k = 16, .batch = 66000});
  return cases;
}

std::vector<GemmCase> many_wave_cases() {
  Random random(6);
  std::vector<GemmCase> cases;
  for (const char* kernel : kMainKernels) {
    cases.push_back({.kernel = kernel, .m = 2100, .n = 2312, .k = 144, .fast_accum = true, .packed = true});
    cases.push_back(drawn(random, kernel, {4, 36001, 144}));
  }
  return cases;
}

std::vector<GemmCase> aligned_scale_cases() {
  Random random(12);
  std::vector<GemmCase> cases;
  for (const char* kernel : {"fp8_group:fp8_block", "fp8_group:e5m2_row", "fp8_row:fp8_group", "fp8_group"}) {
    const auto add = [&](const Shape& shape, const Layout& scales) -> GemmCase& {
      cases.push_back(drawn(random, kernel, shape));
      cases.back().factors = scales;
      return cases.back();
    };
    add({530, 300, 2320, 2}, {.multiple = 4});
    add({40, 136, 144}, {.multiple = 4});
    add({270, 264, 1024}, {.offset = 1, .multiple = 4});
    add({140, 136, 512}, {.multiple = 4, .same_rows = true});
    for (const Shared shared : {Shared::nothing, Shared::scales}) {
      GemmCase& each = add({200, 136, 1168, 2}, {.pad = 4, .multiple = 4});
      each.batch = 3;
      each.shared = shared;
    }
  }
  return cases;
}

std::vector<GemmCase> every_plan_cases() {
  // Ragged in M, N and K. A cap of a few SMs gives each CTA several tiles; no cap allows a wide split-K.
  constexpr auto kShapes = std::to_array<Shape>({
      {1, 200, 1040},
      {7, 333, 2064},
      {16, 264, 4112},
      {13, 1000, 272, 2},
      {27, 136, 1168},
      {32, 777, 400, 3},
      {50, 520, 1296},
      {64, 651, 144, 4},
      {100, 329, 1040},
      {128, 840, 48, 5},
      {200, 520, 1168},
      {300, 777, 16, 2},
      {530, 600, 400, 4},
      {601, 523, 1168, 5},
      {385, 264, 2320},
      {619, 808, 656},  // fills the widest clusters
  });
  Random random(7);
  std::vector<GemmCase> cases;
  for (const Shape& shape : kShapes) {
    for (const auto& [kernel, fast_accum] : {std::pair{"bf16", false},
                                             {"fp8_row", true},
                                             {"fp8_row", false},
                                             {"fp8_group:fp8_block", false},
                                             {"fp8_group", false},
                                             {"fp8_block", true}}) {
      GemmCase& each = cases.emplace_back(drawn(random, kernel, shape));
      each.fast_accum = fast_accum;
      if (shape.n % 8 != 0) continue;
      // These reach the TMA stores, and the odd widths the masked ones.
      each.accumulate = false;
      if (each.out_type == DType::f32) each.out_type = DType::bf16;
    }
    GemmCase& other = cases.emplace_back(drawn(random, other_kernel(random), shape));
    if (shape.m <= 300) other.batch = 2;
  }
  return cases;
}

std::vector<GemmCase> typed_loop_cases() {
  // K is less than a chunk, less than the ring, ragged, and whole stages. N is odd, or fits vector stores.
  constexpr auto kShapes =
      std::to_array<Shape>({{17, 4, 3}, {70, 131, 97}, {140, 268, 200, 2}, {33, 72, 651}, {129, 260, 512}});
  Random random(13);
  std::vector<GemmCase> cases;
  for (const char* kernel :
       {"bf16", "fp16", "int8_row", "int8_tensor:int8_row", "fp8_row:fp8_tensor", "fp8_group", "fp8_block"}) {
    for (const Shape& shape : kShapes) {
      GemmCase& each = cases.emplace_back(drawn(random, kernel, shape));
      each.a = each.w = kAlignedRows;
      if (shape.m < 100) each.batch = random.pick({0, 2});
    }
  }
  return cases;
}

std::vector<GemmCase> route_cases() {
  constexpr Layout kTransposed{.multiple = 16, .transposed = true};
  constexpr auto kLayouts = std::to_array<Layout>({kAlignedRows,
                                                   kTransposed,
                                                   {.transposed = true},
                                                   {.offset = 1, .pad = 2},
                                                   {.step = 2},
                                                   {.exact = true}});
  Random random(13);
  std::vector<GemmCase> cases;
  const auto add = [&](const std::string& kernel, const Shape& shape) -> GemmCase& {
    GemmCase& each = cases.emplace_back(drawn(random, kernel, shape));
    each.a = kLayouts[random.below(kLayouts.size())];
    each.w = kLayouts[random.below(kLayouts.size())];
    each.scale_types = any_scale_types(random);
    return each;
  };
  // Each format on each side. These K are the least at which FP16 and BF16 may round a scaled value.
  for (const NamedFormat& format : formats()) {
    const auto other = [&] { return formats()[random.below(std::ssize(formats()))].format; };
    add(Kernel{format.format, other()}.name(), {random.pick({9, 70}), 141, random.pick({1024, 1027})});
    add(Kernel{other(), format.format}.name(), {5, 40, random.pick({4096, 4104})});
  }
  for (const char* kernel :
       {"bf16", "fp16:int4z_g32", "fp8_block", "fp32:nvfp4", "nvfp4:int8_row", "mxfp4"}) {
    add(kernel, {300, 277, 163});
    for (const int64_t batch : {0, 3}) {
      GemmCase& each = add(kernel, {141, 264, 80});
      each.out = {.transposed = true};
      each.accumulate = false;
      each.batch = batch;
    }
    for (const Shared shared : {Shared::nothing, Shared::a, Shared::w, Shared::scales}) {
      GemmCase& each = add(kernel, {37, 72, 144});
      each.batch = 5;
      each.shared = shared;
    }
    add(kernel, {3, 24, 16384 + 128 * 3 + 16});
    add(kernel, {7, 20, 16384}).a = kAlignedRows;
  }
  for (const Shape& shape : {Shape{264, 520, 200, 3}, Shape{13, 136, 2312}, Shape{1, 64, 1}}) {
    for (const Layout& a : {kAlignedRows, kTransposed}) {
      for (const int64_t batch : {0, 3}) {
        GemmCase& each = add(random.pick({"bf16", "fp16"}), shape);
        each.a = a;
        each.w = kTransposed;
        each.packed = false;
        each.batch = batch;
      }
    }
  }
  return cases;
}

}  // namespace lowmm::test
