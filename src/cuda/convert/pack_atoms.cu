// Plain 4-bit rows to atoms. A warp takes an atom, and a lane reads 32 elements of two of its rows.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/convert/codes.cuh"
#include "cuda/convert/pairing.cuh"
#include "cuda/convert/rewrite.hpp"
#include "cuda/extent.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace conversion {
namespace {

using Atom = core::AtomLayout;
using Words = std::array<uint32_t, 4>;

constexpr int kWarps = 8;
constexpr int kCtasPerSm = 4;
constexpr int kLaneColumns = Atom::kDepth / 4;

// The words of the four lanes that share two rows, from 16 elements of each row.
__device__ __forceinline__ Words fragments_of(uint2 upper, uint2 lower) {
  constexpr uint32_t kLow = 0x0F0F0F0FU;
  const auto even = [](uint32_t top, uint32_t bottom) { return (top & kLow) | (bottom << 4 & ~kLow); };
  const auto odd = [](uint32_t top, uint32_t bottom) { return (top >> 4 & kLow) | (bottom & ~kLow); };
  Words words;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint32_t selector = half == 0 ? 0x5140 : 0x7362;
    const uint32_t evens = __byte_perm(even(upper.x, lower.x), even(upper.y, lower.y), selector);
    const uint32_t odds = __byte_perm(odd(upper.x, lower.x), odd(upper.y, lower.y), selector);
    words[2 * half] = __byte_perm(evens, odds, 0x5410);
    words[2 * half + 1] = __byte_perm(evens, odds, 0x7632);
  }
  return words;
}

// A lane's share of an atom's scales or offsets. Those past an edge are zeros.
class BlockFactors {
 public:
  __device__ __forceinline__ BlockFactors(const RewriteSource& from, const core::Array& array, int groups,
                                          const Position& atom)
      : size_(core::element_bytes(array.type)), count_(array.present() ? groups * Atom::kRows : 0) {
    const int64_t row = atom.row * Atom::kRows + lane() % 16 / 2 + lane() % 2 * 8;
    const int64_t first = atom.column * groups + lane() / 16;
    const int blocks =
        row < from.rows ? cut(groups - lane() / 16, from.matrix.k_block(from.matrix.k - 1) + 1 - first) : 0;
    if (count_ == 0) return;
    by_size(size_, [&]<class Bits>(Bits /*type*/) {
      const Bits* values = static_cast<const Bits*>(array.data) + array.index(atom.batch, row, first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (2 * i < blocks) bits_[i] = values[2 * i * array.column_stride];
      }
    });
  }

  __device__ __forceinline__ void store(std::byte* to) const {
    if (count_ == 0) return;
    by_size(size_, [&]<class Bits>(Bits /*type*/) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (32 * i + lane() < count_)
          reinterpret_cast<Bits*>(to)[32 * i + lane()] = static_cast<Bits>(bits_[i]);
      }
    });
  }

 private:
  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  Words bits_{};
  int size_;
  int count_;
};

__global__ void __launch_bounds__(32 * kWarps, kCtasPerSm)
    pack_atoms_kernel(const __grid_constant__ RewriteSource from, std::byte* to, const Atom layout,
                      const Extent atoms) {
  begin(from.pairing);
  const core::Matrix& matrix = from.matrix;
  const auto lane = static_cast<int>(threadIdx.x % 32);
#pragma unroll 1
  for (int64_t item = int64_t{blockIdx.x} * kWarps + threadIdx.x / 32; item < atoms.count();
       item += int64_t{gridDim.x} * kWarps) {
    const Position atom = atoms.position(item);
    if (from.skips(atom.batch)) continue;
    const int64_t row = atom.row * Atom::kRows + lane / 4;
    const int64_t column = atom.column * Atom::kDepth + lane % 4 * kLaneColumns;
    const int left = cut(2 * kLaneColumns, matrix.k - column);
    std::array<CodeLoader<kLaneColumns / 2, 1>, 2> loaders;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto* first = static_cast<const std::byte*>(matrix.elements.data) +
                          (matrix.elements.index(atom.batch, row + 8 * i, column) >> 1);
      loaders[i].start({first, 1, row + 8 * i < from.rows ? (left + 1) >> 1 : 0}, column > 0);
    }
    const BlockFactors scales(from, matrix.scales, layout.scale_groups, atom);
    const BlockFactors offsets(from, matrix.offsets, layout.scale_groups, atom);

    Words upper = loaders[0].codes().words;
    Words lower = loaders[1].codes().words;
    if (left < kLaneColumns && left % 2 == 1) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t spare = left / 8 == i ? 0xFU << left % 8 * 4 : 0;
        upper[i] &= ~spare;
        lower[i] &= ~spare;
      }
    }
    std::array steps{fragments_of({upper[0], upper[1]}, {lower[0], lower[1]}),
                     fragments_of({upper[2], upper[3]}, {lower[2], lower[3]})};
    if (matrix.elements.type == DType::e2m1) {
#pragma unroll
      for (int i = 0; i < 8; ++i) steps[i / 4][i % 4] = core::SpreadWord::of(steps[i / 4][i % 4]);
    }

    // Two neighbours have the four steps of a half of K. They swap words, so that each stores whole sectors.
    std::byte* target = to + atom.batch * layout.matrix_bytes() + layout.atom_offset(row, column);
    const bool second = lane % 2 != 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto own = [&](int step) { return second ? steps[step][2 * i + 1] : steps[step][2 * i]; };
      const auto other = [&](int step) {
        return __shfl_xor_sync(~0U, second ? steps[step][2 * i] : steps[step][2 * i + 1], 1);
      };
      const uint2 got{other(0), other(1)};
      reinterpret_cast<uint4*>(target)[lane % 4 / 2 * 32 + lane / 4 * 4 + 2 * i + lane % 2] =
          second ? uint4{got.x, got.y, own(0), own(1)} : uint4{own(0), own(1), got.x, got.y};
    }
    scales.store(target + Atom::kCodeBytes);
    offsets.store(target + layout.offsets_begin());
  }
  end(from.pairing);
}

}  // namespace
}  // namespace conversion

void pack_atoms(const RewriteSource& from, void* to, const planning::DeviceModel& device,
                const Context& context) {
  using namespace conversion;
  const core::Matrix& matrix = from.matrix;
  const Atom layout = Atom::of(matrix.format, from.rows, matrix.k, matrix.scales.type, matrix.offsets.type);
  const Extent atoms(from.batch, layout.row_atoms, layout.k_blocks);
  const int64_t ctas = std::min(ceil_div(atoms.count(), kWarps), int64_t{3} * kCtasPerSm * device.processors);
  launch_kernel(pack_atoms_kernel,
                {.grid = striding_grid(ctas, device),
                 .block = dim3(32 * kWarps),
                 .dependent = true,
                 .max_shared_carveout = ctas <= 2 * device.processors},
                context.stream, from, static_cast<std::byte*>(to), layout, atoms);
}

}  // namespace lowmm::cuda
