// Copies, transposes and dequantizes, a tile at a time. A thread starts all its loads before it uses any.
#include "cuda/convert/rewrite.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/scale_rule.hpp"
#include "cuda/convert/tile.cuh"
#include "cuda/cuda.hpp"
#include "cuda/pair_codec.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/device.hpp"
#include "cuda/runtime/launch.hpp"
#include "plan/rewrite_layout.hpp"

namespace lowmm::cuda {
namespace conversion {
namespace {

static_assert(planning::kRowMaxima == kRowThreads);
constexpr int kCtasPerSm = 4;

__device__ __forceinline__ Values upcast(const Pairs& pairs, DType type) {
  return core::bit_cast<Values>(std::array{upcast_pair(pairs[0], type), upcast_pair(pairs[1], type),
                                           upcast_pair(pairs[2], type), upcast_pair(pairs[3], type)});
}

__device__ __forceinline__ Pairs narrowed(const Values& values, DType type) {
  const auto pair = [&](int first) { return narrow_pair({values[first], values[first + 1]}, type); };
  return {pair(0), pair(2), pair(4), pair(6)};
}

struct Job {
  RewriteSource from;
  core::MutableArray to;
  RowScales rows;
  bool from_across;
  bool to_across;
  bool measures;  // it writes only the rows' maxima, each over a share of the tiles along K
  int64_t shares;
  Extent items;
  Steps element_steps;
  Steps scale_steps;
  Steps offset_steps;
  Steps to_steps;
};

// Calls visit(tile) for the CTA's tiles, and done(tile, share) after each share's last.
template <class Visit, class Done>
__device__ __forceinline__ void for_each_tile(const Job& job, const Visit& visit, const Done& done) {
#pragma unroll 1
  for (int64_t item = blockIdx.x; item < job.items.count(); item += gridDim.x) {
    const Position at = job.items.position(item);
    if (job.from.skips(at.batch)) continue;
    Tile tile{at.batch, at.row * kTileRows, at.column * kTileColumns};
    tile.rows = cut(2 * kTileRows, job.from.rows - tile.row);
#pragma unroll 1
    for (; tile.column < job.from.matrix.k; tile.column += job.shares * kTileColumns) {
      tile.columns = cut(2 * kTileColumns, job.from.matrix.k - tile.column);
      visit(tile);
    }
    done(tile, at.column);
  }
}

// A thread's elements of kBits, in any layout but atoms.
template <int kBits>
class ElementReader {
  static constexpr int kSize = std::max(kBits / 8, 1);
  static constexpr int kCount = kBits == 4 ? kVectorElements / 2 : kVectorElements;

 public:
  __device__ __forceinline__ ElementReader(const Job& job, const Tile& tile)
      : across_(kBits > 4 && job.from_across) {
    const core::Matrix& matrix = job.from.matrix;
    const Place first = Place::of(0, across_);
    const int64_t index = matrix.element_index(tile.batch, tile.row + first.row, tile.column + first.column);
    const bool inner = across_ ? tile.row + first.row > 0 : tile.column + first.column > 0;
    const int64_t stride = across_ || matrix.packing != Packing::plain ? 1 : matrix.elements.column_stride;
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) {
      const int left = tile.left(Place::of(i, across_), across_);
      const int64_t own = index + job.element_steps.to(i);
      loaders_[i].start(
          {static_cast<const std::byte*>(matrix.elements.data) + (kBits == 4 ? own >> 1 : own * kSize),
           stride * kSize, kBits == 4 ? (left + 1) / 2 : left},
          inner);
    }
  }

  // Along K.
  __device__ __forceinline__ PerVector<Codes<kCount, kSize>> codes() const {
    PerVector<Codes<kCount, kSize>> vectors;
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) vectors[i] = loaders_[i].codes();
    if constexpr (kBits > 4) {
      if (across_) turn</*kFromAcross=*/true, kSize>(vectors);
    }
    return vectors;
  }

  __device__ __forceinline__ static Values decode(const PerVector<Codes<kCount, kSize>>& vectors, int vector,
                                                  DType type) {
    const auto& words = vectors[vector].words;
    Values values;
    if constexpr (kBits == 32) {
      values = core::bit_cast<Values>(words);
    } else if constexpr (kBits == 16) {
      values = type == DType::f16 ? upcast(words, DType::f16) : upcast(words, DType::bf16);
    } else if constexpr (kBits == 8) {
      const uint2 codes{words[0], words[1]};
      values = upcast(type == DType::i8     ? bytes_to_f16<DType::i8>(codes)
                      : type == DType::e4m3 ? bytes_to_f16<DType::e4m3>(codes)
                                            : bytes_to_f16<DType::e5m2>(codes),
                      DType::f16);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair =
            upcast_pair(type == DType::i4 ? dequant_nibble_pair<DType::i4, DType::f16>(words[0], i)
                                          : dequant_nibble_pair<DType::e2m1, DType::f16>(words[0], i),
                        DType::f16);
        values[i] = pair.x;
        values[i + 4] = pair.y;
      }
    }
    return values;
  }

