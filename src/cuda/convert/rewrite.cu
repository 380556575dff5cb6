// Copies, transposes and dequantizes, a tile at a time.
#include "cuda/convert/rewrite.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/scale_rule.hpp"
#include "cuda/alignment.hpp"
#include "cuda/convert/tile_readers.cuh"
#include "cuda/cuda.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/device.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace conversion {
namespace {

constexpr int kDequantizeCtas = 3;  // that an SM has the registers for
constexpr int kCopyCtasPerSm = 24;  // in the grid

struct Job {
  RewriteSource from;
  core::MutableArray to;
  Extent tiles;
  Walk elements;
  Walk scales;
  Walk offsets;
  Walk row_scales;
  Walk target;
};

template <class Visit>
__device__ __forceinline__ void for_each_tile(const Job& job, const Visit& visit) {
  ptx::launch_dependents_and_wait();
#pragma unroll 1
  for (int64_t item = blockIdx.x; item < job.tiles.count(); item += gridDim.x) {
    const Position at = job.tiles.position(item);
    if (job.from.skips(at.batch)) continue;
    visit(Tile{at, cut(2 * kTileRows, job.from.rows - at.row * kTileRows),
               cut(2 * kTileColumns, job.from.matrix.k - at.column * kTileColumns)});
  }
}

class Writer {
 public:
  __device__ __forceinline__ explicit Writer(const Job& job)
      : job_(job), own_(job.to.index(0, place(0).row, place(0).column) * core::element_bytes(job.to.type)) {}

  template <int kSize>
  __device__ __forceinline__ void store(const Tile& tile, const Vectors<kSize>& vectors) const {
    const Walk& walk = job_.target;
    const PerVector<std::byte*> firsts = walk.vectors(tile, own_);
    if (walk.aligned && tile.cuts_no_vector(walk.across)) {
#pragma unroll
      for (int i = 0; i < kTileVectors; ++i) {
        if (tile.has(place(i))) vectors[i].store_aligned(firsts[i]);
      }
      return;
    }
    const int64_t stride = walk.across ? kSize : job_.to.column_stride * kSize;
#pragma unroll
    for (int i = 0; i < kTileVectors; ++i)
      vectors[i].store({firsts[i], stride, tile.left(place(i), walk.across)});
  }

 private:
  __device__ __forceinline__ Place place(int vector) const { return Place::of(vector, job_.target.across); }

