#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "cuda/portable/kernel.cuh"
#include "cuda/portable/kernels.hpp"

namespace lowmm::cuda::portable {

template <class Arithmetic, bool kAtoms, size_t kTile>
constexpr KernelFunction kernel_or_null() {
  if constexpr (planning::kPortableTiles[kTile].atoms == kAtoms) {
    return portable_kernel<Config<Arithmetic, kTile>>;
  } else {
    return nullptr;
  }
}

template <class Arithmetic, bool kAtoms = false>
KernelFunction kernel_for(int tile) {
  return [tile]<size_t... kTiles>(std::index_sequence<kTiles...>) {
    return std::array{kernel_or_null<Arithmetic, kAtoms, kTiles>()...}.at(tile);
  }(std::make_index_sequence<planning::kPortableTiles.size()>());
}

}  // namespace lowmm::cuda::portable