 private:
  PerVector<CodeLoader<kCount, kSize>> loaders_;
  bool across_;
};

// A vector has a pair from each of the four lanes that share its row in a fragment.
class AtomReader {
 public:
  using Words = std::array<Pairs, kTileVectors / 2>;

  __device__ __forceinline__ AtomReader(const Job& job, const Tile& tile) {
    const Place first = Place::of(0, false);
    const core::Matrix& matrix = job.from.matrix;
    const auto* words =
        static_cast<const uint32_t*>(matrix.elements.data) +
        (matrix.element_index(tile.batch, tile.row + first.row, tile.column + first.column) >> 3);
#pragma unroll
    for (int i = 0; i < kTileVectors / 2; ++i) {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        if (tile.has(Place::of(2 * i, false)))
          words_[i][pair] =
              words[i * (job.element_steps.two >> 3) + core::AtomLayout::nibble(0, 2 * pair) / 8];
      }
    }
  }

  __device__ __forceinline__ Words codes() const { return words_; }

  __device__ __forceinline__ static Values decode(const Words& words, int vector, DType type) {
    const bool right = threadIdx.x % 2 != 0;  // of the fragment's 16 columns
    Pairs pairs = words[vector / 2];
    if (type == DType::i4) {
#pragma unroll
      for (uint32_t& pair : pairs)
        pair = dequant_nibble_pair<DType::i4, DType::bf16>(pair >> (right ? 8 : 0), vector % 2);
    } else {
#pragma unroll
      for (uint32_t& pair : pairs) {
        const uint32_t placed =
            vector % 2 == 0 ? pair << (right ? 6 : 0) : core::SpreadWord::placed_odd(pair, right);
        pair = dequant_nibble_pair<DType::e2m1, DType::bf16, /*kInAtom=*/true>(placed, 0);
      }
    }
    return upcast(pairs, DType::bf16);
  }

 private:
  Words words_{};
};

// The scales, or the offsets, of a thread's vectors.
class Factors {
 public:
  template <class IndexOf>
  __device__ __forceinline__ Factors(const core::Array& array, const Steps& steps, const Tile& tile,
                                     const IndexOf& index_of)
      : type_(array.type) {
    if (!array.present()) return;
    const Place first = Place::of(0, false);
    const int64_t index = index_of(tile.batch, tile.row + first.row, tile.column + first.column);
    by_size(core::element_bytes(type_), [&]<class Bits>(Bits /*type*/) {
#pragma unroll
      for (int i = 0; i < kTileVectors; ++i) {
        if (tile.has(Place::of(i, false)))
          bits_[i] = static_cast<const Bits*>(array.data)[index + steps.to(i)];
      }
    });
  }

  __device__ __forceinline__ PerVector<float> values(float absent) const {
    const auto each = [&](const auto& decode) {
      return PerVector<float>{decode(bits_[0]), decode(bits_[1]), decode(bits_[2]), decode(bits_[3])};
    };
    switch (type_) {
      case DType::f32: return each([](uint32_t bits) { return __uint_as_float(bits); });
      case DType::bf16: return each([](uint32_t bits) { return upcast_pair(bits, DType::bf16).x; });
      case DType::f16: return each([](uint32_t bits) { return upcast_pair(bits, DType::f16).x; });
      case DType::e8m0: return each([](uint32_t bits) { return core::decode_e8m0(bits); });
      case DType::e4m3:
        return each(
            [](uint32_t bits) { return upcast_pair(fp8_pair_to_f16<DType::e4m3>(bits, 0), DType::f16).x; });
      default: return {absent, absent, absent, absent};
    }
  }

 private:
  PerVector<uint32_t> bits_{};
  DType type_;
};

__device__ __forceinline__ Run<std::byte> target_of(const Job& job, const Tile& tile, int vector, int size) {
  const core::MutableArray& to = job.to;
  const Place first = Place::of(0, job.to_across);
  const int64_t index =
      to.index(tile.batch, tile.row + first.row, tile.column + first.column) + job.to_steps.to(vector);
  return {static_cast<std::byte*>(to.data) + index * size, job.to_across ? size : to.column_stride * size,
          tile.left(Place::of(vector, job.to_across), job.to_across)};
}

