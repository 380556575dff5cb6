#include "linear/cases.hpp"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "core/element.hpp"
#include "lowmm/registry.hpp"

namespace lowmm::test {
namespace {

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
  int cap = 0;
};

constexpr std::array kFloatTypes{DType::bf16, DType::f16, DType::f32};
constexpr std::array kMainKernels{"bf16", "fp16:int4z_g64", "fp8_row", "bf16:int4_g128",
                                  "fp8_group:fp8_block"};

constexpr auto kPlain =
    std::to_array({Activation::silu, Activation::gelu, Activation::gelu_tanh, Activation::relu2});
constexpr auto kGated = std::to_array({Activation::silu_mul, Activation::gelu_mul, Activation::gelu_tanh_mul,
                                       Activation::silu_mul_clamped, Activation::swiglu_oai});

// The settings are not the defaults, and some values pass the limit.
Activation activation(Activation::Kind kind, bool interleaved = false) {
  return {kind, interleaved, 2.5F, 1.4F};
}

Activation any_activation(Random& random) {
  const Draw draw = Draw::from(random);
  if (random.one_in(3)) return {};
  return random.one_in(3) ? activation(draw.from_list(kPlain))
                          : activation(draw.from_list(kGated), random.one_in(3));
}

// The options that should not matter to what a case is about are drawn, so that they meet everything. N is
// rounded up to what the activation needs.
LinearCase drawn(Random& random, const std::string& kernel, const Shape& shape, const Activation& act) {
  const Format a = Kernel::parse(kernel).a;
  const DType x_type = a.scaled ? random.pick({DType::bf16, DType::f16}) : a.element;
  return {.gemm = {.kernel = kernel,
                   .m = shape.m,
                   .n = round_up(shape.n, act.gated() ? 2 : 1),
                   .k = shape.k,
                   .out_type = random.pick({x_type, x_type, DType::bf16, DType::f16, DType::f32}),
                   .bias_type = random.pick({DType::none, DType::none, DType::bf16, DType::f16, DType::f32}),
                   .packed = !random.one_in(4),
                   .cap = shape.cap,
                   .scale_types = Draw::from(random).from_list(kScaleTypes)},
          .prologue = {.x_type = x_type,
                       .gain_type = random.one_in(3) ? DType::none : x_type,
                       .gain_offset = random.pick({0.0F, 0.0F, 1.0F}),
                       .eps = random.pick({1e-6F, 0.25F}),
                       .input_scale = takes_input_scale(a) && random.one_in(4)},
          .act = act,
          .residual = random.pick({Residual::none, Residual::none, Residual::own, Residual::out})};
}

LinearCase drawn(Random& random, const std::string& kernel, const Shape& shape) {
  return drawn(random, kernel, shape, any_activation(random));
}

const char* main_kernel(Random& random) { return Draw::from(random).from_list(kMainKernels); }

void quantize_beforehand(LinearCase& problem) {
  problem.prologue = {};
  problem.gemm.a = kAlignedRows;
}

// Brings a case within the skinny kernels' reach.
LinearCase for_skinny(LinearCase problem) {
  GemmCase& gemm = problem.gemm;
  const Kernel kernel = Kernel::parse(gemm.kernel);
  if (problem.act.gated() && !problem.act.interleaved) gemm.n = round_up(gemm.n, 32);
  gemm.packed = core::is_4bit(kernel.w.element) || gemm.n % 16 != 0 || gemm.k % 128 != 0;
  gemm.a = {.pad = 16, .multiple = 16};
  problem.prologue.input_scale |= kernel.a.scaled && kernel.a.block_rows == 0;
  return problem;
}

// Several passes; several rounds of the panel; and whole tiles, which weights need to stay plain.
void add_skinny(std::vector<LinearCase>& cases, Random& random, const std::function<std::string()>& kernel) {
  const auto any_m = [&] { return 8 - random.below(8); };
  for (const Shape& shape : {Shape{any_m(), 597, 264, 1}, Shape{8, 70, 5512, random.pick({1, 2})},
                             Shape{any_m(), 160, 896, random.pick({0, 3})}})
    cases.push_back(for_skinny(drawn(random, kernel(), shape)));
}

// The Hopper kernels fuse only into aligned 16-bit outputs.
LinearCase for_hopper(Random& random, LinearCase problem, bool fast_accum) {
  problem.gemm.out_type = random.pick({DType::bf16, DType::bf16, DType::f16});
  problem.gemm.packed |= core::is_4bit(Kernel::parse(problem.gemm.kernel).w.element);
  problem.gemm.fast_accum = fast_accum;
  if (!random.one_in(3)) quantize_beforehand(problem);
  return problem;
}

constexpr auto kHopperLoops = std::to_array<std::pair<const char*, bool>>({{"bf16", false},
                                                                           {"fp8_row", false},
                                                                           {"fp8_row", true},
                                                                           {"fp8_group:fp8_block", false},
                                                                           {"bf16:int4_g128", false}});

}  // namespace

