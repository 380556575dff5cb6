// The GEMM cases in formats beyond 16-bit and FP8.
#include <array>

#include "core/element.hpp"
#include "gemm/drawing.hpp"

namespace lowmm::test {

std::vector<GemmCase> narrow_format_cases() {
  Random random(8);
  std::vector<GemmCase> cases;
  for (const NamedFormat& w : formats()) {
    if (!core::is_16bit_or_fp8(w.format))
      add_small_m(cases, random.pick<std::string>({"", "bf16:"}).append(w.name), random);
    for (const NamedFormat& a : formats()) {
      const Kernel kernel{a.format, w.format, random.one_in(4) ? Math::tf32 : Math::full};
      if (is_narrow(kernel))
        cases.push_back(drawn(random, kernel.name(), {random.pick({3, 35}), 37, random.pick({160, 163})}));
    }
  }
  for (const TunedKernel& tuned : tuned_kernels()) {
    if (!is_narrow(tuned.kernel)) continue;
    for (const Shape& shape : {Shape{1, 137, 1184}, Shape{16, 128, 512}, Shape{131, 136, 288}}) {
      GemmCase& each = cases.emplace_back(drawn(random, tuned.kernel.name(), shape));
      if (tuned.kernel.a.element == DType::f32) each.out_type = DType::f32;
    }
    // As a tiled kernel reads it.
    GemmCase ready = cases.back();
    ready.a = ready.w = kAlignedRows;
    ready.packed = true;
    ready.m = 40;
    cases.push_back(ready);
  }
  // Past 128 tokens Hopper dequantizes these into the workspace.
  for (const char* kernel : {"bf16:int8_g128", "fp16:int8_g32"}) {
    GemmCase& each = cases.emplace_back(drawn(random, kernel, {131, 136, 288}));
    each.a = each.w = kAlignedRows;
  }
  for (GemmCase& each : cases) each.scale_types = any_scale_types(random);
  return cases;
}

std::vector<GemmCase> narrow_loop_cases() {
  Random random(10);
  std::vector<GemmCase> cases;
  for (const TunedKernel& tuned : tuned_kernels()) {
    if (!is_narrow(tuned.kernel) && tuned.kernel.a.scaled == tuned.kernel.w.scaled) continue;
    for (const int64_t m : {random.pick({1, 7, 13}), random.pick({29, 60, 100}), random.pick({150, 210})}) {
      GemmCase& each = cases.emplace_back(
          drawn(random, tuned.kernel.name(),
                {m, random.pick({136, 277}), random.pick({208, 1280, 2048}), random.pick({0, 0, 2})}));
      each.a = each.w = kAlignedRows;
      each.packed = m <= 128 || !random.one_in(4);
      each.batch = random.pick({0, 0, 0, 2});
      each.scale_types = any_scale_types(random);
      if (tuned.kernel.a.element == DType::f32) each.out_type = DType::f32;
      if (tuned.family != "microscaled") continue;
      GemmCase other = each;
      other.fast_accum = !each.fast_accum;
      cases.push_back(other);
    }
  }
  return cases;
}

// Up to 8 tokens may be upcast in the kernel. The last shape is the least that tiled kernels take.
std::vector<GemmCase> few_fp4_token_cases() {
  Random random(11);
  std::vector<GemmCase> cases;
  for (const char* kernel : {"mxfp4", "nvfp4"}) {
    for (const Shape& shape :
         {Shape{1, 200, 1056}, {3, 72, 96}, {5, 137, 4096}, {8, 264, 2080}, {33, 72, 160}}) {
      GemmCase& each = cases.emplace_back(drawn(random, kernel, shape));
      each.a = kAlignedRows;
      each.packed = true;
      each.batch = shape.m == 3 || shape.m == 8 ? 2 : 0;
    }
  }
  return cases;
}

std::vector<GemmCase> in_narrow_formats(std::vector<GemmCase> cases) {
  // One kernel for each dequantization and accumulation mode. Their count is coprime to the lists' loops.
  constexpr std::array kKernels{"bf16:int4_g128",
                                "int8_row",
                                "bf16:nvfp4",
                                "fp32",
                                "fp16:int4z_g32",
                                "mxfp8",
                                "fp8_row:int4z_g128",
                                "fp32:int4_g128",
                                "bf16:mxfp4",
                                "nvfp4",
                                "tf32",
                                "fp16:int8_row",
                                "mxfp4",
                                "fp8_row:int4_g128",
                                "bf16:int4z_row",
                                "fp16:int4_g64",
                                "fp8_group:int4z_g128",
                                "int8_tensor",
                                "fp8_row:mxfp4"};
  Random random(9);
  for (size_t i = 0; i < cases.size(); ++i) {
    cases[i].kernel = kKernels[i % kKernels.size()];
    cases[i].scale_types = any_scale_types(random);
    cases[i].packed = cases[i].packed || random.one_in(2);
  }
  return cases;
}

}  // namespace lowmm::test