  const Job& job_;
  int64_t own_;
};

template <int kSize>
__global__ void __launch_bounds__(kTileThreads, 4) copy_tiles(const __grid_constant__ Job job) {
  const ElementReader<8 * kSize> reader(job.from.matrix, job.elements);
  const Writer writer(job);
  for_each_tile(job, [&](const Tile& tile) { writer.store<kSize>(tile, reader.codes(reader.start(tile))); });
}

__device__ __forceinline__ Vectors<2> narrowed(const PerVector<Values>& values, DType type) {
  return each_vector([&](int i) {
    return Codes<kVectorElements, 2>{each_vector(
        [&](int pair) { return narrow_pair({values[i][2 * pair], values[i][2 * pair + 1]}, type); })};
  });
}

template <class Change>
__device__ __forceinline__ void change_each(PerVector<Values>& values, const Change& change) {
#pragma unroll
  for (int i = 0; i < kTileVectors; ++i) {
#pragma unroll
    for (float& value : values[i]) value = change(value, i);
  }
}

template <class Reader>
__global__ void __launch_bounds__(kTileThreads, kDequantizeCtas)
    dequantize_tiles(const __grid_constant__ Job job) {
  const core::Matrix& matrix = job.from.matrix;
  const bool divides = job.row_scales.data != nullptr;
  const Place first = Place::of(0, false);
  const Reader reader(matrix, job.elements);
  const FactorReader scale_reader(matrix.scales.type, job.scales,
                                  matrix.scale_index(0, first.row, first.column));
  const FactorReader offset_reader(matrix.offsets.type, job.offsets,
                                   matrix.offset_index(0, first.row, first.column));
  const FactorReader row_reader(divides ? DType::f32 : DType::none, job.row_scales, first.row);
  const Writer writer(job);
  for_each_tile(job, [&](const Tile& tile) {
    const auto loads = reader.start(tile);
    const auto scale_bits = scale_reader.start(tile);
    const auto offset_bits = offset_reader.start(tile);
    const auto row_bits = row_reader.start(tile);
    const float global = matrix.global(tile.index.batch);

    PerVector<float> scales = scale_reader.values(scale_bits, 1);
    PerVector<float> offsets = offset_reader.values(offset_bits, -0.0F);  // adding it changes no value
    if (divides) {
#pragma unroll
      for (int i = 0; i < kTileVectors; ++i) {
        const float inverse = __uint_as_float(0x7F000000U - row_bits[i]);  // of a power of two
        scales[i] *= inverse;
        offsets[i] *= inverse;
      }
    }
    PerVector<Values> values = reader.values(loads);
    if (matrix.global_scale.present()) {
      change_each(values, [&](float value, int i) {
        return core::dequantized(value, scales[i], offsets[i], global);
      });
    } else if (matrix.format.scaled || divides) {
      change_each(values,
                  [&](float value, int i) { return core::dequantized(value, scales[i], offsets[i]); });
    }
    if (job.to.type == DType::f32) return writer.store<4>(tile, core::bit_cast<Vectors<4>>(values));
    Vectors<2> narrow =
        job.to.type == DType::f16 ? narrowed(values, DType::f16) : narrowed(values, DType::bf16);
    if (job.target.across) turn</*kFromAcross=*/false, 2>(narrow);
    writer.store<2>(tile, narrow);
  });
}

template <class Void>
bool is_across(const core::BasicArray<Void>& array) {
  return array.row_stride == 1 && array.column_stride != 1;
}

// Whether each vector is contiguous, and aligned for one load or store.
template <class Void>
bool has_aligned_vectors(core::BasicArray<Void> array, bool across) {
  if (across) std::swap(array.row_stride, array.column_stride);
  return rows_aligned(array, std::min(core::element_bits(array.type), 16));
}

void launch(void (*kernel)(Job), Job job, int ctas_per_sm, const planning::DeviceModel& device,
            const Context& context) {
  const core::Matrix& matrix = job.from.matrix;
  const bool plain = matrix.packing == Packing::plain;
  const int to_size = core::element_bytes(job.to.type);
  job.tiles = Extent(job.from.batch, ceil_div(job.from.rows, kTileRows), ceil_div(matrix.k, kTileColumns));
  job.elements = Walk::of(
      matrix.elements.data, [&](auto... at) { return element_byte(matrix, at...); },
      plain && is_across(matrix.elements));
  job.elements.aligned = !plain || has_aligned_vectors(matrix.elements, job.elements.across);
  job.target = Walk::of(
      job.to.data, [&](auto... at) { return job.to.index(at...) * to_size; },
      to_size == 2 && is_across(job.to));
  job.target.aligned = has_aligned_vectors(job.to, job.target.across);
  const int turned_size = std::max(job.elements.across ? core::element_bytes(matrix.elements.type) : 0,
                                   job.target.across ? to_size : 0);
  const int64_t ctas = std::min(job.tiles.count(), int64_t{ctas_per_sm} * device.processors);
  launch_kernel(kernel,
                {.grid = striding_grid(ctas, device),
                 .block = dim3(kTileThreads),
                 .shared_bytes = static_cast<size_t>(kTileRows * kTileColumns * turned_size),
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
  launch(size == 1   ? copy_tiles<1>
         : size == 2 ? copy_tiles<2>
                     : copy_tiles<4>,
         job, kCopyCtasPerSm, device, context);
}

void write_values(const RewriteSource& from, const core::MutableArray& to, const float* row_scales,
                  const planning::DeviceModel& device, const Context& context) {
  using namespace conversion;
  const core::Matrix& matrix = from.matrix;
  Job job{from, to};
  const int row_shift = matrix.format.block_rows > kTileRows ? 1 : 0;
  const auto factors = [&](const core::Array& array, auto index_of) {
    const auto byte_of = [&](auto... at) {
      return (matrix.*index_of)(at...) * core::element_bytes(array.type);
    };
    return Walk::of(array.data, byte_of, /*across=*/false, row_shift);
  };
  job.scales = factors(matrix.scales, &core::Matrix::scale_index);
  job.offsets = factors(matrix.offsets, &core::Matrix::offset_index);
  job.row_scales = Walk::of(row_scales, [&](int64_t batch, int64_t row, int64_t /*column*/) {
    return (batch * from.rows + row) * int64_t{sizeof(float)};
  });
  const int bits = core::element_bits(matrix.elements.type);
  const auto kernel = matrix.packing == core::kAtomPacking ? dequantize_tiles<AtomReader>
                      : bits == 4                          ? dequantize_tiles<ElementReader<4>>
                      : bits == 8                          ? dequantize_tiles<ElementReader<8>>
                      : bits == 16                         ? dequantize_tiles<ElementReader<16>>
                                                           : dequantize_tiles<ElementReader<32>>;
  launch(kernel, job, kDequantizeCtas, device, context);
}

void dequantize(const core::DequantizeProblem& problem, const Context& context) {
  if (problem.batch * problem.source.rows * problem.source.k == 0) return;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  write_values({problem.source, problem.batch, problem.source.rows}, problem.out, nullptr, device, context);
}

}  // namespace lowmm::cuda