std::string text(const LinearCase& problem) {
  constexpr std::array kResiduals{"", " residual", " residual=out", " residual=x"};
  std::string result = text(problem.gemm) + text(problem.prologue);
  result += fmt::format(" act={}{}{}", problem.act.name(), problem.act.interleaved ? " interleaved" : "",
                        kResiduals.at(static_cast<int>(problem.residual)));
  if (problem.residual_type != DType::none) result += fmt::format(" of {}", name(problem.residual_type));
  return result + text("residual", problem.residual_layout);
}

std::vector<LinearCase> linear_activation_cases() {
  Random random(1);
  std::vector<LinearCase> cases;
  for (const std::string_view name : activation_names()) {
    for (const bool interleaved : {false, true}) {
      const Activation act = activation(Activation::parse(name).kind, interleaved);
      if (interleaved && !act.gated()) continue;
      cases.push_back(drawn(random, main_kernel(random), {3, 96, 144}, act));
      cases.push_back(drawn(random, main_kernel(random), {37, 77, 80}, act));
      // So little is rounded here that GELU's two forms can be told apart.
      cases.push_back(
          {.gemm = {.kernel = "fp16", .m = 5, .n = 64, .k = 64, .out_type = DType::f32}, .act = act});
    }
  }
  return cases;
}

std::vector<LinearCase> linear_residual_cases() {
  Random random(2);
  std::vector<LinearCase> cases;
  for (const Activation& act : {Activation{}, activation(Activation::silu_mul)}) {
    for (const int64_t m : {3, 37}) {
      const auto add = [&](Residual residual) -> LinearCase& {
        cases.push_back(drawn(random, main_kernel(random), {m, act.gated() ? 160 : 80, 80}, act));
        cases.back().residual = residual;
        return cases.back();
      };
      for (const DType out_type : kFloatTypes) {
        add(Residual::out).gemm.out_type = out_type;
        add(Residual::x).gemm.out_type = out_type;
        for (const DType type : kFloatTypes) {
          LinearCase& each = add(Residual::own);
          each.gemm.out_type = out_type;
          each.residual_type = type;
        }
      }
      // The strides are those of the output, on 16 bytes and off them.
      for (const int offset : {0, 1}) {
        LinearCase& each = add(Residual::own);
        each.gemm.out = {.pad = 8};
        each.residual_layout = {.offset = offset, .pad = 8};
      }
    }
  }
  return cases;
}

