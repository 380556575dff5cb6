// The conversions of planning::ConvertLaunch. A warp takes a row, or a piece of one.
#include <algorithm>
#include <cstdint>

#include "cuda/convert/convert.hpp"
#include "cuda/convert/row_reader.cuh"
#include "cuda/cuda.hpp"
#include "cuda/element.cuh"
#include "cuda/gate.hpp"
#include "cuda/grid_stride.cuh"
#include "cuda/pair_math.cuh"
#include "cuda/small_divisor.hpp"

namespace lowmm::cuda {
namespace {

using planning::Converted;
using planning::ConvertLaunch;

constexpr int kFoldThreads = 512;
constexpr int kFoldResidents = 2;
constexpr int kWidenThreads = 128;
constexpr int kFewVectors = 1;  // that a lane has in flight
constexpr int kManyVectors = 4;

// What an MXFP4 value is divided by, so that BF16 holds it at any scale.
constexpr float kMxfp4Gain = 8;

// One operand's part of a launch. Its converted rows are numbered through the batch.
struct Job {
  Rows from;
  std::byte* to;
  float* scales;
  int64_t row_bytes;
  SmallDivisor rows;
  SmallDivisor row_pieces;
  int pieces;
};

struct Jobs {
  Job a;
  Job w;
};

struct Piece {
  int batch;
  int row;
  int number;  // of the converted row
  int index;   // in its row

  __device__ Piece(const Job& job, int piece) : index(piece) {
    row = number = job.row_pieces.divide(index);
    batch = job.rows.divide(row);
  }
};

// Leaves `piece` ready for the next job.
template <int kThreads, class Visit>
__device__ __forceinline__ void for_each_piece(const Job& job, int& piece, Visit visit) {
#pragma unroll 1
  for (; piece < job.pieces; piece += static_cast<int>(gridDim.x) * (kThreads / 32)) visit(Piece(job, piece));
  piece -= job.pieces;
}

template <int kThreads>
__device__ __forceinline__ int first_piece() {
  return static_cast<int>(blockIdx.x * (kThreads / 32) + threadIdx.x / 32);
}

template <bool kPacked, int kVectors>
__device__ __forceinline__ void widen_piece(const Job& job, const Piece& at) {
  auto* row = reinterpret_cast<uint16_t*>(job.to + at.number * job.row_bytes);
  const RowReader<DType::e2m1, kPacked> reader(job.from, at.batch, at.row);
  for_each_vector<kVectors>(
      reader, at.index * kVectors * kWarpColumns, [&](uint32_t column, const auto& vector) {
        std::array halves{reader.decode(vector, 0), reader.decode(vector, 1)};
        const uint32_t code = vector.scale;
        const float scale = job.from.e8m0 ? core::decode_e8m0(code) * (1 / kMxfp4Gain)
                                          : widen_pair(fp8_pair_to_f16<DType::e4m3>(code, 0), DType::f16).x;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
          for (uint32_t& pair : halves[half]) {
            const float2 values =
                widen_pair(PairMath<DType::f16>::mul(pair, NibbleBits<DType::f16>::kE2m1Factor), DType::f16);
            pair = narrow_pair({values.x * scale, values.y * scale}, DType::bf16);
          }
          reinterpret_cast<uint4*>(row + column)[half] = core::bit_cast<uint4>(halves[half]);
        }
      });
}

// The global scales are multiplied here, since either alone may overflow a sum.
struct Gain {
  core::Array a;
  core::Array w;
  float factor;
  int batch;

  __device__ static const float* at(const core::Array& global, int batch) {
    return static_cast<const float*>(global.data) + batch * global.batch_stride;
  }

  __device__ __forceinline__ void prefetch() const {
    ptx::prefetch_word(a.data, a.present());
    ptx::prefetch_word(w.data, w.present());
  }

  // For one CTA.
  __device__ __forceinline__ void write(float* scales) const {
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < batch; i += kWidenThreads)
      scales[i] = (a.present() ? *at(a, i) : 1) * (w.present() ? *at(w, i) : 1) * factor;
  }
};