template <int kSize>
__global__ void __launch_bounds__(kTileThreads, kCtasPerSm) copy_tiles(const __grid_constant__ Job job) {
  ptx::launch_dependents_and_wait();
  const auto copy = [&](const Tile& tile) {
    const Vectors<kSize> vectors = ElementReader<8 * kSize>(job, tile).codes();
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) vectors[i].store(target_of(job, tile, i, kSize));
  };
  for_each_tile(job, copy, [](const Tile& /*tile*/, int64_t /*share*/) {});
}

// Magnitudes order as their bits do.
class RowMaxima {
 public:
  __device__ __forceinline__ void add(int vector, const Values& values) {
#pragma unroll
    for (const float value : values) {
      const uint32_t bits = core::magnitude_bits(value);
      if (bits < kInfinity) bits_[vector] = max(bits_[vector], bits);
    }
  }

  __device__ __forceinline__ void store(const Job& job, const Tile& tile, int64_t share) {
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) {
      const float most = __uint_as_float(of_row(i));
      if (lane() == 0 && has_row(tile, i)) job.rows.maxima[row_of(job, tile, i) * kRowThreads + share] = most;
      bits_[i] = 0;
    }
  }

  __device__ __forceinline__ void load(const Job& job, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) {
      const bool exists = has_row(tile, i) && lane() < job.shares;
      bits_[i] = exists ? __float_as_uint(job.rows.maxima[row_of(job, tile, i) * kRowThreads + lane()]) : 0;
    }
  }

  // After load(). The row's first thread writes its scale.
  __device__ __forceinline__ float inverse_scale(const Job& job, const Tile& tile, int vector) const {
    constexpr int kTopExponent = 14;
    const int field = max(static_cast<int>(of_row(vector) >> 23) - kTopExponent, 1);
    if (tile.column == 0 && lane() == 0 && has_row(tile, vector))
      job.rows.scales[row_of(job, tile, vector)] = __int_as_float(field << 23);
    return __int_as_float((254 - field) << 23);
  }

 private:
  static constexpr uint32_t kInfinity = 0x7F800000U;

  __device__ static int lane() { return static_cast<int>(threadIdx.x % kRowThreads); }
  __device__ static bool has_row(const Tile& tile, int vector) {
    return Place::of(vector, false).row < tile.rows;
  }
  __device__ static int64_t row_of(const Job& job, const Tile& tile, int vector) {
    return tile.batch * job.from.rows + tile.row + Place::of(vector, false).row;
  }

  __device__ __forceinline__ uint32_t of_row(int vector) const {
    uint32_t most = bits_[vector];
#pragma unroll
    for (int other = 1; other < kRowThreads; other *= 2) most = max(most, __shfl_xor_sync(~0U, most, other));
    return most;
  }

  PerVector<uint32_t> bits_{};
};

template <class Reader, int kCtas>
__global__ void __launch_bounds__(kTileThreads, kCtas) dequantize_tiles(const __grid_constant__ Job job) {
  ptx::launch_dependents_and_wait();
  const core::Matrix& matrix = job.from.matrix;
  const bool divides = job.rows.scales != nullptr && !job.measures;
  RowMaxima maxima;
  const auto dequantize = [&](const Tile& tile) {
    const Reader reader(job, tile);
    const Factors scale_bits(matrix.scales, job.scale_steps, tile,
                             [&](auto... at) { return matrix.scale_index(at...); });
    const Factors offset_bits(matrix.offsets, job.offset_steps, tile,
                              [&](auto... at) { return matrix.offset_index(at...); });
    if (divides) maxima.load(job, tile);
    const float global = matrix.global(tile.batch);
    const auto codes = reader.codes();
    const PerVector<float> scales = scale_bits.values(1);
    const PerVector<float> offsets = offset_bits.values(-0.0F);  // adding it changes no value

    Vectors<2> narrow;
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) {
      Values values = Reader::decode(codes, i, matrix.elements.type);
      if (matrix.format.scaled) {
#pragma unroll
        for (float& value : values) value = core::dequantized(value, scales[i], offsets[i], global);
      }
      if (divides) {
        const float inverse = maxima.inverse_scale(job, tile, i);
#pragma unroll
        for (float& value : values) value *= inverse;
      }
      if (job.measures) {
        maxima.add(i, values);
      } else if (job.to.type == DType::f32) {
        core::bit_cast<Codes<kVectorElements, 4>>(values).store(target_of(job, tile, i, 4));
      } else {
        narrow[i].words =
            job.to.type == DType::f16 ? narrowed(values, DType::f16) : narrowed(values, DType::bf16);
      }
    }
    if (job.measures || job.to.type == DType::f32) return;
    if (job.to_across) turn</*kFromAcross=*/false, 2>(narrow);
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i) narrow[i].store(target_of(job, tile, i, 2));
  };
  for_each_tile(job, dequantize, [&](const Tile& tile, int64_t share) {
    if (job.measures) maxima.store(job, tile, share);
  });
}