std::vector<LinearCase> linear_prologue_cases() {
  Random random(3);
  std::vector<LinearCase> cases;
  const auto add = [&](const std::string& kernel) -> LinearCase& {
    return cases.emplace_back(drawn(random, kernel, {random.pick({2, 9, 35}), 32, 160}));
  };
  for (const NamedFormat& format : formats()) {
    const std::string kernel(format.name == "fp8_group" ? "fp8_group:fp8_block" : format.name);
    // Gemma's gain, and a cast where the format is unscaled.
    add(kernel).prologue = {.x_type = DType::bf16, .gain_type = DType::bf16, .gain_offset = 1};
    add(kernel).prologue = {.x_type = Draw::from(random).from_list(kFloatTypes)};
    quantize_beforehand(add(kernel));
    if (!takes_input_scale(format.format)) continue;
    for (const DType gain_type : {DType::none, DType::f16})
      add(kernel).prologue = {.x_type = DType::f16, .gain_type = gain_type, .input_scale = true};
  }
  for (const DType x_type : kFloatTypes) {
    for (const DType gain_type : kFloatTypes) add(main_kernel(random)).prologue = {x_type, gain_type};
  }
  for (const TunedKernel& tuned : tuned_kernels()) add(tuned.kernel.name());
  // An offset that is neither Llama's nor Gemma's.
  cases.push_back(for_skinny(drawn(random, "bf16:int4_g128", {2, 32, 160})));
  cases.back().prologue = {.x_type = DType::bf16, .gain_type = DType::bf16, .gain_offset = 0.3F};
  return cases;
}

std::vector<LinearCase> linear_extreme_value_cases() {
  Random random(4);
  std::vector<LinearCase> cases;
  for (const char* kernel : {"fp16", "fp16:int4_g128", "fp16:fp8_row", "fp8_row", "fp8_group:fp8_block",
                             "fp8_row:int4_g128", "int8_row"}) {
    for (const Values values : {Values::zero_rows, Values::outliers}) {
      for (const Shape& shape : {Shape{1, 32, 264}, Shape{7, 32, 6152, 1}, Shape{34, 32, 144}}) {
        LinearCase& each = cases.emplace_back(for_skinny(drawn(random, kernel, shape)));
        each.prologue = {.x_type = DType::f16, .gain_type = DType::f16, .values = values};
      }
      // With no norm, an outlier's square would not fit the output.
      LinearCase& each = cases.emplace_back(for_skinny(drawn(random, kernel, {4, 32, 264}, {})));
      each.prologue = {.x_type = DType::f16, .values = values};
    }
  }
  return cases;
}

std::vector<LinearCase> linear_size_cases() {
  Random random(5);
  std::vector<LinearCase> cases;
  for (int64_t m = 1; m <= 17; ++m)
    cases.push_back(
        drawn(random, main_kernel(random), {m, random.pick({15, 72, 129}), random.pick({17, 72, 144})}));
  constexpr auto kShapes = std::to_array<Shape>({{1, 1, 1},
                                                 {2, 15, 17},
                                                 {1, 300, 7},
                                                 {130, 1, 32},
                                                 {65, 65, 129},
                                                 {2, 5003, 16},
                                                 {2, 6, 16400},
                                                 {33, 8, 16},
                                                 {0, 32, 64},
                                                 {3, 0, 64},
                                                 {3, 20, 0},
                                                 {40, 72, 0}});
  for (const Shape& shape : kShapes) {
    for (const char* kernel : {"bf16", "fp8_row", "fp16:int4z_g64"})
      cases.push_back(drawn(random, kernel, shape));
  }
  return cases;
}

std::vector<LinearCase> linear_layout_cases() {
  constexpr auto kLayouts = std::to_array<Layout>({{.offset = 1},
                                                   {.offset = 16, .pad = 16},
                                                   {.pad = 1},
                                                   {.step = 2},
                                                   {.transposed = true},
                                                   {.same_rows = true},
                                                   {.exact = true}});
  Random random(6);
  std::vector<LinearCase> cases;
  for (const Layout& layout : kLayouts) {
    for (const int64_t m : {4, 36}) {
      const auto add = [&]() -> LinearCase& {
        cases.push_back(drawn(random, main_kernel(random), {m, 32, 128}));
        return cases.back();
      };
      add().gemm.a = layout;
      add().gemm.factors = layout;
      if (!layout.same_rows) add().gemm.out = layout;
      add().prologue = {.x_type = DType::bf16, .gain_type = DType::bf16, .gain = layout};
      LinearCase& each = add();
      each.residual = Residual::own;
      each.residual_layout = layout;
    }
  }
  // Large enough for a GPU to transpose x before it quantizes.
  for (const char* kernel : {"fp8_group:fp8_block", "int8_g32"}) {
    cases.push_back(
        {.gemm = {.kernel = kernel, .m = 264, .n = 8, .k = 1024}, .prologue = {.x_type = DType::bf16}});
    cases.back().gemm.a = {.multiple = 16, .transposed = true};
  }
  return cases;
}

