// Copies, transposes and dequantizes, a tile at a time.
#include "cuda/convert/rewrite.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cuda/convert/pairing.cuh"
#include "cuda/convert/tile_values.cuh"
#include "cuda/cuda.hpp"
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
  Terms terms;
  int64_t term_bytes = 0;
  Extent tiles;
  SourceWalks source;
  Walk row_scales;
  Walk target;
};

template <class Visit>
__device__ __forceinline__ void for_each_tile(const Job& job, const Visit& visit) {
  begin(job.from.pairing);
#pragma unroll 1
  for (int64_t item = blockIdx.x; item < job.tiles.count(); item += gridDim.x) {
    const Position at = job.tiles.position(item);
    if (job.from.skips(at.batch)) continue;
    visit(Tile::at(at, job.from.rows, job.from.matrix.k));
  }
  end(job.from.pairing);
}

class Writer {
 public:
  __device__ __forceinline__ explicit Writer(const Job& job)
      : job_(job), own_(job.to.index(0, place(0).row, place(0).column) * core::element_bytes(job.to.type)) {}

  template <int kSize>
  __device__ __forceinline__ void store(const Tile& tile, const Vectors<kSize>& vectors,
                                        int64_t offset = 0) const {
    const Walk& walk = job_.target;
    const PerVector<std::byte*> firsts = walk.vectors(tile, own_ + offset);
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
  const ElementReader<8 * kSize> reader(job.from.matrix, job.source.elements);
  const Writer writer(job);
  for_each_tile(job, [&](const Tile& tile) { writer.store<kSize>(tile, reader.codes(reader.start(tile))); });
}

__device__ __forceinline__ Vectors<2> narrowed(const PerVector<Values>& values, DType type) {
  return each_vector([&](int i) {
    return Codes<kVectorElements, 2>{each_vector(
        [&](int pair) { return narrow_pair({values[i][2 * pair], values[i][2 * pair + 1]}, type); })};
  });
}

__device__ __forceinline__ Vectors<2> turned_for(const Walk& target, Vectors<2> vectors) {
  if (target.across) turn</*kFromAcross=*/false, 2>(vectors);
  return vectors;
}

// A split operand's terms lie `term_bytes` apart. All hold the high part, but for one that may hold the rest.
__device__ __forceinline__ void store_terms(const Job& job, const Writer& writer, const Tile& tile,
                                            PerVector<Values>& values) {
  Vectors<2> part = narrowed(values, DType::bf16);
#pragma unroll
  for (int i = 0; i < kTileVectors; ++i) {
    const Values high = upcast(part[i].words, DType::bf16);
#pragma unroll
    for (int j = 0; j < kVectorElements; ++j) values[i][j] -= high[j];
  }
  const Vectors<2> low = narrowed(values, DType::bf16);
#pragma unroll 1
  for (int is_low = 0; is_low < (job.terms.low > 0 ? 2 : 1); ++is_low, part = low) {
    part = turned_for(job.target, part);
#pragma unroll 1
    for (int term = 0; term < job.terms.count; ++term) {
      if ((term > 0 && term == job.terms.low) == (is_low == 1))
        writer.store<2>(tile, part, term * job.term_bytes);
    }
  }
}

template <class Reader>
__global__ void __launch_bounds__(kTileThreads, kDequantizeCtas)
    dequantize_tiles(const __grid_constant__ Job job) {
  const ValueReader<Reader, Spread::rows> reader(job.from.matrix, job.source);
  const bool divides = job.row_scales.data != nullptr;
  const FactorReader<Spread::rows> row_reader(divides ? DType::f32 : DType::none, job.row_scales,
                                              Place::of(0, false).row);
  const Writer writer(job);
  for_each_tile(job, [&](const Tile& tile) {
    const auto loads = reader.start(tile);
    const auto row_bits = row_reader.start(tile);
    Factors factors = reader.factors(loads);
    if (divides) {
#pragma unroll
      for (int i = 0; i < kTileVectors; ++i) {
        const float inverse = __uint_as_float(0x7F000000U - row_bits[i]);  // of a power of two
        factors.scales[i] *= inverse;
        factors.offsets[i] *= inverse;
      }
    }
    PerVector<Values> values = reader.elements(loads);
    const core::Matrix& matrix = job.from.matrix;
    if (matrix.global_scale.present()) {
      factors.apply(values, matrix.global(tile.index.batch));
    } else if (matrix.format.scaled || divides) {
      factors.apply(values);
    }
    if (job.to.type == DType::f32) return writer.store<4>(tile, core::bit_cast<Vectors<4>>(values));
    if (job.terms.count > 1) return store_terms(job, writer, tile, values);
    writer.store<2>(tile, turned_for(job.target, job.to.type == DType::f16 ? narrowed(values, DType::f16)
                                                                           : narrowed(values, DType::bf16)));
  });
}

void launch(void (*kernel)(Job), Job job, int ctas_per_sm, const planning::DeviceModel& device,
            const Context& context) {
  const core::Matrix& matrix = job.from.matrix;
  const int to_size = core::element_bytes(job.to.type);
  job.tiles = Extent(job.from.batch, ceil_div(job.from.rows, kTileRows), ceil_div(matrix.k, kTileColumns));
  job.source = SourceWalks::of(matrix);
  job.target = Walk::of(
      job.to.data, [&](auto... at) { return job.to.index(at...) * to_size; },
      to_size == 2 && is_across(job.to));
  job.target.aligned = has_aligned_vectors(job.to, job.target.across) && job.term_bytes % 16 == 0;
  const int turned_size = std::max(job.source.elements.across ? core::element_bytes(matrix.elements.type) : 0,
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
  matrix.scales = matrix.offsets = {};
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
                  const planning::DeviceModel& device, const Context& context, Terms terms) {
  using namespace conversion;
  const core::Matrix& matrix = from.matrix;
  Job job{from, to, terms};
  if (terms.count > 1) {
    job.term_bytes = core::bytes_of(to.type, is_across(to) ? to.column_stride : matrix.k);
    if (is_across(to)) job.to.column_stride *= terms.count;
  }
  job.row_scales = Walk::of(row_scales, [&](int64_t batch, int64_t row, int64_t /*column*/) {
    return (batch * from.rows + row) * int64_t{sizeof(float)};
  });
  const auto kernel = with_reader<Spread::rows>(
      matrix, []<class Reader>(std::type_identity<Reader> /*reader*/) { return dequantize_tiles<Reader>; });
  launch(kernel, job, kDequantizeCtas, device, context);
}

void dequantize(const core::DequantizeProblem& problem, const Context& context) {
  if (problem.batch * problem.source.rows * problem.source.k == 0) return;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  write_values({problem.source, problem.batch, problem.source.rows}, problem.out, nullptr, device, context);
}

}  // namespace lowmm::cuda
