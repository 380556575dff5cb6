// A lane's view of a packed atom in shared memory; core::AtomLayout has the order.
#pragma once

#include <array>

#include "core/packed_layout.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/hopper/shared.cuh"
#include "cuda/pair_codec.cuh"

namespace lowmm::cuda::hopper {

// The scales and offsets of the lane's upper row and its lower one.
struct Int4Scales {
  float2 scales;
  float2 offsets;
};

// The offset in shared memory of the 16 rows of quantized weights that hold this row of the tile.
__device__ __forceinline__ int quantized_weights_at(const Params& params, int slot, int first_row) {
  return params.shared.quantized_weights + slot * params.weight_bytes + first_row / 16 * params.atoms.bytes;
}

// Per-row scales and offsets come from global memory, since they are not in the atoms.
__device__ __forceinline__ Int4Scales row_scales(const Params& params, const Work& work, int row) {
  const auto pair = [&](const core::Array& array) {
    const auto at = [&](int weight) {
      return load_float(array.data, array.type, array.index(work.batch, min(weight, params.n - 1), 0));
    };
    return array.present() ? float2{at(work.weight + row), at(work.weight + row + 8)} : float2{};
  };
  return {pair(params.atoms.scales), pair(params.atoms.offsets)};
}

class AtomReader {
 public:
  __device__ AtomReader(const Params& params, const Consumer& self)
      : atoms_(params.atoms), lane_(self.lane) {}

  __device__ __forceinline__ const Atoms& atoms() const { return atoms_; }
  __device__ __forceinline__ int atom() const { return atom_; }
  __device__ __forceinline__ int lane() const { return lane_; }

  __device__ __forceinline__ void open(int atom) {
    atom_ = atom;
    words_ = words_of(lane_);
  }

  // The codes of this lane's fragment for one step of 16 elements of K.
  __device__ __forceinline__ uint32_t word(int step) const { return words_[step]; }

  // The words of all steps, as the given lane would have them.
  __device__ __forceinline__ std::array<uint32_t, 8> words_of(int lane) const {
    const uint4 first = shared_at<uint4>(atom_ + 16 * lane);
    const uint4 second = shared_at<uint4>(atom_ + 16 * (32 + lane));
    return {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
  }

  __device__ __forceinline__ int group_of(int step) const { return step * atoms_.scale_groups >> 3; }

  // The two rows' values in the array of scales or offsets that starts at byte `begin`.
  template <class Pair>
  __device__ __forceinline__ Pair pair_at(int begin, int group) const {
    return shared_at<Pair>(atom_ + begin + (8 * group + lane_ / 4) * static_cast<int>(sizeof(Pair)));
  }

  __device__ __forceinline__ Int4Scales block_scales_of(int group) const {
    const auto pair = [&](int begin, DType type) {
      return type == DType::f32 ? pair_at<float2>(begin, group)
                                : upcast_pair(pair_at<uint32_t>(begin, group), type);
    };
    return {pair(core::AtomLayout::kCodeBytes, atoms_.scales.type),
            atoms_.offsets.present() ? pair(atoms_.offsets_begin, atoms_.offsets.type) : float2{}};
  }

 private:
  const Atoms& atoms_;
  int lane_;
  int atom_ = 0;
  std::array<uint32_t, 8> words_{};
};

}  // namespace lowmm::cuda::hopper