std::vector<LinearCase> linear_skinny_cases() {
  // The weights of each main loop but the 16-bit one.
  const std::vector<std::vector<std::string>> loops{{"int4_g128"},
                                                    {"int4_g32", "int4_g64"},
                                                    {"int4z_g128"},
                                                    {"int4z_g32", "int4z_g64"},
                                                    {"mxfp4"},
                                                    {"nvfp4"},
                                                    {"fp8_row", "fp8_block", "fp8_tensor", "fp8_group"},
                                                    {"int8_row", "int8_tensor", "int8_g128"}};
  Random random(7);
  std::vector<LinearCase> cases;
  size_t turn = 0;
  for (const std::string type : {"bf16", "fp16"}) {
    add_skinny(cases, random, [&] { return std::string(type); });
    for (const std::vector<std::string>& weights : loops)
      add_skinny(cases, random, [&] { return fmt::format("{}:{}", type, weights[turn++ % weights.size()]); });
  }
  for (const char* kernel : {"fp8_row", "fp8_group:fp8_block", "fp8_tensor", "fp8_row:int4_g128",
                             "fp8_row:int4z_g32", "fp8_group:int4_g128", "fp8_group:mxfp4"}) {
    add_skinny(cases, random, [&] { return kernel; });
    quantize_beforehand(cases.emplace_back(for_skinny(drawn(random, kernel, {5, 70, 264, 2}))));
    quantize_beforehand(cases.emplace_back(for_skinny(drawn(random, kernel, {8, 40, 5512, 1}))));
  }
  // One token that the panel cannot hold, and more tiles than a whole GPU has SMs.
  for (const char* kernel : {"bf16:int4_g128", "fp8_row"}) {
    cases.push_back(for_skinny(drawn(random, kernel, {1, 16, 45000})));
    cases.push_back(for_skinny(drawn(random, kernel, {2, 4500, 72})));
  }
  return cases;
}

std::vector<LinearCase> linear_activated_tile_cases() {
  // A cap of a few SMs gives each CTA several tiles; no cap allows a wide split-K.
  constexpr auto kShapes = std::to_array<Shape>({{16, 512, 1040},
                                                 {30, 768, 528},
                                                 {64, 512, 528},
                                                 {100, 512, 528},
                                                 {300, 512, 272, 4},
                                                 {27, 1024, 144, 2}});
  Random random(8);
  std::vector<LinearCase> cases;
  const auto add = [&](const char* kernel, bool fast_accum, const Shape& shape, Activation::Kind kind) {
    cases.push_back(for_hopper(random, drawn(random, kernel, shape, activation(kind)), fast_accum));
    cases.back().residual = Residual::none;
  };
  size_t gated = 0;
  size_t plain = 0;
  for (const auto& [kernel, fast_accum] : kHopperLoops) {
    for (const Shape& shape : kShapes) {
      add(kernel, fast_accum, shape, kGated[gated++ % kGated.size()]);
      if (shape.m > 32) add(kernel, fast_accum, shape, kPlain[plain++ % kPlain.size()]);
    }
  }
  for (const char* kernel : {"fp16", "fp16:int4z_g64", "bf16:mxfp4", "bf16:fp8_row", "int8_row"}) {
    add(kernel, false, {30, 256, 272}, Activation::silu_mul);
    add(kernel, false, {140, 256, 272}, Activation::gelu_mul);
  }
  // Both an activation and a residual.
  for (const Residual residual : {Residual::own, Residual::out}) {
    add("bf16", false, {70, 256, 272}, Activation::silu_mul);
    cases.back().residual = residual;
  }
  return cases;
}