template <class Void>
bool is_across(const core::BasicArray<Void>& array) {
  return array.row_stride == 1 && array.column_stride != 1;
}

void launch(void (*kernel)(Job), Job job, const planning::DeviceModel& device, const Context& context) {
  const core::Matrix& matrix = job.from.matrix;
  const int64_t column_tiles = ceil_div(matrix.k, kTileColumns);
  job.from_across = matrix.packing == Packing::plain && is_across(matrix.elements);
  job.shares = job.measures ? std::min<int64_t>(column_tiles, kRowThreads) : column_tiles;
  job.items = Extent(job.from.batch, ceil_div(job.from.rows, kTileRows), job.shares);
  job.element_steps = Steps::of([&](auto... at) { return matrix.element_index(0, at...); }, job.from_across);
  job.scale_steps = Steps::of([&](auto... at) { return matrix.scale_index(0, at...); }, false);
  job.offset_steps = Steps::of([&](auto... at) { return matrix.offset_index(0, at...); }, false);
  job.to_steps = Steps::of([&](auto... at) { return job.to.index(0, at...); }, job.to_across);
  const int size =
      std::max(job.from_across ? core::element_bytes(matrix.elements.type) : 0, job.to_across ? 2 : 0);
  const int64_t ctas = std::min<int64_t>(job.items.count(), 12 * int64_t{device.processors});
  launch_kernel(kernel,
                {.grid = striding_grid(ctas, device),
                 .block = dim3(kTileThreads),
                 .shared_bytes = static_cast<size_t>(kTileRows * kTileColumns * size),
                 .dependent = true,
                 .max_shared_carveout = ctas <= 2 * device.processors},
                context.stream, job);
}

}  // namespace
}  // namespace conversion

void copy_codes(const RewriteSource& from, const core::MutableArray& to, const planning::DeviceModel& device,
                const Context& context) {
  using namespace conversion;
  Job job{from, to};
  core::Matrix& matrix = job.from.matrix;
  if (core::is_4bit(to.type)) {
    matrix.k = core::bytes_of(to.type, matrix.k);
    const auto as_bytes = [](auto& array) {
      array = {array.data, DType::i8, array.batch_stride / 2, array.row_stride / 2, 1};
    };
    as_bytes(matrix.elements);
    as_bytes(job.to);
  } else if (is_across(to)) {
    std::swap(matrix.k, job.from.rows);
    std::swap(matrix.elements.row_stride, matrix.elements.column_stride);
    std::swap(job.to.row_stride, job.to.column_stride);
  }
  const int size = core::element_bytes(to.type);
  launch(size == 1 ? copy_tiles<1> : size == 2 ? copy_tiles<2> : copy_tiles<4>, job, device, context);
}

void write_values(const RewriteSource& from, const core::MutableArray& to, const RowScales& rows,
                  const planning::DeviceModel& device, const Context& context) {
  using namespace conversion;
  const int bits = core::element_bits(from.matrix.elements.type);
  const auto kernel = from.matrix.packing == core::kAtomPacking ? dequantize_tiles<AtomReader, kCtasPerSm>
                      : bits == 4  ? dequantize_tiles<ElementReader<4>, kCtasPerSm>
                      : bits == 8  ? dequantize_tiles<ElementReader<8>, kCtasPerSm>
                      : bits == 16 ? dequantize_tiles<ElementReader<16>, 3>
                                   : dequantize_tiles<ElementReader<32>, 2>;
  if (rows.scales != nullptr) launch(kernel, {.from = from, .rows = rows, .measures = true}, device, context);
  launch(kernel, {.from = from, .to = to, .rows = rows, .to_across = to.type != DType::f32 && is_across(to)},
         device, context);
}

void dequantize(const core::DequantizeProblem& problem, const Context& context) {
  if (problem.batch * problem.source.rows * problem.source.k == 0) return;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  write_values({problem.source, problem.batch, problem.source.rows}, problem.out, {}, device, context);
}

}  // namespace lowmm::cuda