// With few vectors it takes only tokens, and so few registers that it fits beside two products' CTAs.
template <int kVectors>
__global__ void __launch_bounds__(kWidenThreads, kVectors == kManyVectors ? 8 : 16)
    widen(const __grid_constant__ Jobs jobs, const Gate gate, const Gain gain) {
  ptx::launch_dependents();
  int piece = first_piece<kWidenThreads>();
  if (piece < jobs.a.pieces) {
    const Piece at(jobs.a, piece);
    RowReader<DType::e2m1, false>(jobs.a.from, at.batch, at.row)
        .prefetch((at.index * 32 + threadIdx.x % 32) * kVectors * kRowVector);
  }
  const bool last = blockIdx.x + 1 == gridDim.x;  // which has the least to do
  if (last) gain.prefetch();
  ptx::wait_for_previous_grid();
  if (gate.is_closed()) return;
  for_each_piece<kWidenThreads>(jobs.a, piece,
                                [&](const Piece& at) { widen_piece<false, kVectors>(jobs.a, at); });
  if constexpr (kVectors == kManyVectors) {
    for_each_piece<kWidenThreads>(jobs.w, piece, [&](const Piece& at) {
      jobs.w.from.packed ? widen_piece<true, kVectors>(jobs.w, at) : widen_piece<false, kVectors>(jobs.w, at);
    });
  }
  if (last) gain.write(jobs.a.scales);
}

// What a RowReader has decoded, times 2^exponent.
template <DType kElement>
__device__ __forceinline__ uint2 shifted_to_fp8(Pairs pairs, int exponent) {
  using Math = PairMath<DType::f16>;
  if constexpr (kElement == DType::e2m1) {
    // E5M2 is the high byte of FP16. No one factor holds both the codes' 2^14 and the shift.
    const int first = (exponent + 14) >> 1;
#pragma unroll
    for (uint32_t& pair : pairs)
      pair = Math::mul(Math::mul(pair, Math::power_of_two(exponent + 14 - first)), Math::power_of_two(first));
    return {__byte_perm(pairs[0], pairs[1], 0x7531), __byte_perm(pairs[2], pairs[3], 0x7531)};
  } else {
    const auto fp8 = [&](int i) -> uint32_t {
      const auto shifted = core::bit_cast<__half2_raw>(Math::mul(pairs[i], Math::power_of_two(exponent)));
      return __nv_cvt_halfraw2_to_fp8x2(shifted, __NV_SATFINITE, __NV_E4M3);
    };
    return {fp8(0) | fp8(1) << 16, fp8(2) | fp8(3) << 16};
  }
}

// The row's largest scale is taken out, and the others shift their elements down. E2M1 starts at the top of
// E5M2 and stays exact. E4M3 stays E4M3, where the small elements of a low block become subnormal.
// Returns whether this lane met a block that is too low for that, or a scale that FP32 sums have no room for.
template <DType kElement, bool kPacked>
__device__ __forceinline__ bool fold_row(const Job& job, const Piece& at) {
  constexpr bool kNibbles = kElement == DType::e2m1;
  constexpr int kLift = kNibbles ? 13 : 0;
  constexpr int kMostShift = kNibbles ? 28 : 10;
  constexpr int kMostExponent = 40;
  using Math = PairMath<DType::f16>;

  const RowReader<kElement, kPacked> reader(job.from, at.batch, at.row);
  const uint32_t k = reader.k();
  uint32_t top = 0;
#pragma unroll 4
  for (uint32_t column = threadIdx.x % 32 * 32; column < k; column += 32 * 32)
    top = max(top, reader.scale(column));
  top = __reduce_max_sync(~0U, top);
  if (threadIdx.x % 32 == 0) job.scales[at.number] = core::decode_e8m0(top) / (1 << kLift);
  const bool extreme = abs(static_cast<int>(top) - 127) > kMostExponent;

  std::byte* row = job.to + at.number * job.row_bytes;
  uint32_t lost = 0;
#pragma unroll 1
  for (uint32_t first = 0; first < k; first += kManyVectors * kWarpColumns) {
    for_each_vector<kManyVectors>(reader, first, [&](uint32_t column, const auto& vector) {
      std::array halves{reader.decode(vector, 0), reader.decode(vector, 1)};
      const uint32_t code = vector.scale;
      const int shift = static_cast<int>(top - code);
      const auto any = [](const Pairs& pairs) { return pairs[0] | pairs[1] | pairs[2] | pairs[3]; };
      if (extreme || shift > kMostShift) lost |= any(halves[0]) | any(halves[1]);
      const int exponent = kLift - min(shift, kMostShift);
      const uint2 low = shifted_to_fp8<kElement>(halves[0], exponent);
      const uint2 high = shifted_to_fp8<kElement>(halves[1], exponent);
      *reinterpret_cast<uint4*>(row + column) = {low.x, low.y, high.x, high.y};
    });
  }
  // Zeros fit at any scale, and under a NaN scale the whole row is NaN anyway.
  return (lost & ~Math::kMinusZeros) != 0 && top != 255;
}

