#include "gemm/drawing.hpp"

#include "core/element.hpp"

namespace lowmm::test {

GemmCase drawn(Random& random, const std::string& kernel, const Shape& shape) {
  return {
      .kernel = kernel,
      .m = shape.m,
      .n = shape.n,
      .k = shape.k,
      .out_type = random.pick({DType::bf16, DType::bf16, DType::f16, DType::f32}),
      .bias_type = random.pick({DType::none, DType::none, DType::none, DType::bf16, DType::f16, DType::f32}),
      .accumulate = random.one_in(5),
      .fast_accum = random.one_in(2),
      .packed = random.one_in(2),
      .constant = random.one_in(3),
      .cap = shape.cap};
}

ScaleTypes any_scale_types(Random& random) { return kScaleTypes[random.below(kScaleTypes.size())]; }

bool is_narrow(const Kernel& kernel) {
  return !core::is_16bit_or_fp8(kernel.a) || !core::is_16bit_or_fp8(kernel.w);
}

void add_small_m(std::vector<GemmCase>& cases, const std::string& kernel, Random& random) {
  for (int64_t m = 1; m <= 17; ++m) {
    cases.push_back(drawn(random, kernel, {m, random.pick({15, 72, 129}), random.pick({17, 48, 144, 272})}));
  }
}

Format any_format(const Draw& draw) { return draw.from_list(formats()).format; }

Layout any_layout(const Draw& draw) {
  if (draw.between(0, 3) < 3) return kAlignedRows;
  return {.offset = draw.between(0, 3),
          .pad = draw.between(0, 9),
          .step = draw.between(1, 2),
          .transposed = draw.flag()};
}

GemmCase any_gemm_case(const Draw& draw) {
  const Format a = draw.flag() ? any_format(draw) : Format::parse(draw.one_of({"bf16", "fp16", "fp8_row"}));
  return {.kernel =
              Kernel{a, draw.flag() ? a : any_format(draw), draw.one_of({Math::full, Math::full, Math::tf32})}
                  .name(),
          .m = draw.between(1, draw.one_of({8, 40, 200})),
          .n = draw.between(1, 300),
          .k = draw.between(0, 600),
          .batch = draw.one_of({0, 0, 1, 3}),
          .shared = draw.one_of({Shared::nothing, Shared::a, Shared::w, Shared::scales, Shared::bias}),
          .out_type = draw.one_of({DType::f32, DType::bf16, DType::f16}),
          .bias_type = draw.one_of({DType::none, DType::f32, DType::bf16, DType::f16}),
          .accumulate = draw.flag(),
          .fast_accum = draw.flag(),
          .packed = draw.flag(),
          .constant = draw.flag(),
          .cap = draw.between(0, 5),
          .a = any_layout(draw),
          .w = any_layout(draw),
          .out = any_layout(draw),
          .factors = any_layout(draw),
          .scale_types = draw.from_list(kScaleTypes)};
}

}  // namespace lowmm::test
