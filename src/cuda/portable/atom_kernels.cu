#include "cuda/portable/kernel_list.cuh"

namespace lowmm::cuda::portable {
namespace {

template <DType kType>
KernelFunction kernel_for_weights(const Format& w, int tile) {
  if (w.element == DType::e2m1) return kernel_for<AtomArithmetic<kType, DType::e2m1, 16, false>, true>(tile);
  const bool whole_atoms = w.block_k % 128 == 0;
  if (whole_atoms && !w.offset) return kernel_for<AtomArithmetic<kType, DType::i4, 128, false>, true>(tile);
  // With a larger block_m, this kernel would run out of registers.
  constexpr int kFewestTokens = planning::kPortableTiles.size() - 1;
  if (whole_atoms && tile == kFewestTokens)
    return portable_kernel<Config<AtomArithmetic<kType, DType::i4, 128, true>, kFewestTokens>>;
  return kernel_for<AtomArithmetic<kType, DType::i4, 32, true>, true>(tile);
}

}  // namespace

KernelFunction atom_kernel(DType tokens, const Format& weights, int tile) {
  return tokens == DType::f16 ? kernel_for_weights<DType::f16>(weights, tile)
                              : kernel_for_weights<DType::bf16>(weights, tile);
}

}  // namespace lowmm::cuda::portable