template <DType kElement>
__global__ void __launch_bounds__(kFoldThreads, kFoldResidents)
    fold(const __grid_constant__ Jobs jobs, uint8_t* flags) {
  ptx::launch_dependents_and_wait();
  bool flagged = false;
  int piece = first_piece<kFoldThreads>();
  for_each_piece<kFoldThreads>(jobs.a, piece,
                               [&](const Piece& at) { flagged |= fold_row<kElement, false>(jobs.a, at); });
  for_each_piece<kFoldThreads>(jobs.w, piece, [&](const Piece& at) {
    flagged |=
        jobs.w.from.packed ? fold_row<kElement, true>(jobs.w, at) : fold_row<kElement, false>(jobs.w, at);
  });
  flagged = __syncthreads_or(static_cast<int>(flagged)) != 0;
  static_assert(planning::kFoldFlags == kFoldThreads);
  if (threadIdx.x % gridDim.x == blockIdx.x) flags[threadIdx.x] = flagged ? 1 : 0;
}

// INT4 codes are FP8 values as they are. A piece's scales follow, one for each of its first lanes.
__global__ void __launch_bounds__(kWidenThreads, 8)
    recode(const __grid_constant__ Job job, const __grid_constant__ core::Matrix from) {
  ptx::launch_dependents_and_wait();
  constexpr int kColumns = kManyVectors * kWarpColumns;
  constexpr int kGroup = core::AtomLayout::kDepth;
  int piece = first_piece<kWidenThreads>();
  for_each_piece<kWidenThreads>(job, piece, [&](const Piece& at) {
    const RowReader<DType::i4, true> reader(job.from, at.batch, at.row);
    const int group = at.index * (kColumns / kGroup) + static_cast<int>(threadIdx.x % 32);
    const int groups = ceil_div(static_cast<int>(reader.k()), kGroup);
    const bool has_scale = threadIdx.x % 32 < kColumns / kGroup && group < groups;
    const float scale = has_scale ? scale_at(from, at.batch, at.row, int64_t{group} * kGroup) : 0;
    for_each_vector<kManyVectors>(reader, at.index * kColumns, [&](uint32_t column, const auto& vector) {
      *reinterpret_cast<uint4*>(job.to + at.number * job.row_bytes + column) = reader.small_e4m3(vector);
    });
    if (has_scale) job.scales[int64_t{at.number} * groups + group] = scale * kSmallE4m3Factor;
  });
}

// Each part is cut off and not rounded, so the three add up exactly and none overflows. A piece is two
// elements.
__global__ void __launch_bounds__(kStrideThreads)
    split(const core::Array from, int64_t k, const core::MutableArray to, const Extent pieces) {
  ptx::launch_dependents_and_wait();
  constexpr int kStagePairs = core::AtomLayout::kDepth / 2;
  for_each_position(pieces, [&](const Position& at) {
    const auto element = [&](int64_t column) {
      return column < k ? static_cast<const float*>(from.data)[from.index(at.batch, at.row, column)] : 0.0F;
    };
    float2 rest{element(2 * at.column), element(2 * at.column + 1)};
    uint32_t* pairs = static_cast<uint32_t*>(to.data) + to.index(at.batch, at.row, 0) / 2 +
                      at.column / kStagePairs * kStagePairs * planning::kFp32Parts + at.column % kStagePairs;
#pragma unroll
    for (int part = planning::kFp32Parts - 1; part >= 0; --part) {
      const uint32_t pair = __byte_perm(__float_as_uint(rest.x), __float_as_uint(rest.y), 0x7632);
      pairs[part * kStagePairs] = pair;
      const float2 taken = widen_pair(pair, DType::bf16);
      rest = {rest.x - taken.x, rest.y - taken.y};
    }
  });
}

// Launches one conversion.
struct Converter {
  const core::GemmProblem& problem;
  const ConvertLaunch& plan;
  const planning::DeviceModel& device;
  const Context& context;

  std::byte* at(int64_t offset) const { return context.workspace.data() + offset; }

  core::MutableArray elements_of(const Converted& to, int64_t rows) const {
    return {at(to.elements_at), to.format.element, to.matrices > 1 ? rows * to.pitch : 0, to.pitch, 1};
  }