std::vector<LinearCase> linear_dequantizer_cases() {
  Random random(10);
  std::vector<LinearCase> cases;
  for (const char* weights : {"int4_g128", "int4z_g128", "int4z_g64", "int4_row", "mxfp4", "nvfp4", "fp8_row",
                              "fp8_block", "int8_row"}) {
    for (const int64_t m : {30, 60}) {
      for (const Activation::Kind kind : {Activation::none, Activation::silu_mul}) {
        const bool gated = kind != Activation::none;
        // A gated tile takes no scales by row, but other scales of the wrong type share their dequantizer.
        const bool mixed = gated && std::string_view(weights) == "int4_row";
        const std::string kernel =
            fmt::format("{}:{}", random.pick({"bf16", "fp16"}), mixed ? "int4_g64" : weights);
        LinearCase& each = cases.emplace_back(
            for_hopper(random, drawn(random, kernel, {m, 256, 528}, activation(kind)), false));
        each.residual = Residual::none;
        each.gemm.scale_types = {mixed ? DType::f32 : Kernel::parse(kernel).a.element};
      }
    }
  }
  return cases;
}

std::vector<LinearCase> linear_residual_tile_cases() {
  constexpr auto kShapes = std::to_array<Shape>(
      {{7, 200, 1040}, {27, 328, 528}, {50, 520, 144, 3}, {100, 264, 528}, {301, 328, 272, 4}});
  Random random(9);
  std::vector<LinearCase> cases;
  const auto add = [&](const char* kernel, bool fast_accum, const Shape& shape) {
    LinearCase& each = cases.emplace_back(for_hopper(random, drawn(random, kernel, shape, {}), fast_accum));
    each.residual = cases.size() % 2 == 0 ? Residual::own : Residual::out;
    if (random.one_in(3)) each.gemm.out = each.residual_layout = {.pad = 8};
  };
  for (const auto& [kernel, fast_accum] : kHopperLoops) {
    for (const Shape& shape : kShapes) add(kernel, fast_accum, shape);
  }
  // The other main loops, and the conversions whose fallback must not add the residual again.
  for (const char* kernel : {"fp8_row:int4_g128", "int8_row", "mxfp8", "mxfp4", "fp32", "fp32:int4_g128"}) {
    for (const Shape& shape : {Shape{5, 136, 544}, Shape{40, 136, 288}, Shape{140, 136, 288}})
      add(kernel, true, shape);
  }
  return cases;
}

std::vector<LinearCase> any_mlp(Random& random, DType type, int64_t tokens, int64_t hidden) {
  const Draw draw = Draw::from(random);
  const auto any_kernel = [&] {
    if (random.one_in(3))
      return random.pick<std::string>({"fp8_row", "fp8_group:fp8_block", "fp8_row:int4_g128", "int8_row"});
    return fmt::format("{}{}", name(type),
                       random.pick({"", ":int4_g128", ":int4z_g32", ":mxfp4", ":fp8_row"}));
  };
  const int64_t inner = 128 * draw.between(1, 3);
  const int cap = draw.one_of({0, 0, 2, 9});
  const Activation act = activation(draw.from_list(kGated), random.one_in(4));
  LinearCase up = drawn(random, any_kernel(), {tokens, 2 * inner, hidden, cap}, act);
  LinearCase down = drawn(random, any_kernel(), {tokens, hidden, inner, cap}, {});
  up.prologue.x_type = up.prologue.gain_type = up.gemm.out_type = down.gemm.out_type = type;
  up.residual = Residual::none;
  down.prologue = {.x_type = type};
  down.residual = Residual::out;
  return {up, down};
}

}  // namespace lowmm::test
