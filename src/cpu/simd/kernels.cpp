// Highway includes this file once for each instruction set, and picks one at run time.
#include "cpu/simd/kernels.hpp"

// Later x86 sets add nothing to FP32 loops. Earlier ones lack FMA, and their CPUs take the fallback.
// Arrays of vectors rule out SVE. The bit after HWY_NEON is NEON without AES, which Highway 1.0.3 has
// no name for.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | (HWY_NEON << 1) | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

#include "cpu/simd/decode-inl.hpp"
#include "cpu/simd/dot-inl.hpp"
#include "cpu/simd/encode-inl.hpp"
#include "cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {
namespace {

template <DType kType>
constexpr Codec kCodec{decode<kType>, encode<kType>, dot<kType>};

constexpr Codec kScaleCodec{decode<DType::e8m0>, nullptr, nullptr};

const Codec& codec(DType type) {
  switch (type) {
    case DType::bf16: return kCodec<DType::bf16>;
    case DType::f16: return kCodec<DType::f16>;
    case DType::e4m3: return kCodec<DType::e4m3>;
    case DType::e5m2: return kCodec<DType::e5m2>;
    case DType::e2m1: return kCodec<DType::e2m1>;
    case DType::i4: return kCodec<DType::i4>;
    case DType::i8: return kCodec<DType::i8>;
    case DType::e8m0: return kScaleCodec;
    case DType::f32:
    case DType::i32:
    case DType::i64:
    case DType::none: break;
  }
  return kCodec<DType::f32>;
}

const Kernels* table() {
  static const Kernels kTable{.instruction_set = hwy::TargetName(HWY_TARGET),
                              .step = kStep,
                              .tile_rows = kTileRows,
                              .codec = codec,
                              .amax_bits = amax_bits,
                              .extend_range = extend_range,
                              .to_elements = to_elements,
                              .round_to_bf16 = round_to_bf16,
                              .fake_fp4 = fake_fp4,
                              .interleave = interleave,
                              .transpose_panel = transpose_panel,
                              .multiply_panel = multiply_panel};
  return &kTable;
}

}  // namespace
}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowmm::cpu::simd {

HWY_EXPORT(table);

const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

std::vector<int64_t> instruction_sets() { return hwy::SupportedAndGeneratedTargets(); }

void use_instruction_set(int64_t set) { hwy::SetSupportedTargetsForTest(set); }

}  // namespace lowmm::cpu::simd
#endif