  core::Matrix result_of(const core::Matrix& from, const Converted& to) const {
    if (!to.present()) return from;
    const core::MutableArray elements = elements_of(to, from.rows);
    core::Matrix matrix;
    matrix.elements = {elements.data, elements.type, elements.batch_stride, elements.row_stride, 1};
    matrix.format = to.format;
    matrix.rows = from.rows;
    matrix.k = to.k;
    // A scale for a whole matrix differs through the batch even where the matrix is shared.
    if (to.format.scaled && to.format.block_rows == 0)
      matrix.scales = {at(to.scales_at), DType::f32, 1, 0, 0};
    const int64_t blocks = block_count(to.k, to.format.block_k);
    if (to.format.block_rows == 1)
      matrix.scales = {at(to.scales_at), DType::f32, to.matrices > 1 ? from.rows * blocks : 0, blocks, 1};
    return matrix;
  }

  Jobs jobs(int64_t piece_columns) const {
    const int64_t row_pieces = ceil_div(problem.k, piece_columns);
    const auto job = [&](const core::Matrix& from, const Converted& to) -> Job {
      return {Rows::of(from),
              at(to.elements_at),
              reinterpret_cast<float*>(at(to.scales_at)),
              core::bytes_of(to.format.element, to.pitch),
              SmallDivisor(from.rows),
              SmallDivisor(row_pieces),
              to.present() ? static_cast<int>(to.matrices * from.rows * row_pieces) : 0};
    };
    return {job(problem.a, plan.a), job(problem.w, plan.w)};
  }

  // The CTAs stay and stride, so that the next kernel can start early, and a closed gate costs little.
  LaunchShape warps_over(const Jobs& jobs, int spare_ctas, int threads, int most) const {
    const int ctas = ceil_div(jobs.a.pieces + jobs.w.pieces, threads / 32) + spare_ctas;
    return {.grid = striding_grid(std::min(ctas, most), device),
            .block = dim3(threads),
            .dependent = true,
            .beside_products = threads == kWidenThreads};
  }

  void launch_widen() const {
    const auto factor = [](const core::Matrix& from, const Converted& to) {
      return to.present() && from.format.narrow_scale == DType::e8m0 ? kMxfp4Gain : 1;
    };
    const Gain gain{problem.a.global_scale, problem.w.global_scale,
                    factor(problem.a, plan.a) * factor(problem.w, plan.w), static_cast<int>(problem.batch)};
    const int most = 8 * device.processors;
    const bool few =
        !plan.w.present() && jobs(kWarpColumns).a.pieces <= 4 * device.processors * (kWidenThreads / 32);
    const Jobs all = jobs(int64_t{few ? kFewVectors : kManyVectors} * kWarpColumns);
    launch_kernel(few ? widen<kFewVectors> : widen<kManyVectors>, warps_over(all, 1, kWidenThreads, most),
                  context.stream, all, Gate::of(plan.gate, at(0)), gain);
  }

  void launch_fold() const {
    const Jobs all = jobs(problem.k);
    launch_kernel(
        problem.a.format.element == DType::e2m1 ? fold<DType::e2m1> : fold<DType::e4m3>,
        warps_over(all, 0, kFoldThreads, std::min(planning::kFoldFlags, kFoldResidents * device.processors)),
        context.stream, all, reinterpret_cast<uint8_t*>(at(0)));
  }

  void launch_recode() const {
    const Jobs all = jobs(int64_t{kManyVectors} * kWarpColumns);
    launch_kernel(recode, warps_over(all, 0, kWidenThreads, 8 * device.processors), context.stream, all.w,
                  problem.w);
  }

  void launch_split() const {
    const Extent pieces(plan.a.matrices, problem.m, round_up(problem.k, core::AtomLayout::kDepth) / 2);
    launch_kernel(split, stride_over(pieces, device, /*dependent=*/true), context.stream, problem.a.elements,
                  problem.k, elements_of(plan.a, problem.m), pieces);
  }
};

}  // namespace

core::GemmProblem convert(const core::GemmProblem& problem, const ConvertLaunch& plan,
                          const planning::DeviceModel& device, const Context& context) {
  const Converter converter{problem, plan, device, context};
  core::GemmProblem result = problem;
  result.a = converter.result_of(problem.a, plan.a);
  result.w = converter.result_of(problem.w, plan.w);
  switch (plan.kind) {
    case ConvertLaunch::widen:
      converter.launch_widen();
      result.w.global_scale = {};
      break;
    case ConvertLaunch::fold: converter.launch_fold(); break;
    case ConvertLaunch::recode: converter.launch_recode(); break;
    case ConvertLaunch::split: converter.launch_split(); break;
    case ConvertLaunch::dequantize:
      dequantize({plan.w.matrices, problem.w, converter.elements_of(plan.w, problem.n), problem.device},
                 context);
      break;
  }
  return result;
}

}  // namespace lowmm::cuda
